"""Experiments. Each module is one resumable command; see docs/benchmarks.md."""
