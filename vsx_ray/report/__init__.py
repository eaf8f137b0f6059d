"""Statistics, tables, plots and the HTML page, all made from a sweep's saved predictions."""
