"""All Ray."""
