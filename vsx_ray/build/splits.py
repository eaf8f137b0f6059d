"""Dropping repeated frames, and splitting the rest so that look-alikes stay on one side."""

from collections import defaultdict
from collections.abc import Sequence

from vsx_ray.build.draft import Frame, LeftOut
from vsx_ray.data.fingerprints import look_alike
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.leaks import lookalike_groups
from vsx_ray.errors import VsxError
from vsx_ray.storage import identity


def _same_labels(first: Frame, second: Frame) -> bool:
    one, other = first.evidence, second.evidence
    return one is None or other is None or (one.scene, one.amounts) == (other.scene, other.amounts)


def _look_alike(first: Frame, second: Frame, image_store: ImageStore) -> bool:
    return look_alike(*(image_store.facts(frame.picture).fingerprint for frame in (first, second)))


def distinct(frames: Sequence[Frame], left_out: LeftOut) -> list[Frame]:
    """One frame for each picture, and none of a picture whose copies are labelled differently."""
    copies: dict[str, list[Frame]] = defaultdict(list)
    for frame in frames:
        copies[frame.picture.key].append(frame)
    kept = []
    for first, *others in copies.values():
        if all(_same_labels(first, other) for other in others):
            kept.append(first)
            for other in others:
                left_out.add(other.path, "duplicate image", f"the same as {first.path}")
        else:
            for frame in (first, *others):
                left_out.add(frame.path, "one of several identical images whose labels disagree")
    return kept


def grouped(frames: Sequence[Frame], image_store: ImageStore) -> list[list[Frame]]:
    """Distinct frames, in groups joined by chains of look-alikes."""
    by_key = {frame.picture.key: frame for frame in frames}
    groups = lookalike_groups(image_store, [frame.picture for frame in frames])
    return [[by_key[picture.key] for picture in group] for group in groups]


def thinned(group: Sequence[Frame], image_store: ImageStore, left_out: LeftOut) -> list[Frame]:
    """Without the frames that repeat the last one kept, in both looks and labels."""
    kept = [group[0]]
    for frame in group[1:]:
        if _same_labels(frame, kept[-1]) and _look_alike(frame, kept[-1], image_store):
            left_out.add(frame.path, "near-duplicate image", f"looks like {kept[-1].path}")
        else:
            kept.append(frame)
    return kept


def split(groups: Sequence[Sequence[Frame]], test_share: float, seed: int) -> dict[str, list[Frame]]:
    """Whole groups under `train` and `test`. A share of 0 or 1 gives only one of the two."""
    frames = [frame for group in groups for frame in group]
    if test_share in (0, 1):
        return {"test" if test_share else "train": frames}
    if len(groups) < 2:
        raise VsxError(
            f"Cannot hold images out for testing: no two of the {len(frames):,} usable ones look different. "
            "Add images of other scenes, or pass --test-share 0."
        )
    wanted = max(test_share * len(frames), 1)
    # Ordered by pixels, so that renaming files changes nothing and adding some moves few.
    drawn = sorted(groups, key=lambda group: identity([seed, min(frame.picture.key for frame in group)]))
    keys: set[str] = set()
    for group in drawn:
        size = len(keys) + len(group)
        if abs(size - wanted) < abs(len(keys) - wanted) and size < len(frames):
            keys.update(frame.picture.key for frame in group)
    keys = keys or {frame.picture.key for frame in min(drawn, key=len)}
    return {
        "train": [frame for frame in frames if frame.picture.key not in keys],
        "test": [frame for frame in frames if frame.picture.key in keys],
    }
