"""Checking questions by eye, and taking them as a quiz."""
