"""`hmr serve`: a model file behind HTTP. It needs the extra `serve`."""
