"""Readers of label formats. Each turns a folder into one `Annotation` per labelled image."""
