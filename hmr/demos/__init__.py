"""Trying HMR out: the data behind `hmr demo`, and `hmr split`."""
