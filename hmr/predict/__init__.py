"""Predicting with a model file, or through the running parties."""
