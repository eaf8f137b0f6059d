"""Comparing names that people spell in different ways."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def fold(spelling: str) -> str:
    """Lower-case letters and digits only, so that `X-ray`, `x_ray` and `XRay` are equal."""
    return snake_case(spelling).replace("_", "")


def snake_case(spelling: str) -> str:
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", spelling).casefold()).strip("_")
