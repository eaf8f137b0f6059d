"""Putting an adapter to use: its answers on new images, and its model card. Start reading at `predictor.py`."""
