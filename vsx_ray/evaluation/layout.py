"""What has to be said about a published benchmark to load and score it."""

import ast
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase as LETTERS
from typing import TYPE_CHECKING, Any

from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.cells import well_formed
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.names import snake_case
from vsx_ray.data.tables import TableRow
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.averages import averages
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.reading import read
from vsx_ray.storage import Location

if TYPE_CHECKING:
    from pandas import DataFrame

Reader = Callable[[str, Item], str | None]


# Spreadsheets and pandas may write 7 as 7.0 in these columns.
_NUMBERING = {"id", "index", "g_index", "question_id", "question_type_id", "image"}

column_name = lru_cache(maxsize=4096)(snake_case)


def listed(cell: Any) -> list[Any]:
    """A cell that holds a list, a list of strings written as in Python, or one value such as "[0, 1]"."""
    if isinstance(cell, str) and re.match(r"\[\s*['\"\]]", cell):
        with suppress(ValueError, SyntaxError):
            cell = ast.literal_eval(cell)
    found = cell if isinstance(cell, list | tuple) else [cell]
    return [well_formed(one) if isinstance(one, str) else one for one in found]


class Cells:
    """One row. Column names are in lower case with underscores: `L2-category` is `l2_category`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = {column_name(name): value for name, value in values.items()}
        if len(self.values) < len(values):
            alike = [name for name in values if list(map(column_name, values)).count(column_name(name)) > 1]
            raise VsxError(f"The columns {' and '.join(map(repr, alike))} mean the same. Remove one.")

    def raw(self, *names: str) -> str:
        """The first of these cells that is not empty, as text and untrimmed."""
        for name in names:
            value = self.values.get(name)
            if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
                value = None if math.isnan(value) else int(value)
            if value is not None and (text := well_formed(str(value))).strip():
                return re.sub(r"^\s*(\d+)\.0\s*$", r"\1", text) if name in _NUMBERING else text
        return ""

    def text(self, *names: str) -> str:
        """As `raw`, but trimmed. The published files write an empty cell as `nan`."""
        return next((text for name in names if (text := self.raw(name).strip()) not in ("", "nan")), "")

    def required(self, *names: str) -> str:
        if not (text := self.text(*names)):
            raise VsxError(
                f"`{names[0]}` is empty" if self.has(*names) else f"there is no `{names[0]}` column"
            )
        return text

    def has(self, *names: str) -> bool:
        return any(name in self.values for name in names)

    def options(self, names: Iterable[str] = LETTERS[:9].lower()) -> tuple[str, ...]:
        """The option columns, up to the last that is filled."""
        found = [self.text(name) for name in names]
        while found and not found[-1]:
            found.pop()
        return tuple(found)

    def letter(self, options: Sequence[str], *names: str) -> str:
        """The right option's letter."""
        letter = self.required(*names).upper()
        if letter not in list(LETTERS[: len(options)]):
            raise VsxError(f"the answer {letter!r} is not the letter of one of its {len(options)} options")
        return letter


def accuracy(graded: "DataFrame") -> dict[str, float]:
    """The percentage of questions that are right in all their passes."""
    return {"score": 100 * float(graded.groupby("unit")["correct"].all().mean())}


def sensor_accuracy(graded: "DataFrame") -> dict[str, float]:
    """`accuracy`, and the paper's two averages. One that lacks a task is named `..._partial`."""
    by_task = {str(task): accuracy(rows)["score"] for task, rows in graded.groupby("task")}
    return accuracy(graded) | {
        group + ("_partial" if missing else ""): value
        for group, (value, missing) in averages(by_task).items()
    }


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    # A file has this layout if it has all the columns of one of these sets. The largest set wins.
    columns: Sequence[set[str]]
    # The row as an item without pictures, or None to leave the row out. Raises VsxError for a bad row.
    item: Callable[[Cells], Item | None]
    # For a layout whose items depend on more than their row: reads the whole file, with its pictures.
    load: Callable[[BenchmarkSource, ImageStore], list[Item]] | None = None
    # The one spelling of a task's name in saved predictions.
    task_name: Callable[[str], str] = str
    # The figures to report, from `grading.grade`'s table. The main one is under "score".
    headline: Callable[["DataFrame"], dict[str, float]] = accuracy
    # The columns that hold a row's pictures, in the order shown.
    image_columns: Callable[[Cells], Sequence[str]] = lambda cells: ["image"]
    # The rule for `eval.reading: authors`.
    authors_reader: Reader = read
    # The split whose figures are published.
    split: str | None = None
    aliases: Sequence[str] = ()
    # Whether the published file gives one id to several questions.
    repeats_ids: bool = False
    # How many questions each `Item.group` must have, if that is fixed.
    group_size: int | None = None
    # The rows of a prediction or answer file in the authors' own format; None for any other file.
    saved_rows: Callable[[Location], Iterable[TableRow] | None] = lambda file: None
    # The rows of a question file that is no plain table; None for any other file.
    own_rows: Callable[[Location], Sequence[TableRow] | None] = lambda file: None
    # Where image paths start, from the file's folder.
    image_folder: str = ""
    # What a reader of the scores should know about these items.
    notes: Callable[[Sequence[Item]], list[str]] = lambda items: []
