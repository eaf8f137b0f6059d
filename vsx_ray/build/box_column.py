"""The column in which a built question carries the labelled boxes of its image, for reviewers to see."""

from collections.abc import Iterable
from typing import Any

from vsx_ray.build.labels.annotation import Box
from vsx_ray.data.cells import items_of
from vsx_ray.errors import VsxError

BOX_COLUMN = "labelled_boxes"
# Within a tenth of a pixel on an image 10,000 pixels wide.
_DECIMALS = 5


def box_cell(boxes: Iterable[Box]) -> list[dict[str, Any]]:
    """`boxes` are in fractions of the upright picture."""
    return [
        {
            "name": box.name,
            "edges": [round(edge, _DECIMALS) for edge in (box.left, box.top, box.right, box.bottom)],
            "kind": box.kind,
        }
        for box in boxes
    ]


def read_boxes(cell: Any) -> list[Box]:
    try:
        boxes = []
        for item in items_of(cell, BOX_COLUMN):
            left, top, right, bottom = map(float, item["edges"])
            boxes.append(Box(str(item["name"]), left, top, right, bottom, item.get("kind") or "object"))
    except ValueError, TypeError, KeyError:
        raise VsxError(
            f'{BOX_COLUMN} should be a list of {{"name": ..., "edges": [left, top, right, bottom]}}'
        ) from None
    if not all(box.fits(1, 1) for box in boxes):
        raise VsxError(f"the edges in {BOX_COLUMN} should be fractions of the picture, from 0 to 1")
    return boxes
