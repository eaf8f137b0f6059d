"""Ablation sweeps that teach vision-language models to read sensor images."""
