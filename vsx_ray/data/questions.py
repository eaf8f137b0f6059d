"""Reading a question file, and listing everything that is wrong with it."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from vsx_ray.data.cells import image_source, is_empty, items_of, meaning_of, text_of, whole_numbers_alike
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.limits import MAX_NEGATIVES
from vsx_ray.data.names import fold
from vsx_ray.data.record import Question
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.tables import TableRow, rows
from vsx_ray.data.tasks import canonical_task
from vsx_ray.errors import Problems, VsxError
from vsx_ray.storage import Location

T = TypeVar("T")

# Each field's column names. Where a file has several, the earliest here is used.
COLUMNS = {
    "id": ("id", "question_id"),
    "image": ("image", "image_path", "image_file", "file_name"),
    "sensor": ("sensor", "sensor_type"),
    "task": ("task", "question_category", "question_type"),
    "question": ("question",),
    "answer": ("answer", "correct_answer"),
    "negatives": ("negatives", "incorrect_answers", "wrong_answers", "distractors"),
}
COLUMN_NAMES = tuple(name for names in COLUMNS.values() for name in names)
_NUMBERED_NEGATIVE = re.compile(r"(?:negative|incorrect|wrong|distractor)(?:answer)?s?(\d{0,3})")
_OPTION_COLUMNS = {"options", "choices", "a", "optiona", "choicea", "questionquery"}
_PROBLEMS_IN_AN_ERROR = 100


@dataclass
class Findings:
    """Every row that is not empty is either a question or has at least one problem."""

    problems: Problems
    questions: list[Question] = field(default_factory=list)
    unused_columns: set[str] = field(default_factory=set)


def read_questions(source: str, image_store: ImageStore, split: str | None = None) -> list[Question]:
    """The file's questions in order. Raises VsxError if any row has a problem."""
    findings = inspect_questions(source, image_store, split)
    findings.problems.raise_any()
    return findings.questions


def inspect_questions(source: str, image_store: ImageStore, split: str | None = None) -> Findings:
    """Raises VsxError only if the file as a whole is unreadable or empty."""
    findings = Findings(Problems(f"{source} has problems:", limit=_PROBLEMS_IN_AN_ERROR))
    reader = _RowReader(image_store.sensors, findings)
    drafts: deque[_Draft] = deque()

    def images() -> Iterator[tuple[Location | bytes, str]]:
        for row in rows(source, split=split, expect=COLUMN_NAMES, problems=findings.problems):
            draft, image = reader.read(row)
            if image is not None:
                drafts.append(draft)
                yield image, draft.sensor

    for picture in image_store.pictures(images()):
        draft = drafts.popleft()
        if isinstance(picture, VsxError):
            findings.problems.add(draft.file, picture, draft.number)
        elif draft.fields:
            findings.questions.append(Question(picture=picture, sensor=draft.sensor, **draft.fields))
    if not findings.questions and not findings.problems:
        raise VsxError(f"{source} has no questions")
    return findings


class _Draft(NamedTuple):
    """A row that waits for its picture. `fields` is None if it has a problem already."""

    file: Location
    number: int
    sensor: str
    fields: dict[str, Any] | None


class _Columns(NamedTuple):
    of_field: dict[str, str]
    numbered_negatives: list[str]


class _RowReader:
    def __init__(self, sensors: Sensors, findings: Findings) -> None:
        self._sensors = sensors
        self._findings = findings
        self._columns: dict[tuple[str, ...], _Columns] = {}
        self._first_use_of_id: dict[str, tuple[Location, int]] = {}
        self._sensor_names: dict[str, str] = {}
        self._count = 0

    def read(self, row: TableRow) -> tuple[_Draft, Location | bytes | None]:
        """Notes each of the row's problems, not only the first."""
        self._count += 1
        problems = self._findings.problems
        problems_before = len(problems)

        def attempt(read: Callable[[], T]) -> T | None:
            with problems.at(row.file, row.number):
                return read()
            return None

        columns = attempt(lambda: self._columns_of(tuple(row.values)))
        if columns is None:
            return _Draft(row.file, row.number, "", None), None
        cells = {name: row.values[column] for name, column in columns.of_field.items()}

        def text(name: str) -> str:
            return text_of(cells.get(name), name)

        sensor = attempt(lambda: self._sensor(text("sensor")))
        image = attempt(lambda: image_source(cells.get("image"), row.file))
        fields: dict[str, Any] = {
            "id": attempt(lambda: self._id(cells.get("id"), row)),
            "task": attempt(lambda: canonical_task(text("task"))),
            "question": attempt(lambda: text("question")),
        }
        answer = attempt(lambda: text("answer"))
        numbered = [row.values[column] for column in columns.numbered_negatives]
        negatives = attempt(lambda: _negatives(cells.get("negatives"), numbered))
        if answer is not None and negatives is not None:
            answer, *negatives = whole_numbers_alike([answer, *negatives])
            for cause in _clashes(answer, negatives):
                problems.add(row.file, cause, row.number)
            fields |= {"answer": answer, "negatives": tuple(negatives)}
        is_sound = len(problems) == problems_before
        # Without a sensor the image is still checked, by the default rule.
        return _Draft(row.file, row.number, sensor or "rgb", fields if is_sound else None), image

    def _columns_of(self, names: tuple[str, ...]) -> _Columns:
        if names not in self._columns:
            columns = _match_columns(names)
            self._findings.unused_columns |= set(names) - {
                *columns.of_field.values(),
                *columns.numbered_negatives,
            }
            self._columns[names] = columns
        return self._columns[names]

    def _sensor(self, spelling: str) -> str:
        """An undeclared sensor keeps its first spelling, so that `near IR` and `NearIR` are one."""
        name = self._sensors.canonical(spelling)
        return self._sensor_names.setdefault(fold(name), name)

    def _id(self, cell: Any, row: TableRow) -> str:
        name = f"question-{self._count}" if is_empty(cell) else text_of(cell, "id")
        file, number = self._first_use_of_id.setdefault(name, (row.file, row.number))
        if (file, number) != (row.file, row.number):
            elsewhere = "" if file == row.file else f" of {file.name}"
            raise VsxError(f"duplicate id {name!r}, already used in row {number}{elsewhere}")
        return name


def _match_columns(names: tuple[str, ...]) -> _Columns:
    spellings = defaultdict(list)
    for name in names:
        spellings[fold(name)].append(name)

    def only(folded: str) -> str:
        if len(spellings[folded]) > 1:
            raise VsxError(f"the columns {' and '.join(map(repr, spellings[folded]))} mean the same")
        return spellings[folded][0]

    of_field = {}
    for name, choices in COLUMNS.items():
        if present := [fold(choice) for choice in choices if fold(choice) in spellings]:
            of_field[name] = only(present[0])
    if absent := [name for name in COLUMNS if name not in (*of_field, "id", "negatives")]:
        found = ", ".join(name[:40] for name in names[:20])
        raise VsxError(f"there is no {', '.join(absent)} among the columns ({found})")
    lists = {fold(choice) for choice in COLUMNS["negatives"]}
    numbered = sorted(
        (int(match[1] or 0), only(folded))
        for folded in spellings
        if folded not in lists and (match := _NUMBERED_NEGATIVE.fullmatch(folded))
    )
    if not numbered and "negatives" not in of_field and (shown := _OPTION_COLUMNS & spellings.keys()):
        raise VsxError(
            f"its options are in {only(min(shown))!r}, so its answers may be mere letters; "
            "a question file gives `answer` and `negatives` as text"
        )
    return _Columns(of_field, [name for _, name in numbered])


def _negatives(listed: Any, numbered: list[Any]) -> list[str]:
    items = [item for item in (*items_of(listed, "negatives"), *numbered) if not is_empty(item)]
    if len(items) > MAX_NEGATIVES:
        raise VsxError(f"it has {len(items)} wrong answers; the limit is {MAX_NEGATIVES}")
    return [text_of(item, "a wrong answer") for item in items]


def _clashes(answer: str, negatives: list[str]) -> Iterator[str]:
    right = meaning_of(answer)
    seen = set()
    for negative in negatives:
        meaning = meaning_of(negative)
        if meaning == right:
            yield f"the wrong answer {negative!r} equals the right one"
        elif meaning in seen:
            yield f"the wrong answer {negative!r} is given twice"
        seen.add(meaning)
