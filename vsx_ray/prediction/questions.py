"""The questions to ask: typed ones, a file of them, or a benchmark."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from string import ascii_uppercase as LETTERS
from typing import Any

from vsx_ray import progress
from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.cells import (
    image_source,
    images_of,
    is_blank,
    is_empty,
    items_of,
    meaning_of,
    sensors_of,
    text_of,
    whole_numbers_alike,
)
from vsx_ray.data.columns import COLUMNS
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.names import fold
from vsx_ray.data.tables import TableRow, rows
from vsx_ray.errors import Problems, VsxError, some
from vsx_ray.evaluation.benchmark import layout_of, load_benchmark
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, Item, lettered
from vsx_ray.evaluation.layouts import known_columns
from vsx_ray.prediction.images import InputImage
from vsx_ray.prediction.setup import Setup
from vsx_ray.storage import Location, digest

# The layout whose reader `reading: authors` uses for questions that come from no published benchmark.
OWN_LAYOUT = "questions"
# In the output, for an image that is inside the file of questions.
_EMBEDDED = "embedded"
_FIELDS = {
    **{name: COLUMNS[name] for name in ("id", "question", "image", "images", "sensor")},
    "options": ("options", "choices"),
}
_FIELD_OF = {fold(column): name for name, columns in _FIELDS.items() for column in columns}
_EXPECTED = {*known_columns(), *_FIELD_OF}
_ONE_OPTION = re.compile(r"(?:option|choice)(\d{1,2}|[a-z])|([a-z])")
_ONE_IMAGE = re.compile(r"image(\d{1,2})")


@dataclass(frozen=True, slots=True)
class Query:
    """A question about some images. Without any, it is to be asked of every image that the user names."""

    # Without its pictures, and with an empty id unless it comes from a file.
    item: Item
    images: tuple[InputImage, ...] = ()


def typed_item(question: Any, options: Sequence[Any]) -> Item:
    """Options are shown in the order given, in the prompt that a question file gets in a sweep."""
    text = text_of(question, "the question", marks=True)
    if not options:
        return Item(id="", kind="open", answers=("",), question=text, frame=(text,), history=())
    shown = tuple(text_of(option, "an option") for option in options)
    if not 2 <= len(shown) <= len(LETTERS):
        raise VsxError(f"a question has 2 to {len(LETTERS)} options or none, not {len(shown)}")
    meanings = list(map(meaning_of, shown))
    if twice := [one for one, meaning in zip(shown, meanings, strict=True) if meanings.count(meaning) > 1]:
        raise VsxError(f"the options {some(list(map(repr, twice)))} say the same")
    frame = lettered(text, shown, f"\n{LETTER_INSTRUCTION}")
    return Item(id="", kind="choice", answers=("",), question=text, options=shown, frame=frame, history=())


def is_benchmark(file: str) -> bool:
    """Whether a sweep would read the file, and not `read_queries`: it has answers, or a published layout."""
    with closing(rows(file, expect=_EXPECTED, problems=Problems(""))) as sound:
        first = next(sound, None)
    if first is None:
        return False
    columns = set(map(fold, first.values))
    has_options = any(_FIELD_OF.get(one) == "options" or _ONE_OPTION.fullmatch(one) for one in columns)
    if columns.isdisjoint(map(fold, COLUMNS["answer"])) and "question" in columns:
        return False
    return not has_options or layout_of(BenchmarkSource(data=file)).name != OWN_LAYOUT


def benchmark_queries(
    file: str, setup: Setup, sensors: Sequence[str], scratch: Location
) -> tuple[str, list[Query]]:
    """Its layout, and its questions as a sweep puts them. Embedded images are written to `scratch`."""
    for name in (name for spelling in sensors for name in spelling.split("+")):
        setup.display(name)
    seed = setup.for_choices(shuffles=True).benchmarks[""].seed
    source = BenchmarkSource(data=file, seed=seed, sensor="+".join(sensors) or None)
    benchmark = load_benchmark(file, source, ImageStore(scratch, setup.sensors))
    for sensor in {name for item in benchmark.items for name in item.sensor.split("+")}:
        replace(setup, takes_any_sensor=True).display(sensor)  # refuses one whose rule is in doubt
    queries = []
    for item in benchmark.items:
        names = [_EMBEDDED if one.file.parent.parent == scratch else one.file.uri for one in item.pictures]
        images = (
            InputImage(name, one.file, one.display) for name, one in zip(names, item.pictures, strict=True)
        )
        queries.append(Query(replace(item, pictures=()), tuple(images)))
    return benchmark.layout, queries


def read_queries(file: str, setup: Setup, sensors: Sequence[str], scratch: Location) -> list[Query]:
    """`sensors` are for the rows that have their own images and name no sensor. `scratch` is as above."""
    problems = Problems(f"{file} has problems:")
    queries: dict[str, Query] = {}
    unused: set[str] = set()
    for row in rows(file, expect=_EXPECTED, problems=problems):
        with problems.at(row.file, row.number):
            query = _query(row, _cells(row, unused), setup, sensors, scratch)
            name = query.item.id or f"question-{len(queries) + 1}"
            if name in queries:
                raise VsxError(f"the id {name!r} is used twice")
            queries[name] = replace(query, item=replace(query.item, id=name))
    problems.raise_any()
    if not queries:
        raise VsxError(f"{file} has no questions")
    if unused:
        progress.say(f"Not used from {file}: the columns {some(sorted(unused))}.")
    return list(queries.values())


def _cells(row: TableRow, unused: set[str]) -> dict[str, Any]:
    """The row by field. Numbered columns of options or images become one list."""
    cells: dict[str, Any] = {}
    numbered: dict[str, list[tuple[str, Any]]] = {"options": [], "image": []}
    for column, value in row.values.items():
        name = fold(column)
        if is_blank(value):
            continue
        if field := _FIELD_OF.get(name):
            if field in cells:
                raise VsxError(f"two columns give its {field}")
            cells[field] = value
        elif found := _ONE_OPTION.fullmatch(name):
            numbered["options"].append(((found[1] or found[2]).zfill(2), value))
        elif found := _ONE_IMAGE.fullmatch(name):
            numbered["image"].append((found[1].zfill(2), value))
        else:
            unused.add(column)
    if numbered["options"] and "options" in cells:
        raise VsxError("it has both a list of options and a column for each")
    if "image" in cells and "images" in cells:
        raise VsxError("two columns give its images")
    ordered = {
        field: [value for _, value in sorted(own, key=lambda one: one[0])] for field, own in numbered.items()
    }
    cells["options"] = [*items_of(cells.get("options"), "options"), *ordered["options"]]
    cells["images"] = [
        *images_of(cells.get("image"), one=True),
        *images_of(cells.get("images")),
        *ordered["image"],
    ]
    return cells


def _query(
    row: TableRow, cells: dict[str, Any], setup: Setup, sensors: Sequence[str], scratch: Location
) -> Query:
    options = [text_of(option, "an option") for option in cells["options"] if not is_empty(option)]
    item = typed_item(cells.get("question"), whole_numbers_alike(options))
    item = replace(item, id=text_of(cells["id"], "id") if "id" in cells else "")
    count = len(cells["images"])
    if not count:
        if "sensor" in cells:
            raise VsxError("it has a sensor but no image; give the images' sensor with --sensor")
        return Query(item)
    displays = setup.displays(sensors_of(cells["sensor"], count) if "sensor" in cells else sensors, count)
    images = []
    for cell, display in zip(cells["images"], displays, strict=True):
        source = image_source(cell, row.file.parent)
        if isinstance(source, bytes):
            (scratch / digest(source)).write(source)
            images.append(InputImage(_EMBEDDED, scratch / digest(source), display))
        else:
            images.append(InputImage(cell.strip() if isinstance(cell, str) else source.uri, source, display))
    return Query(item, tuple(images))
