"""Making question sets."""
