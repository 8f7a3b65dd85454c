"""How a party picks examples and learns from them. `hmr_common.protocol.strategies` lists the strategies."""
