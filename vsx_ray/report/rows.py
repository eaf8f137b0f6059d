"""The rows of a table (cells that differ only in their seed), and which rows are worth comparing."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from vsx_ray.report.manifest import CellInfo, without_seed

BASE = "base"
SFT = "sft"


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    cells: tuple[CellInfo, ...]

    @property
    def first(self) -> CellInfo:
        return self.cells[0]

    @property
    def is_base(self) -> bool:
        return self.first.objective == BASE


def swept(cell: CellInfo) -> dict[str, Any]:
    return {key: value for key, value in cell.swept.items() if key != "train.seed"}


def pool_seeds(cells: Sequence[CellInfo]) -> list[Row]:
    """Rows in the order of their first cell, each base before the rows trained from it."""
    groups = defaultdict(list)
    for cell in cells:
        settings = [cell.base, cell.objective, cell.k, cell.n, cell.protocol, swept(cell)]
        groups[json.dumps(settings, sort_keys=True)].append(cell)
    names = [without_seed(group[0].cell) for group in groups.values()]
    uses = Counter(names)
    rows = [
        Row(name if uses[name] == 1 else group[0].cell, tuple(group))
        for name, group in zip(names, groups.values(), strict=True)
    ]
    bases = list(dict.fromkeys(cell.base for cell in cells))
    return sorted(rows, key=lambda row: (bases.index(row.first.base), not row.is_base))


def match_seeds(row: Row, other: Row) -> list[tuple[CellInfo, CellInfo]]:
    """Cells to compare. Equal seeds train on the same images, so they are paired; a base has no seed."""
    return [
        (cell, rival)
        for cell in row.cells
        for rival in other.cells
        if cell.seed == rival.seed or row.is_base or other.is_base
    ]


def comparisons(rows: Sequence[Row]) -> Iterator[tuple[str, Row, Row]]:
    """The kind of comparison, a row, and the row that is subtracted from it."""
    bases = {row.first.cell: row for row in rows if row.is_base}
    trained = [row for row in rows if not row.is_base]
    for row in trained:
        if row.first.base in bases:
            yield BASE, row, bases[row.first.base]

    supervised = [row for row in trained if row.first.objective == SFT]
    preference = [row for row in trained if row.first.objective != SFT]
    for row in preference:
        at_n = [one for one in supervised if (one.first.base, one.first.n) == (row.first.base, row.first.n)]
        # None is alike where each objective has a learning rate of its own.
        for other in [one for one in at_n if _alike(row.first, one.first)] or at_n:
            yield SFT, row, other

    # The subject of a comparison comes first: DNA before other losses, a larger k before a smaller.
    preference.sort(key=lambda row: (row.first.objective != "dna", -(row.first.k or 0)))
    pairs = [(row, other) for row, other in combinations(preference, 2) if _alike(row.first, other.first)]
    matched = {_objectives(row, other) for row, other in pairs if row.first.k == other.first.k}
    for row, other in pairs:
        same_objective, same_k = row.first.objective == other.first.objective, row.first.k == other.first.k
        if same_objective:
            if not same_k:
                yield "k", row, other
        elif same_k:
            yield "objective", row, other
        elif _objectives(row, other) not in matched:
            yield "objective_and_k", row, other


def _objectives(*rows: Row) -> frozenset[str]:
    return frozenset(row.first.objective for row in rows)


def _alike(cell: CellInfo, other: CellInfo) -> bool:
    """Equal in base, n and every other swept key that applies to both."""
    ours, theirs = swept(cell), swept(other)
    same_keys = all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys())
    return same_keys and (cell.base, cell.n) == (other.base, other.n)
