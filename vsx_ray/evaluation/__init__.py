"""Benchmarks, the protocols that ask them, and the reading and scoring of replies. Loads no torch."""
