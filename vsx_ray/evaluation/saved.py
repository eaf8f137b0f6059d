"""Finding the rows of saved predictions, in a file or a folder, and joining answers to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vsx_ray.data.cells import well_formed
from vsx_ray.data.sources import TABLE_SUFFIXES, suffix_of
from vsx_ray.data.tables import TableRow, rows
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.layout import Cells, Layout
from vsx_ray.evaluation.layouts import LAYOUTS, known_columns, recognise
from vsx_ray.storage import Location

REPLY_COLUMNS = ("prediction", "reply", "response")
ID_COLUMNS = ("index", "id", "question_id")
_ANSWER_COLUMNS = ("answer", "gt_answer", "ground_truth")


@dataclass(frozen=True)
class Saved:
    source: str
    # Column names are as `Cells` has them, and pictures are left out.
    rows: list[TableRow]
    # The layout whose authors' own file format this is.
    format_of: Layout | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> set[str]:
        return {name for row in self.rows for name in row.values}

    @property
    def is_graded(self) -> bool:
        """Whether these are this project's predictions, which carry their verdicts."""
        return {"id", "sensor", "task", "correct"} <= self.columns

    @property
    def has_replies(self) -> bool:
        return bool(self.columns & set(REPLY_COLUMNS)) or self.is_graded

    @cached_property
    def questions(self) -> set[tuple[str, ...]]:
        """What tells each row's question from the others. A row without an id is no question."""
        return {
            (name, *map(cells.text, ("cell", "benchmark", "sensor_type", "category")))
            for cells in (Cells(row.values) for row in self.rows)
            if (name := cells.text(*ID_COLUMNS))
        }

    def layout(self) -> Layout | None:
        return self.format_of or recognise(self.columns, self.source)


def read_replies(sources: Sequence[str], answers: str | None) -> Saved:
    """Files, and then subfolders, that answer different questions are one set of results.

    Otherwise each becomes a cell.
    """
    groups = [list(map(_read_file, files)) for files in _file_groups(sources)]
    groups = [[part for part in parts if not _is_answer_file(part, answers)] for parts in groups]
    summaries = _summaries([part for parts in groups for part in parts], sources, answers)
    groups = [[_with_replies(part) for part in parts if part.source not in summaries] for parts in groups]
    sets = _joined_if_distinct([one for parts in groups for one in _joined_if_distinct(parts)])
    if not sets:
        raise VsxError(f"{some(sources)} has answers but no replies.")
    left_out = some([Location.of(source).name for source in summaries], 3)
    notes = (f"Left out, as summaries that cannot be scored by themselves: {left_out}.",) if summaries else ()
    if len(sets) > 1:
        names = [Location.of(part.source).name for part in sets]
        for name, part in zip(names, sets, strict=True):
            for row in part.rows:
                cell = name if len(set(names)) == len(names) else part.source
                row.values["cell"] = f"{cell} {row.values.get('cell') or ''}".strip()
    return replace(sets[0] if len(sets) == 1 else _joined(some(sources), sets), notes=notes)


def read_answers(source: str, split: str | None) -> Saved:
    return _joined(source, [_read_file(file, split) for files in _file_groups([source]) for file in files])


def with_answers(replies: Saved, answers: Saved) -> list[TableRow]:
    """Each reply's row, filled in from the row of `answers` that has its id."""
    shared = [name for name in ID_COLUMNS if name in replies.columns & answers.columns][:1] or ID_COLUMNS
    by_id: dict[str, Cells] = {}
    for cells in (Cells(row.values) for row in answers.rows):
        name = cells.text(*shared)
        if _what_grades(by_id.setdefault(name, cells)) != _what_grades(cells):
            raise VsxError(
                f"{answers.source} has different answers, sensors or tasks for the id {name!r}, "
                "so replies cannot be matched."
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


def _what_grades(cells: Cells) -> tuple[str, ...]:
    return cells.text(*_ANSWER_COLUMNS), cells.text("sensor_type"), cells.text("question_type")


def has_answer(row: TableRow) -> bool:
    return bool(Cells(row.values).text(*_ANSWER_COLUMNS))


def _file_groups(sources: Sequence[str]) -> list[list[str]]:
    """The files named or directly in a named folder, and then those of each subfolder."""
    files, below = [], []
    for source in sources:
        children = [] if _is_table(source) or source.startswith("hf://") else _children(Location.of(source))
        # A sweep's folder also holds tables that are not predictions.
        children = [child for child in children if child.name == "predictions.parquet"] or children
        files += [str(child) for child in children if _is_table(child.name)] if children else [source]
        for folder in (child for child in children if not _is_table(child.name) and _children(child)):
            below += _file_groups([str(folder)])
    return ([files] if files else []) + below


def _is_table(name: str) -> bool:
    return suffix_of(name) in (*TABLE_SUFFIXES, "txt")


def _is_answer_file(part: Saved, answers: str | None) -> bool:
    """The file of answers may lie in the same folder as the replies."""
    return bool(answers and not part.has_replies and Location.of(answers) == Location.of(part.source))


def _summaries(parts: Sequence[Saved], named: Sequence[str], answers: str | None) -> list[str]:
    """The files found in a folder that lack replies or answers, and have no question that the others lack."""
    whole = {
        part.source: part
        for part in parts
        if part.has_replies and (answers or part.is_graded or any(map(has_answer, part.rows)))
    }
    others = [part for part in parts if whole and part.source not in (*whole, *named)]
    covered = {question for part in whole.values() for question in part.questions} if others else set()
    return [part.source for part in others if part.questions <= covered]


def _with_replies(part: Saved) -> Saved:
    if not part.has_replies:
        raise VsxError(
            f"{part.source} has no replies: no column is named {', '.join(REPLY_COLUMNS)}. "
            "If it holds the answers, pass it with --answers."
        )
    return part


def _joined_if_distinct(parts: list[Saved]) -> list[Saved]:
    if len(parts) < 2:
        return parts
    questions = [question for part in parts for question in part.questions]
    if len(set(questions)) < len(questions):
        return parts
    return [_joined(str(Location.of(parts[0].source).parent), parts)]


def _joined(source: str, parts: Sequence[Saved]) -> Saved:
    if not (found := [row for part in parts for row in part.rows]):
        raise VsxError(f"{source} has no rows.")
    return Saved(source, found, parts[0].format_of)


def _children(place: Location) -> list[Location]:
    try:
        return place.children()
    except NotADirectoryError:
        return []


def _read_file(source: str, split: str | None = None) -> Saved:
    on_hub = source.startswith("hf://")
    file = Location.of(source)
    own_formats = LAYOUTS.values() if not on_hub and _is_table(source) and file.exists() else ()
    table, format_of = next(
        ((found, layout) for layout in own_formats if (found := layout.saved_rows(file)) is not None),
        (None, None),
    )
    if table is None:
        expected = {*known_columns(), *REPLY_COLUMNS, "correct"}
        table = rows(source, split=split if on_hub else None, expect=expected)
    return _joined(source, [Saved(source, list(map(_without_pictures, table)), format_of)])


def _without_pictures(row: TableRow) -> TableRow:
    values = Cells(row.values).values
    for name, value in values.items():
        if name.rstrip("_1234567") == "image" and not (isinstance(value, str) and len(value) <= 256):
            values[name] = None
        elif isinstance(value, str):
            values[name] = well_formed(value)
    return row._replace(values=values)
