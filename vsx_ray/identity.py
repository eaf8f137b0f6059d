"""Every hash that names a stored thing. One rule: a stored thing is keyed by all that determines it."""
