"""The typed sweep file and its expansion into cells. Loads neither Ray nor torch."""
