"""The error that users see as a message, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class VsxError(Exception):
    """Something the user can fix. The message names the cause and, where there is one, the remedy."""


def nearest(word: str, valid: Iterable[str]) -> str:
    """The valid spelling closest to `word`."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    return by_lower_case[get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0)[0]]


def some(names: Sequence[str], limit: int = 10) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
