"""Comparing names that people spell in different ways."""

import re


def fold(spelling: str) -> str:
    """Lower-case letters and digits only, so that `X-ray`, `x_ray` and `XRay` are equal."""
    return re.sub(r"[\W_]+", "", spelling.casefold())
