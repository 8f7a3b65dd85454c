"""How a party picks examples and learns from them. `hmr_common.strategies` lists the strategies."""
