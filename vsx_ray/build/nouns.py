"""A class's name as one thing or several, however the labels spell it."""

import re
from functools import cache

from inflection import pluralize, singularize

_PAIRS = re.compile(
    r"(?i)\b(?:scissors|shears|pliers|tongs|tweezers|forceps|clippers|secateurs|handcuffs|binoculars|goggles"
    r"|spectacles|(?<!wine )(?:sun|eye)?glasses|(?:head|ear)phones|skis|chopsticks|trousers|pants|jeans|shorts)$"
)
_MASSES = re.compile(
    r"(?i)\b(?:luggage|baggage|furniture|equipment|clothing|jewell?e?ry|cutlery|debris|litter|rubbish|trash"
    r"|garbage|ammunition|machinery)$"
)
# These only look plural: `pelvis`, `humerus`, `lens`, `GPS`.
_SINGULAR_IN_S = re.compile(r"(?:[ius]s|S|(?i:\b(?:gas|lens|atlas|canvas|pancreas|thermos|biceps)))$")


def _unit(name: str) -> str | None:
    if re.search(r"(?i)\b(?:pair|piece)s? of\b", name):
        return None
    return "pair" if _PAIRS.search(name) else "piece" if _MASSES.search(name) else None


@cache
def singular(name: str) -> str:
    """What follows `one`."""
    if unit := _unit(name):
        return f"{unit} of {name}"
    head, of, rest = name.partition(" of ")
    is_plural = pluralize(head) == head and not _SINGULAR_IN_S.search(head)
    return (singularize(head) if is_plural else head) + of + rest


@cache
def plural(name: str) -> str:
    """What follows `two` or `how many`."""
    head, of, rest = singular(name).partition(" of ") if _unit(name) else name.partition(" of ")
    return pluralize(head) + of + rest
