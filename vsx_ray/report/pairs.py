"""Which rows are worth comparing."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from vsx_ray.report.manifest import CellInfo
from vsx_ray.report.rows import ADAPTER, BASE, SFT, Row, swept

SETTING, SWEEP = "setting", "sweep"
K, N = "train.k", "train.n"
# With more values of a key than this, comparing every pair would drown each in the correction.
ALL_PAIRS_UP_TO = 5
Pairs = Iterator[tuple[str, Row, Row]]
# A swept key, with any keys that always change with it, as `lora_alpha` does with `lora_rank`.
Axis = tuple[str, ...]


def comparisons(rows: Sequence[Row]) -> Pairs:
    """The kind of comparison, a row, and the row that is subtracted from it."""
    designed = list(_by_design(rows))
    yield from designed
    covered = {frozenset(pair) for _, *pair in designed}
    yield from ((SWEEP, *pair) for pair in _across_sweeps(rows) if frozenset(pair) not in covered)


def _across_sweeps(rows: Sequence[Row]) -> Iterator[tuple[Row, Row]]:
    """A row meets its counterparts in each other sweep or, if it has none there, all that sweep's rows."""
    sweeps = defaultdict(list)
    for row in (row for row in rows if row.first.sweep):
        sweeps[row.first.sweep].append(row)
    for earlier, later in combinations(sweeps.values(), 2):
        shared = set(map(_method, earlier)) & set(map(_method, later))
        for row, other in product(later, earlier):
            is_matched = {_method(row), _method(other)} <= shared
            if row.is_base == other.is_base and (not is_matched or _method(row) == _method(other)):
                yield row, other


def _method(row: Row) -> tuple[str, int | None, int | None]:
    return row.first.objective, row.first.k, row.first.n


def _by_design(rows: Sequence[Row]) -> Pairs:
    for row, base in with_bases(rows):
        yield BASE, row, base
    trained = [row for row in rows if row.is_trained]
    yield from _methods(trained)
    yield from _settings(rows)
    outside = [row for row in rows if row.first.objective == ADAPTER]
    for row, other in [*product(trained, outside), *combinations(outside, 2)]:
        if row.first.base == other.first.base:
            yield ADAPTER, row, other


def with_bases(rows: Sequence[Row]) -> list[tuple[Row, Row]]:
    bases = {row.first.cell: row for row in rows if row.is_base}
    return [(row, bases[row.first.base]) for row in rows if not row.is_base and row.first.base in bases]


def match_seeds(row: Row, other: Row) -> list[tuple[CellInfo, CellInfo]]:
    """Cells to compare. Equal seeds train on the same images; what was not trained here meets every seed."""
    pairs = [
        (cell, rival)
        for cell, rival in product(row.cells, other.cells)
        if cell.seed == rival.seed or not (row.is_trained and other.is_trained)
    ]
    # Sweeps need not share seeds. Each is then used once, so that the pairs stay independent.
    return (
        pairs
        if pairs or row.first.sweep == other.first.sweep
        else list(zip(row.cells, other.cells, strict=False))
    )


def settings_of(row: Row) -> dict[str, Any]:
    """By dotted key, the values that can tell this row from another of its objective."""
    cell = row.first
    sizes = ({K: cell.k} if cell.k else {}) | ({N: cell.n} if row.is_trained else {})
    return sizes | {"model.name": cell.model, "eval.protocol": cell.protocol} | swept(cell)


def differing_keys(row: Row, other: Row) -> list[str]:
    ours, theirs = settings_of(row), settings_of(other)
    return [key for key in ours if ours[key] != theirs.get(key)]


def series_by_axis(rows: Sequence[Row]) -> dict[Axis, list[list[Row]]]:
    """For each axis, the rows that have it, in groups that differ in nothing else but the seed."""
    settings = {
        row: {key: json.dumps(value, sort_keys=True) for key, value in settings_of(row).items()}
        for row in rows
    }
    found = {}
    for axis in _axes(list(settings.values())):
        series = defaultdict(list)
        for row, values in settings.items():
            if axis[0] in values:
                rest = frozenset(item for item in values.items() if item[0] not in axis)
                # Another model or protocol has another base, so only a training key stays within one.
                base = row.first.base if all(key.startswith("train.") for key in axis) else None
                series[row.first.objective, base, rest, frozenset(row.first.chosen)].append(row)
        found[axis] = [part for one in series.values() for part in _without_repeats(one, axis)]
    return found


def _without_repeats(series: list[Row], axis: Axis) -> list[list[Row]]:
    """Sweeps that each ran other values make one series. If they repeat a value, each has its own."""
    if len(by_value(series, axis)) == len(series):
        return [series]
    sweeps = dict.fromkeys(row.first.sweep for row in series)
    return [[row for row in series if row.first.sweep == sweep] for sweep in sweeps]


def by_value(rows: Sequence[Row], axis: Axis) -> list[tuple[Any, list[Row]]]:
    """Numbers in rising order and then None, which for n is all images. Other values in the grid's order."""
    groups: dict[str, tuple[Any, list[Row]]] = {}
    for row in rows:
        value = settings_of(row)[axis[0]]
        groups.setdefault(json.dumps(value, sort_keys=True), (value, []))[1].append(row)
    if all(isinstance(value, int | float | None) for value, _ in groups.values()):
        return sorted(groups.values(), key=lambda group: (group[0] is None, group[0]))
    return list(groups.values())


def _axes(settings: list[dict[str, str]]) -> list[Axis]:
    together = defaultdict(list)
    for key in dict.fromkeys(key for values in settings for key in values):
        seen: dict[str | None, int] = {None: 0}
        pattern = tuple(seen.setdefault(values.get(key), len(seen)) for values in settings)
        if len(seen) > 2 and key != "eval.adapters":
            together[pattern].append(key)
    return [tuple(keys) for keys in together.values()]


def _settings(rows: Sequence[Row]) -> Pairs:
    for axis, every in series_by_axis(rows).items():
        for series in every if axis != (K,) else ():
            steps = [group for _, group in by_value(series, axis)]
            for place in range(1, len(steps)):
                for before in range(place) if len(steps) <= ALL_PAIRS_UP_TO else sorted({0, place - 1}):
                    yield from ((SETTING, *pair) for pair in product(steps[place], steps[before]))


def _methods(trained: Sequence[Row]) -> Pairs:
    supervised = [row for row in trained if row.first.objective == SFT]
    preference = [row for row in trained if row.first.objective != SFT]
    for row in preference:
        at_n = [one for one in supervised if (one.first.base, one.first.n) == (row.first.base, row.first.n)]
        at_n = [one for one in at_n if one.first.sweep == row.first.sweep] or at_n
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
    """Equal in sweep, base, n and every other swept key that applies to both."""
    ours, theirs = swept(cell), swept(other)
    same_keys = all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys())
    return same_keys and (cell.sweep, cell.base, cell.n) == (other.sweep, other.base, other.n)
