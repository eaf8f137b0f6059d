"""Where a label's boxes lie on the upright picture, and whether that is certain."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from vsx_ray.build.labels.annotation import FRACTIONS, Annotation, Box

Size = tuple[float, float]
# Sizes this close place a box alike: a position is asked only well clear of every line.
_SIZE_TOLERANCE = 0.015
# For each EXIF orientation, the steps from stored to upright: swap x and y, then mirror x, then mirror y.
_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_FRAME_DOUBT = (
    "EXIF turns the image. Say whether its boxes were drawn after or before that, with --box-frame upright "
    "or --box-frame stored"
)
_SIZE_DOUBT = (
    "the labels give another size than the image has. Pass --box-size declared if it was resized after "
    "labelling, or --box-size actual if the boxes are in its own pixels"
)


@dataclass(frozen=True)
class BoxConvention:
    """What the user says about the boxes, which label formats leave open."""

    frame: Literal["upright", "stored"] | None = None
    size: Literal["declared", "actual"] | None = None


class Placement(NamedTuple):
    # In fractions of the upright picture.
    boxes: tuple[Box, ...]
    # Why they may lie elsewhere.
    doubt: str | None = None


def place(annotation: Annotation, upright: Size, orientation: int, convention: BoxConvention) -> Placement:
    """Raises ValueError if the boxes do not fit the image in any way."""
    boxes, declared = annotation.boxes, annotation.extent
    if not boxes:
        return Placement(())
    if declared != FRACTIONS and any(box.fits(*FRACTIONS) and box.area for box in boxes):
        raise ValueError("its boxes are in fractions of the image, but this format needs pixels")

    stored = upright[::-1] if _TURNS[orientation][0] else upright
    frames = {"upright": (upright, 1), "stored": (stored, orientation)}
    if convention.frame:
        candidates = [frames[convention.frame]]
    elif orientation == 1 or (declared and _alike(declared, upright) and not _alike(declared, stored)):
        # Only a tool that applied the turn knows the upright size. The stored size shows nothing, since
        # exporters copy it from the file's header whichever way the image was shown.
        candidates = [frames["upright"]]
    else:
        candidates = list(frames.values())
    doubt = _FRAME_DOUBT if len(candidates) > 1 else None

    is_resized = declared not in (None, FRACTIONS) and not any(
        _alike(declared, size) for size in (upright, stored)
    )
    if is_resized and not convention.size:
        doubt = doubt or _SIZE_DOUBT
    for actual, turn in candidates:
        extents = [FRACTIONS if declared == FRACTIONS else actual]
        if declared and is_resized and convention.size != "actual":
            # As above, a turned image's size may be written either way round.
            is_crosswise = stored != upright and (declared[0] > declared[1]) != (actual[0] > actual[1])
            extents = [declared[::-1] if is_crosswise else declared, *([] if convention.size else extents)]
        for extent in extents:
            if all(box.fits(*extent) for box in boxes):
                return Placement(tuple(_upright(box, extent, turn) for box in boxes), doubt)
    raise ValueError("a box lies outside the image")


def _alike(one: Size | None, other: Size) -> bool:
    return one is not None and all(
        math.isclose(ours, theirs, rel_tol=_SIZE_TOLERANCE) for ours, theirs in zip(one, other, strict=True)
    )


def _upright(box: Box, extent: Size, orientation: int) -> Box:
    swap, mirror_x, mirror_y = _TURNS[orientation]
    x, y = (box.left / extent[0], box.right / extent[0]), (box.top / extent[1], box.bottom / extent[1])
    if swap:
        x, y = y, x
    left, right = (1 - x[1], 1 - x[0]) if mirror_x else x
    top, bottom = (1 - y[1], 1 - y[0]) if mirror_y else y
    return replace(box, left=left, top=top, right=right, bottom=bottom)
