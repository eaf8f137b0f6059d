"""The `grid`, `linked` and `exclude` blocks, and command-line overrides."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from vsx_ray.config.keys import assigned, flattened, overlap, value_at, within
from vsx_ray.config.search import dotted_space
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError, did_you_mean

BLOCKS = ("grid", "linked", "exclude")
SWEEPABLE = ("model", "train", "eval", "resources")
MAX_POINTS = 5000


# Where a point lies: the number of its row of `linked`, then of its value on each axis.
Position = tuple[int, ...]


@dataclass
class Grid:
    fixed: dict[str, Any]
    axes: dict[str, Any]
    linked: list[dict[str, Any]]
    exclude: list[dict[str, Any]]
    # Overrides, applied last so that no swept value can undo them.
    pinned: dict[str, Any]
    # The keys that overrides took out of the rows of `linked`.
    unlinked: set[str]

    @classmethod
    def of(cls, document: Mapping[str, Any], overrides: Mapping[str, Any]) -> Grid:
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
        axes = flattened(axes)
        for key, values in overrides.items():
            if key.startswith("grid."):
                axes |= flattened({key.removeprefix("grid."): values})
            elif key not in pinned and key not in BLOCKS:
                raise VsxError(
                    f"{key} cannot be overridden alone. Give the whole list: {key.split('.')[0]}=[...]"
                )

        fixed: dict[str, Any] = {}
        for key in sorted(document.keys() - BLOCKS, key=lambda key: len(str(key))):
            fixed = assigned(fixed, str(key), document[key])
        fixed, pinned = _search_overridden(fixed, pinned)
        rows = [_unpinned(flattened(row), pinned) for row in linked]
        unlinked = set().union(*map(flattened, linked)).difference(*rows)
        grid = cls(
            fixed, _unpinned(axes, pinned), rows, [flattened(row) for row in exclude], pinned, unlinked
        )
        grid._check()
        return grid

    def _check(self) -> None:
        for key, values in self.axes.items():
            if not isinstance(values, list) or not values:
                raise VsxError(f"grid: {key} needs a list of values in brackets, such as [1, 2].")
            if any(key in row for row in self.linked):
                raise VsxError(f"{key} is in both grid and linked. Keep one.")
        for key in itertools.chain(self.axes, *self.linked, *self.exclude):
            if key.partition(".")[0] not in SWEEPABLE:
                block, dot, rest = key.partition(".")
                advice = did_you_mean(block, {name: f"{name}{dot}{rest}" for name in SWEEPABLE})
                if key in TrainSettings.model_fields:
                    advice = f" Did you mean train.{key}?"
                raise VsxError(f"{key} cannot be swept: only keys under {', '.join(SWEEPABLE)} can.{advice}")
        size = math.prod(map(len, self.axes.values())) * max(len(self.linked), 1)
        if size > MAX_POINTS:
            raise VsxError(f"The grid has {size:,} points; the limit is {MAX_POINTS:,}. Split the sweep.")

    def refuse_searched(self, keys: Collection[str]) -> None:
        """A key gets its values from one block only."""
        for block, swept in (("grid", self.axes), *(("linked", row) for row in self.linked)):
            for key, other in itertools.product(keys, swept):
                if overlap(key, other):
                    raise VsxError(f"{key} is in both {block} and search.space. Keep one.")
        for key, other in itertools.product(keys, itertools.chain(*self.exclude)):
            if overlap(key, other):
                raise VsxError(f"{key} is searched, so exclude cannot match it. Narrow it in search.space.")

    def points(self) -> dict[Position, dict[str, Any]]:
        rows, points = self.linked or [{}], {}
        for row, *indices in itertools.product(*(range(len(one)) for one in (rows, *self.axes.values()))):
            chosen = [(key, self.axes[key][index]) for key, index in zip(self.axes, indices, strict=True)]
            point = self.fixed
            swept = sorted([*rows[row].items(), *chosen], key=lambda item: len(item[0]))
            for key, value in [*swept, *self.pinned.items()]:
                point = assigned(point, key, value)
            points[row, *indices] = point
        return points

    def document(self) -> dict[str, Any]:
        """A sweep file that needs no overrides to give the same cells."""
        document = self.fixed
        for key, value in self.pinned.items():
            document = assigned(document, key, value)
        blocks = {
            "grid": self.axes,
            "linked": self.linked if any(self.linked) else [],
            "exclude": self.exclude,
        }
        return document | {name: block for name, block in blocks.items() if block}


def _unpinned(swept: dict[str, Any], pinned: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in swept.items() if not any(within(key, block) for block in pinned)}


def _search_overridden(
    fixed: dict[str, Any], pinned: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file with the overrides of its search applied and pinned keys out of its space; the other overrides."""
    for key, value in pinned.items():
        if within(key, "search"):
            fixed = assigned(_with_dotted_space(fixed), key, value)
    pinned = {key: value for key, value in pinned.items() if not within(key, "search")}
    space = value_at(_with_dotted_space(fixed), "search.space")
    if not isinstance(space, dict) or not space:
        return fixed, pinned
    if left := _unpinned(space, pinned):
        return assigned(fixed, "search.space", left), pinned
    # With every key pinned, the cell is that trial of the search, and so keeps the adapter that the trial kept.
    as_a_trial = {"train.keep": "best", "train.validation_metric": fixed["search"].get("metric", "accuracy")}
    return fixed | {"search": None}, as_a_trial | pinned


def _with_dotted_space(document: dict[str, Any]) -> dict[str, Any]:
    space = value_at(document, "search.space")
    return assigned(document, "search.space", dotted_space(space)) if isinstance(space, dict) else document
