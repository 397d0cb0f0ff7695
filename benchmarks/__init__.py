"""Benchmarks: `python -m benchmarks [CASE...]`."""
