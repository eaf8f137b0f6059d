"""Finding the same picture, or nearly the same, by its pixels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vsx_ray.data.fingerprints import FINE_BITS_APART, close_pairs
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.record import Picture


class Leaks(NamedTuple):
    """Pairs of (training picture, benchmark picture). A training picture is in at most one pair."""

    # Equal pixels, or one file under two display rules.
    same: list[tuple[Picture, Picture]]
    # Resized, recompressed, mirrored, turned or slightly shifted copies, each with its closest match.
    similar: list[tuple[Picture, Picture]]


def find_leaks(image_store: ImageStore, train: Iterable[Picture], benchmark: Iterable[Picture]) -> Leaks:
    held_out = list(dict.fromkeys(benchmark))
    by_key = {picture.key: picture for picture in held_out}
    by_content = {picture.content: picture for picture in held_out if picture.content}
    same: dict[str, tuple[Picture, Picture]] = {}
    others: dict[str, Picture] = {}
    for picture in train:
        if twin := by_key.get(picture.key) or by_content.get(picture.content or ""):
            same.setdefault(picture.key, (picture, twin))
        else:
            others.setdefault(picture.key, picture)

    rest = [picture for key, picture in others.items() if key not in same]
    by_fingerprint = {image_store.facts(picture).fingerprint: picture for picture in held_out}
    candidates = list(by_fingerprint.values())
    # Distance and index in one number, so that its minimum is the closest candidate.
    no_match = (FINE_BITS_APART + 1) * len(candidates)
    best = np.full(len(rest), no_match)
    fingerprints = [image_store.facts(picture).fingerprint for picture in rest]
    for ours, theirs, apart in close_pairs(fingerprints, list(by_fingerprint)):
        np.minimum.at(best, ours, apart.astype(np.int64) * len(candidates) + theirs)
    similar = [(rest[i], candidates[best[i] % len(candidates)]) for i in np.flatnonzero(best < no_match)]
    return Leaks(list(same.values()), similar)


def lookalike_groups(image_store: ImageStore, pictures: Iterable[Picture]) -> list[list[Picture]]:
    """Every picture given, in groups joined by chains of look-alikes. Both keep the order given."""
    marked = [(image_store.facts(picture).fingerprint, picture) for picture in pictures]
    fingerprints = list(dict.fromkeys(fingerprint for fingerprint, _ in marked))
    count = len(fingerprints)
    labels = np.arange(count)
    for ours, theirs, _ in close_pairs(fingerprints, fingerprints):
        new = labels[ours] != labels[theirs]
        if new.any():
            links = coo_array((np.ones(new.sum()), (labels[ours[new]], labels[theirs[new]])), (count, count))
            labels = connected_components(links, directed=False)[1][labels]

    label_of = dict(zip(fingerprints, labels.tolist(), strict=True))
    groups: dict[int, list[Picture]] = {}
    for fingerprint, picture in marked:
        groups.setdefault(label_of[fingerprint], []).append(picture)
    return list(groups.values())


def scenes(
    image_store: ImageStore, shown: Iterable[Sequence[Picture]], by_file: bool = False
) -> dict[str, str]:
    """For each picture's key, the lowest key of its scene: look-alikes and pictures shown together, in chains.

    `by_file` also joins one file under several display rules.
    """
    together = list(dict.fromkeys(map(tuple, shown)))
    pictures = [picture for own in together for picture in own]
    files: dict[str, list[Picture]] = defaultdict(list)
    for picture in pictures if by_file else ():
        files[picture.content or picture.key].append(picture)
    joined = DisjointSet(picture.key for picture in pictures)
    for first, *others in (*lookalike_groups(image_store, pictures), *files.values(), *together):
        for other in others:
            joined.merge(first.key, other.key)
    return {key: lowest for keys in joined.subsets() for lowest in [min(keys)] for key in keys}
