"""Labelled images, wherever they are kept."""
