"""Ablation sweeps that teach vision-language models to read sensor images."""

__version__ = "0.3.0"
