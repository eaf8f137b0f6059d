"""The question record, its readers, sensor images and sampling."""
