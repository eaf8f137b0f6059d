"""Loading a benchmark in any known layout."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.cells import image_source
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.record import Picture
from vsx_ray.data.sources import TABLE_SUFFIXES, suffix_of, table_files
from vsx_ray.data.tables import TableRow, rows
from vsx_ray.errors import Problems, VsxError
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Cells, Layout, listed
from vsx_ray.evaluation.layouts import LAYOUTS, known_columns, named_layout, questions, recognise
from vsx_ray.evaluation.parsing import parse, repeated_id_notes
from vsx_ray.storage import Location, identity

# In a VLMEvalKit file, an image cell no longer than this is the index of the row that holds the picture.
REFERENCE_LENGTH = 64


@dataclass(frozen=True, slots=True)
class Benchmark:
    name: str
    layout: str
    source: BenchmarkSource
    items: tuple[Item, ...]
    file_notes: tuple[str, ...] = ()

    @property
    def pictures(self) -> list[Picture]:
        return list(dict.fromkeys(picture for item in self.items for picture in item.pictures))

    @property
    def notes(self) -> list[str]:
        """What a reader of its scores should know about the file."""
        own = [*repeated_id_notes(self.items), *named_layout(self.layout).notes(self.items)]
        return [*self.file_notes, *(f"{self.name}: {note}" for note in own)]


def load_benchmark(name: str, source: BenchmarkSource, image_store: ImageStore) -> Benchmark:
    """Raises VsxError with every problem found in the rows."""
    layout = layout_of(source)
    if layout is questions.LAYOUT:
        items, notes = questions.load_with_notes(source, image_store)
        return Benchmark(
            name, layout.name, source, tuple(limited(items, source.limit, source.seed)), tuple(notes)
        )
    if layout.load:
        items = limited(layout.load(source, image_store), source.limit, source.seed)
    else:
        items = _load_rows(layout, source, image_store)
    return Benchmark(name, layout.name, source, tuple(items))


def layout_of(source: BenchmarkSource) -> Layout:
    """The layout that the source names, or else that its columns fit. Any other file is a question file."""
    if source.layout:
        return named_layout(source.layout)
    if own := next((layout for layout in LAYOUTS.values() if _own_rows(layout, source)), None):
        return own
    # Malformed rows are reported when the file is read in full.
    with closing(
        rows(source.data, split=source.split, expect=known_columns(), problems=Problems(""))
    ) as sound:
        first = next(sound, None)
    return (first and recognise(Cells(first.values).values, source.data)) or questions.LAYOUT


def limited(items: Sequence[Item], limit: int | None, seed: int) -> list[Item]:
    """A seeded draw of `limit` questions in which groups stay whole. A smaller limit draws a subset.

    Every sensor and task gets one group first, and then its share of the rest.
    """
    if limit is None:
        return list(items)
    units: dict[str, set[str]] = defaultdict(set)
    stratum: dict[str, tuple[str, str]] = {}
    for item in sorted(items, key=lambda item: item.id):
        units[item.group].add(item.unit)
        stratum.setdefault(item.group, (item.sensor, item.task))
    strata: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for group in units:
        strata[stratum[group]].append((identity([seed, group]), group))
    queue = sorted(
        (rank / len(groups), draw, group)
        for groups in strata.values()
        for rank, (draw, group) in enumerate(sorted(groups))
    )
    kept: set[str] = set()
    for *_, group in queue:
        if limit <= 0:
            break
        kept.add(group)
        limit -= len(units[group])
    return [item for item in items if item.group in kept]


def _load_rows(layout: Layout, source: BenchmarkSource, image_store: ImageStore) -> list[Item]:
    """The text is read and checked first, so that only the pictures of kept rows are ever decoded."""
    split = source.split or (layout.split if source.layout else None)
    own = _own_rows(layout, source)

    def table() -> Iterable[TableRow]:
        return own or rows(source.data, split=split, expect=known_columns())

    positions: dict[str, int] = {}
    references: dict[str, str] = {}
    items = []
    for position, cells, item in parse(layout, table(), source.data, source.split):
        items.append(replace(item, sensor=image_store.sensors.canonical(item.sensor)))
        positions[item.id] = position
        if 0 < len(image := _text_cell(cells)) <= REFERENCE_LENGTH and image.isdecimal():
            references[item.id] = image
    if source.sensor:
        if not isinstance(source.sensor, str) or len({item.sensor for item in items}) > 1:
            raise VsxError(f"{source} can be given a sensor only if it is one, and its rows name no others.")
        items = [replace(item, sensor=image_store.sensors.canonical(source.sensor)) for item in items]
    items = limited(items, source.limit, source.seed)

    # A picture's holder is a row's position, or the index that other rows know it by.
    holders: dict[Hashable, Item] = {references.get(item.id, positions[item.id]): item for item in items}
    problems = Problems(f"{source.data} cannot be used:")
    owners: list[Hashable] = []

    def sources() -> Iterator[tuple[Location | bytes, str]]:
        for position, row in enumerate(table()):
            cells, folder = Cells(row.values), row.file.parent
            if source.image_root:
                folder = Location.of(source.image_root)
            elif layout.image_folder:
                folder /= layout.image_folder
            for holder in filter(holders.__contains__, (position, cells.text("index"))):
                try:
                    files = [
                        image_source(cell, folder)
                        for name in layout.image_columns(cells)
                        for cell in _cell(cells, name)
                    ]
                except VsxError as problem:
                    problems.add(holders[holder].id, problem)
                    continue
                owners.extend([holder] * len(files))
                yield from ((file, holders[holder].sensor) for file in files)

    pictures: dict[Hashable, tuple[Picture, ...]] = defaultdict(tuple)
    for number, picture in enumerate(image_store.pictures(sources())):
        if isinstance(picture, VsxError):
            problems.add(holders[owners[number]].id, picture)
        else:
            pictures[owners[number]] += (picture,)
    problems.raise_any()
    for holder in holders.keys() - pictures.keys():
        problems.add(holders[holder].id, f"its image is that of index {holder}, and there is no such row")
    problems.raise_any()
    return [replace(item, pictures=pictures[references.get(item.id, positions[item.id])]) for item in items]


def _own_rows(layout: Layout, source: BenchmarkSource) -> Sequence[TableRow] | None:
    if suffix_of(source.data) not in TABLE_SUFFIXES:
        return None
    try:
        return layout.own_rows(table_files(source.data, source.split)[0])
    except OSError as error:
        raise VsxError(f"{source.data}: {error}") from error


def _text_cell(cells: Cells) -> str:
    return cells.text("image") if isinstance(cells.values.get("image"), str | int | float) else ""


def _cell(cells: Cells, column: str) -> list[Any]:
    if not (found := [image for image in listed(cells.values.get(column)) if image]):
        raise VsxError(f"`{column}` holds no image")
    return found
