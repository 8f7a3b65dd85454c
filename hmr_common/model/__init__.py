"""The published model format, and scoring with it."""
