"""From a file's rows to checked items. Benchmarks and saved predictions share this."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vsx_ray.data.names import fold
from vsx_ray.data.tables import TableRow
from vsx_ray.errors import Problems, VsxError, some
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Cells, Layout
from vsx_ray.progress import counted


def parse(
    layout: Layout, rows: Iterable[TableRow], source: str, split: str | None
) -> Iterator[tuple[int, Cells, Item]]:
    """Each row's position, cells and item. Problems are raised together after the last row."""
    problems = Problems(f"{source}, read as {layout.name}, cannot be used:")
    split = split or layout.split
    other_splits: set[str] = set()
    ids: Counter[str] = Counter()
    groups: Counter[str] = Counter()
    for position, row in enumerate(counted(rows, f"Reading {source}", "rows")):
        cells = Cells(row.values)
        if split and fold(cells.text("split")) not in ("", fold(split)):
            other_splits.add(cells.text("split"))
            continue
        try:
            item = layout.item(cells)
        except VsxError as problem:
            problems.add(row.file.name, problem, row.number)
            continue
        if item is None:
            continue
        ids[item.id] += 1
        if ids[item.id] > 1:
            if not layout.repeats_ids:
                problems.add(row.file.name, f"the id {item.id} is repeated", row.number)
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


def repeated_id_notes(items: Sequence[Item]) -> list[str]:
    """Some published files repeat ids, so it is no error. But a file joined to itself must not go unseen."""
    if not (repeats := [item for item in items if item.repeated_id]):
        return []
    asked = {(item.repeated_id or item.id, item.sensor, item.prompt, item.pictures) for item in items}
    copies = len(items) - len(asked)
    ids = some(list(dict.fromkeys(item.repeated_id for item in repeats)), 5)
    note = f"Rows with a duplicate id count as questions of their own: {len(repeats):,} of them ({ids})."
    # Saved replies have no pictures, and so cannot show that two questions are the same.
    if copies and repeats[0].pictures:
        note += f" Exact copies of an earlier row, which is therefore counted again: {copies:,}."
    return [note]


def _renamed(item: Item, name: str) -> Item:
    unit, group = (name if own == item.id else own for own in (item.unit, item.group))
    return replace(item, id=name, unit=unit, group=group, repeated_id=item.id)
