"""The data behind `hmr demo`."""
