"""Numerical fitting that several methods share. Arrays go in and arrays come out."""
