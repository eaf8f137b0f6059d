"""The `grid`, `linked` and `exclude` blocks, and command-line overrides."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vsx_ray.config.keys import assigned, flattened
from vsx_ray.errors import VsxError, nearest

BLOCKS = ("grid", "linked", "exclude")
SWEEPABLE = ("model", "train", "eval", "resources")
MAX_POINTS = 5000


def _within(key: str, block: str) -> bool:
    return key == block or key.startswith(f"{block}.")


@dataclass
class Grid:
    fixed: dict[str, Any]
    axes: dict[str, Any]
    linked: list[dict[str, Any]]
    exclude: list[dict[str, Any]]
    # Overrides, applied last so that no swept value can undo them.
    pinned: dict[str, Any]

    @classmethod
    def of(cls, document: Mapping[str, Any], overrides: Mapping[str, Any]) -> "Grid":
        blocks = {name: overrides.get(name, document.get(name)) for name in BLOCKS}
        axes, linked, exclude = blocks["grid"] or {}, blocks["linked"] or [], blocks["exclude"] or []
        if not isinstance(axes, dict):
            raise VsxError("grid maps keys to lists of values, such as `train.k: [1, 2, 3]`.")
        for name, rows in (("linked", linked), ("exclude", exclude)):
            if not isinstance(rows, list) or not all(isinstance(row, dict) and row for row in rows):
                raise VsxError(
                    f"{name} is a list of rows, such as `- {{train.objective: sft, train.n: 50}}`."
                )

        pinned = {key: value for key, value in overrides.items() if key.partition(".")[0] not in BLOCKS}
        axes = {
            key: values
            for key, values in flattened(axes).items()
            if not any(_within(key, block) for block in pinned)
        }
        for key, values in overrides.items():
            if key.startswith("grid."):
                axes[key.removeprefix("grid.")] = values
            elif key not in pinned and key not in BLOCKS:
                raise VsxError(
                    f"{key} cannot be overridden alone. Give the whole list: {key.split('.')[0]}=[...]"
                )

        fixed: dict[str, Any] = {}
        for key in sorted(document.keys() - BLOCKS, key=lambda key: len(str(key))):
            fixed = assigned(fixed, str(key), document[key])
        grid = cls(
            fixed, axes, [flattened(row) for row in linked], [flattened(row) for row in exclude], pinned
        )
        grid._check()
        return grid

    def _check(self) -> None:
        for key, values in self.axes.items():
            if not isinstance(values, list) or not values:
                raise VsxError(f"grid: {key} needs a list of values, such as [{values or 1}].")
            if any(key in row for row in self.linked):
                raise VsxError(f"{key} is in both grid and linked. Keep one.")
        for key in itertools.chain(self.axes, *self.linked, *self.exclude):
            if key.partition(".")[0] not in SWEEPABLE:
                block, dot, rest = key.partition(".")
                guess = f"{nearest(block, SWEEPABLE)}.{rest}" if dot else f"train.{key}"
                raise VsxError(
                    f"{key} cannot be swept: only keys under {', '.join(SWEEPABLE)} can, like {guess}."
                )
        size = math.prod(map(len, self.axes.values())) * max(len(self.linked), 1)
        if size > MAX_POINTS:
            raise VsxError(f"The grid has {size:,} points; the limit is {MAX_POINTS:,}. Split the sweep.")

    def points(self) -> Iterator[dict[str, Any]]:
        for row, values in itertools.product(self.linked or [{}], itertools.product(*self.axes.values())):
            point = self.fixed
            swept = sorted(
                [*row.items(), *zip(self.axes, values, strict=True)], key=lambda item: len(item[0])
            )
            for key, value in [*swept, *self.pinned.items()]:
                point = assigned(point, key, value)
            yield point

    def document(self) -> dict[str, Any]:
        """A sweep file that needs no overrides to give the same cells."""
        document = self.fixed
        for key, value in self.pinned.items():
            document = assigned(document, key, value)
        linked = [
            {
                key: value
                for key, value in row.items()
                if not any(_within(key, block) for block in self.pinned)
            }
            for row in self.linked
        ]
        blocks = {"grid": self.axes, "linked": linked if any(linked) else [], "exclude": self.exclude}
        return document | {name: block for name, block in blocks.items() if block}
