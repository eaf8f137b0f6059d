"""Objectives, the training loop and its DeepSpeed engine."""
