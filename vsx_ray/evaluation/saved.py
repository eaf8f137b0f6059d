"""Finding the rows of saved predictions, in a file or a folder, and joining answers to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from vsx_ray.data.tables import Row, rows
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.layout import Cells, Layout, column_name
from vsx_ray.evaluation.layouts import LAYOUTS, known_columns, recognise
from vsx_ray.storage import Location

REPLY_COLUMNS = ("prediction", "reply", "response")
ID_COLUMNS = ("index", "id", "question_id")
_ANSWER_COLUMNS = ("answer", "gt_answer", "ground_truth")
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet", ".txt")


@dataclass(frozen=True)
class Saved:
    source: str
    # Column names are as `Cells` has them, and pictures are left out.
    rows: list[Row]
    # The layout whose authors' own file format this is.
    format_of: Layout | None = None

    @property
    def columns(self) -> set[str]:
        return {name for row in self.rows for name in row.values}

    def layout(self) -> Layout | None:
        return self.format_of or recognise(self.columns, self.source)


def read_saved(sources: Sequence[str], split: str | None = None) -> Saved:
    """Several files, or a folder's, are parts of one set of results."""
    parts = [_read_file(file, split) for source in sources for file in _files(source)]
    seen: dict[tuple[str, ...], str] = {}
    for part in parts if len(parts) > 1 else ():
        for cells in (Cells(row.values) for row in part.rows):
            key = (
                cells.text(*ID_COLUMNS),
                *map(cells.text, ("cell", "benchmark", "sensor_type", "category")),
            )
            if seen.setdefault(key, part.source) != part.source:
                raise VsxError(
                    f"{seen[key]} and {part.source} both hold question {key[0]}. Score one at a time."
                )
    saved = Saved(some(sources), [row for part in parts for row in part.rows], parts[0].format_of)
    if not saved.rows:
        raise VsxError(f"{saved.source} has no rows.")
    return saved


def with_answers(replies: Saved, answers: Saved) -> list[Row]:
    """Each reply's row, filled in from the row of `answers` that has its id."""
    shared = [name for name in ID_COLUMNS if name in replies.columns & answers.columns][:1] or ID_COLUMNS
    by_id: dict[str, Cells] = {}
    for cells in (Cells(row.values) for row in answers.rows):
        name = cells.text(*shared)
        if by_id.setdefault(name, cells).text(*_ANSWER_COLUMNS) != cells.text(*_ANSWER_COLUMNS):
            raise VsxError(
                f"{answers.source} has different answers for the id {name!r}, so replies cannot be matched."
            )
    joined = []
    for row in replies.rows:
        known = by_id.get(Cells(row.values).text(*shared))
        own = {name: value for name, value in row.values.items() if name not in _ANSWER_COLUMNS}
        given = (
            {name: value for name, value in known.values.items() if name not in REPLY_COLUMNS}
            if known
            else {}
        )
        joined.append(row._replace(values=own | given))
    return joined


def has_answer(row: Row) -> bool:
    return bool(Cells(row.values).text(*_ANSWER_COLUMNS))


def _files(source: str) -> list[str]:
    """The file itself, a sweep's predictions, or the tables in a folder or in its only subfolder."""
    place = Location.of(source)
    if source.startswith("hf://") or place.name.lower().endswith(_SUFFIXES) or not place.exists():
        return [source]
    children = _children(place)
    if place / "predictions.parquet" in children:
        return [str(place / "predictions.parquet")]
    tables = [child for child in children if child.name.lower().endswith(_SUFFIXES)]
    folders = [child for child in children if child not in tables and _children(child)]
    if folders and len(folders + tables) > 1:
        names = some([child.name for child in folders + tables])
        raise VsxError(f"{source} holds more than one set of results. Name one of {names}.")
    return _files(str(folders[0])) if folders else [str(table) for table in tables] or [source]


def _children(place: Location) -> list[Location]:
    try:
        return place.children()
    except NotADirectoryError:
        return []


def _read_file(source: str, split: str | None) -> Saved:
    if not source.startswith("hf://") and (file := Location.of(source)).exists():
        for layout in LAYOUTS.values():
            if (found := layout.saved_rows(file)) is not None:
                return Saved(source, list(map(_without_pictures, found)), layout)
    expected = {*known_columns(), *REPLY_COLUMNS, "correct"}
    table = rows(source, split=split if source.startswith("hf://") else None, expect=expected)
    return Saved(source, list(map(_without_pictures, table)))


def _without_pictures(row: Row) -> Row:
    values = {column_name(name): value for name, value in row.values.items()}
    for name, value in values.items():
        if name.rstrip("_1234567") == "image" and not (isinstance(value, str) and len(value) <= 256):
            values[name] = None
    return row._replace(values=values)
