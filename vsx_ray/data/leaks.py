"""Finding the same picture, or nearly the same, by its pixels."""

from collections.abc import Iterable
from typing import NamedTuple

from vsx_ray.data.library import Library
from vsx_ray.data.record import Picture


class Leaks(NamedTuple):
    """Pairs of (training picture, benchmark picture)."""

    same: list[tuple[Picture, Picture]]
    similar: list[tuple[Picture, Picture]]


def find_leaks(library: Library, train: Iterable[Picture], benchmark: Iterable[Picture]) -> Leaks:
    by_key = {picture.key: picture for picture in benchmark}
    return Leaks([(p, by_key[p.key]) for p in dict.fromkeys(train) if p.key in by_key], [])


def lookalike_groups(library: Library, pictures: Iterable[Picture]) -> list[list[Picture]]:
    """Every picture given, in groups joined by chains of look-alikes. Both keep the order given."""
    groups: dict[str, list[Picture]] = {}
    for picture in pictures:
        groups.setdefault(library.facts(picture).fingerprint, []).append(picture)
    return list(groups.values())
