"""Benchmarks, protocols and the reading of replies."""
