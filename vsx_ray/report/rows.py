"""The rows of a table (cells that differ only in their seed), and their names."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vsx_ray.config.objectives import ADAPTER, BASE
from vsx_ray.report.manifest import CellInfo, without_seed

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

    @property
    def is_trained(self) -> bool:
        """By this sweep, so that it has a seed."""
        return self.first.objective not in (BASE, ADAPTER)


def swept(cell: CellInfo) -> dict[str, Any]:
    return {key: value for key, value in cell.swept.items() if key != "train.seed"}


def pool_seeds(cells: Sequence[CellInfo], given: Mapping[str, str] | None = None) -> list[Row]:
    """Rows in the order of their first cell, each base before the rows trained from it."""
    groups = defaultdict(list)
    for cell in cells:
        settings = [cell.sweep, cell.base, cell.objective, cell.k, cell.n, cell.protocol, swept(cell)]
        groups[json.dumps(settings, sort_keys=True)].append(cell)
    names = [without_seed(group[0].cell) for group in groups.values()]
    names = _distinct(names, [group[0].cell for group in groups.values()])
    shown = [renamed(name, given or {}) for name in names]
    shown = _distinct(shown, [f"{new} ({old})" for new, old in zip(shown, names, strict=True)])
    rows = [Row(name, tuple(group)) for name, group in zip(shown, groups.values(), strict=True)]
    bases = list(dict.fromkeys(cell.base for cell in cells))
    return sorted(rows, key=lambda row: (bases.index(row.first.base), not row.is_base))


def each_cell(cells: Sequence[CellInfo]) -> list[Row]:
    return [Row(cell.cell, (cell,)) for cell in cells]


def cell_names(rows: Sequence[Row]) -> dict[str, str]:
    """What readers see of each cell: its own name or, where the user has named its row, that and its seed."""
    return {
        cell.cell: cell.cell
        if row.name in (cell.cell, without_seed(cell.cell))
        else row.name + f" seed={cell.seed}" * (len(row.cells) > 1)
        for row in rows
        for cell in row.cells
    }


def renamed(name: str, names: Mapping[str, str]) -> str:
    """`report.names` can name a whole row, or one word of many, such as an objective."""
    return names.get(name) or " ".join(names.get(word, word) for word in name.split(" "))


def _distinct(names: Sequence[str], longer: Sequence[str]) -> list[str]:
    uses = Counter(names)
    return [name if uses[name] == 1 else other for name, other in zip(names, longer, strict=True)]
