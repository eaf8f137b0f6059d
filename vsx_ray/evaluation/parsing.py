"""From a file's rows to checked items. Benchmarks and saved predictions share this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vsx_ray.data.names import fold
from vsx_ray.data.tables import Row
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Cells, Layout


class Problems:
    """What is wrong with a file's rows, gathered so that one message lists all of it."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._rows: dict[str, list[str]] = defaultdict(list)

    def add(self, where: str, problem: object) -> None:
        self._rows[str(problem)].append(where)

    def raise_any(self) -> None:
        lines = [f"{some(rows, 5)}: {problem}" for problem, rows in self._rows.items()]
        if lines:
            more = [f"and {len(lines) - 20} more problems"] if len(lines) > 20 else []
            raise VsxError("\n  ".join([f"{self.source} cannot be used:", *lines[:20], *more]))


def place_of(row: Row, source: str) -> str:
    return f"row {row.number}" if source.endswith(row.file.name) else f"{row.file.name} row {row.number}"


def parse(
    layout: Layout, rows: Iterable[Row], source: str, split: str | None
) -> Iterator[tuple[int, Cells, Item]]:
    """Each row's position, cells and item. Problems are raised together after the last row."""
    problems = Problems(f"{source}, read as {layout.name},")
    split = split or layout.split
    other_splits: set[str] = set()
    ids: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    for position, row in enumerate(rows):
        cells = Cells(row.values)
        if split and fold(cells.text("split")) not in ("", fold(split)):
            other_splits.add(cells.text("split"))
            continue
        try:
            item = layout.item(cells)
        except VsxError as problem:
            problems.add(place_of(row, source), problem)
            continue
        if item is None:
            continue
        ids[item.id] += 1
        if ids[item.id] > 1:
            if not layout.repeats_ids:
                problems.add(place_of(row, source), f"the id {item.id} is repeated")
            item = _renamed(item, f"{item.id}#{ids[item.id]}")
        groups[item.group] += 1
        yield position, cells, item
    problems.raise_any()
    for group, size in groups.items():
        if layout.group_size not in (None, size):
            problems.add(group, f"{size} of its questions are here, and it must have {layout.group_size}")
    problems.raise_any()
    if not ids:
        found = f" in the split {split}, only in {some(sorted(other_splits))}" if other_splits else ""
        raise VsxError(f"{source} has no {layout.name} questions{found}.")


def _renamed(item: Item, name: str) -> Item:
    unit, group = (name if own == item.id else own for own in (item.unit, item.group))
    return replace(item, id=name, unit=unit, group=group)
