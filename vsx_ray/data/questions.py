"""Reading a file of questions or conversations, and listing everything that is wrong with it."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from vsx_ray.config.sources import DataSource
from vsx_ray.config.tolerance import tolerance_text
from vsx_ray.data import conversations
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
from vsx_ray.data.columns import COLUMNS, Columns, match_columns
from vsx_ray.data.conversations import (
    Conversation,
    Exchange,
    Said,
    conversation_columns,
    is_text_only,
    read_conversation,
)
from vsx_ray.data.dataset_info import DatasetInfo, dataset_info
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.limits import MAX_IMAGES, MAX_NEGATIVES
from vsx_ray.data.names import fold
from vsx_ray.data.record import NO_TASK, Picture, Question, joined_sensor
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.tables import TableRow, rows
from vsx_ray.data.tasks import task_name
from vsx_ray.errors import Problems, VsxError
from vsx_ray.storage import Location

# The names by which a spreadsheet's header is told from a title above it.
COLUMN_NAMES = (
    *(name for names in COLUMNS.values() for name in names),
    *(name for field in ("messages", "chosen", "rejected") for name in conversations.COLUMNS[field]),
    *("prompt", "completion", "instruction", "output"),
)
_PROBLEMS_IN_AN_ERROR = 100


@dataclass
class Findings:
    """Every row that is not empty gives questions, has at least one problem, or is counted in `notes`."""

    problems: Problems
    questions: list[Question] = field(default_factory=list)
    # For each question, the cells of its row that were not used.
    extras: list[dict[str, Any]] = field(default_factory=list)
    unused_columns: set[str] = field(default_factory=set)
    sound_rows: int = 0
    has_conversations: bool = False
    # What was left out, and what may be the cause of the problems.
    notes: list[str] = field(default_factory=list)
    # Says so if the source's sensor is not that of any row.
    idle_sensor: str = ""

    def raise_any(self) -> None:
        if self.idle_sensor:
            raise VsxError(f"{self.idle_sensor} Remove one of the two.")
        try:
            self.problems.raise_any()
        except VsxError as error:
            raise VsxError("\n".join([str(error), *self.notes])) from None


def read_questions(
    source: str | DataSource, image_store: ImageStore, split: str | None = None
) -> list[Question]:
    """The file's questions in order. Raises VsxError if any row has a problem."""
    findings = inspect_questions(source, image_store, split)
    findings.raise_any()
    return findings.questions


def inspect_questions(
    source: str | DataSource, image_store: ImageStore, split: str | None = None
) -> Findings:
    """Raises VsxError only if the file as a whole is unreadable or empty."""
    where = DataSource(data=source, split=split) if isinstance(source, str) else source
    findings = Findings(Problems(f"{where.data} has problems:", limit=_PROBLEMS_IN_AN_ERROR))
    reader = _RowReader(where, image_store.sensors, findings)
    drafts: deque[_Draft] = deque()

    def images() -> Iterator[tuple[Location | bytes, str]]:
        for row in rows(where.data, split=where.split, expect=COLUMN_NAMES, problems=findings.problems):
            draft, shown = reader.read(row)
            if shown:
                drafts.append(draft)
                yield from zip(shown, draft.sensors, strict=True)

    results, was_read = iter(image_store.pictures(images())), Counter[bool]()
    for first in results:
        draft = drafts.popleft()
        found = [first, *(next(results) for _ in draft.sensors[1:])]
        pictures = [one for one in found if isinstance(one, Picture)]
        was_read.update(isinstance(one, Picture) for one in found)
        for error in (one for one in found if isinstance(one, VsxError)):
            findings.problems.add(draft.file, error, draft.number)
        if draft.fields and len(pictures) == len(found):
            findings.sound_rows += 1
            for count, fields in draft.fields:
                sensor, further = joined_sensor(draft.sensors[:count]), tuple(pictures[1:count])
                findings.questions.append(
                    Question(picture=pictures[0], further_pictures=further, sensor=sensor, **fields)
                )
                findings.extras.append(draft.extras)
    reader.finish()
    if was_read[False] and not was_read[True] and not where.image_root:
        findings.notes.append(
            "No image could be read. If their paths start from another folder, name it: "
            "`{data: FILE, image_root: FOLDER}` in a sweep file, or --image-root for vsx check."
        )
    if not findings.questions and not findings.problems:
        raise VsxError(" ".join([f"{where.data} has no questions.", *findings.notes]))
    return findings


class _Draft(NamedTuple):
    """A row that waits for its pictures."""

    file: Location
    number: int
    sensors: list[str]
    # How many of the pictures each question shows, and its other fields. Empty if the row has a problem.
    fields: list[tuple[int, dict[str, Any]]]
    extras: dict[str, Any]


class _RowReader:
    def __init__(self, source: DataSource, sensors: Sensors, findings: Findings) -> None:
        self._source, self._sensors, self._findings = source, sensors, findings
        self._columns, self._info = cache(match_columns), cache(dataset_info)
        self._first_use_of_id: dict[str, tuple[Location, int]] = {}
        self._uses_of_id: Counter[str] = Counter()
        self._first_spelling: dict[tuple[str, str], str] = {}
        self._infos: dict[Location, DatasetInfo] = {}
        self._count = self._text_only = self._before_image = 0
        # The sensors that rows name themselves, while the source's has served for none.
        self._own_sensors: set[str] | None = set()

    def read(self, row: TableRow) -> tuple[_Draft, list[Location | bytes]]:
        """Notes each of the row's problems, not only the first."""
        self._count += 1
        problems = self._findings.problems
        problems_before = len(problems)
        nothing: tuple[_Draft, list[Location | bytes]] = _Draft(row.file, row.number, [], [], {}), []

        def attempt[T](read: Callable[[], T]) -> T | None:
            with problems.at(row.file, row.number):
                return read()
            return None

        if (columns := attempt(lambda: self._columns(tuple(row.values)))) is None:
            return nothing
        cells = {name: row.values[column] for name, column in columns.of_field.items()}
        is_plain = not any(is_empty(cells.get(name)) for name in ("question", "answer"))
        info = None if is_plain and "sensor" in cells else self._info(row.file)
        spoken = conversation_columns(row.values, info) if info or not is_plain else {}
        if spoken:
            self._findings.has_conversations = True
            self._infos |= {info.file: info} if info else {}
            talk = attempt(lambda: self._conversation({key: row.values[spoken[key]] for key in spoken}, info))
        else:
            attempt(columns.check_whole)
            talk = None if len(problems) > problems_before else _plain_conversation(cells, attempt)
        if talk and not talk.images:
            problems.add(row.file, "image is missing", row.number)
        if not (talk and talk.images):
            return nothing

        exchanges = attempt(lambda: list(talk.exchanges()))
        sensors = attempt(lambda: self._sensors_of(cells.get("sensor"), len(talk.images)))
        images = attempt(lambda: self._images(talk.images, row.file, info))
        name = attempt(lambda: self._id(cells.get("id"), row, may_repeat=bool(spoken)))
        task = attempt(lambda: self._task(cells.get("task")))
        numbered = [row.values[column] for column in columns.numbered_negatives]
        negatives = attempt(lambda: _negatives(cells.get("negatives"), [*numbered, *talk.rejected])) or []
        fields = []
        for number, exchange in enumerate(exchanges or (), 1):
            is_last = number == len(exchanges or ())
            own = attempt(lambda: _fields(exchange, negatives if is_last else [], cells.get("tolerance")))  # noqa: B023
            for cause in _clashes(own["answer"], own["negatives"]) if own and exchange.answer else ():
                problems.add(row.file, cause, row.number)
            turn = "" if is_last and number == 1 else f"#turn{number}"
            if exchange.images:
                fields.append((exchange.images, {"id": f"{name}{turn}", "task": task, **(own or {})}))
            else:
                self._before_image += 1
        if exchanges and not fields:
            problems.add(row.file, "all its answers come before its first image", row.number)
        draft = _Draft(
            row.file,
            row.number,
            # Without a sensor the images are still checked, by the default rule.
            sensors or ["rgb"] * len(talk.images),
            fields if len(problems) == problems_before else [],
            self._extras(row, columns, spoken),
        )
        return draft, images or []

    def finish(self) -> None:
        source, notes = self._source, self._findings.notes
        if self._text_only:
            notes.append(f"{source}: rows that have no image and are left out: {self._text_only:,}.")
        if self._before_image:
            notes.append(
                f"{source}: answers that come before their conversation's first image, and so serve only as "
                f"history: {self._before_image:,}."
            )
        for file, info in self._infos.items():
            if info.entry.num_samples:
                notes.append(
                    f"{source}: all rows are read, though {file} sets num_samples. Use train.n or limit."
                )
        if source.sensor and self._own_sensors:
            given = [source.sensor] if isinstance(source.sensor, str) else source.sensor
            if not self._own_sensors & set(map(self._sensor, given)):
                self._findings.idle_sensor = (
                    f"{source} is given the sensor {'+'.join(given)}, but every row names its own "
                    f"({', '.join(sorted(self._own_sensors))})."
                )

    def _conversation(self, cells: dict[str, Any], info: DatasetInfo | None) -> Conversation | None:
        if not is_text_only(cells):
            return read_conversation(cells, info)
        if self._source.text_only == "refuse":
            raise VsxError("it has no image. To leave such rows out, give the source `text_only: skip`")
        self._text_only += 1
        return None

    def _extras(self, row: TableRow, columns: Columns, spoken: dict[str, str]) -> dict[str, Any]:
        used = {*columns.of_field.values(), *columns.numbered_negatives, *spoken.values()}
        if spoken:
            known = {fold(name) for names in conversations.COLUMNS.values() for name in names}
            used |= {name for name, value in row.values.items() if fold(name) in known and is_blank(value)}
            used -= {spoken.get("label")}
        elif "images" in columns.of_field and not is_blank(row.values.get(columns.of_field.get("image", ""))):
            used -= set() if is_blank(row.values[name := columns.of_field["images"]]) else {name}
        extras = {name: value for name, value in row.values.items() if name not in used}
        self._findings.unused_columns.update(extras)
        # Not a further image, of which a large file's would fill the memory.
        return {name: value for name, value in extras.items() if not _holds_bytes(value)}

    def _images(self, cells: list[Any], file: Location, info: DatasetInfo | None) -> list[Location | bytes]:
        if len(cells) > MAX_IMAGES:
            raise VsxError(f"it has {len(cells):,} images; the limit is {MAX_IMAGES}")
        root = self._source.image_root
        if root or not info:
            return [image_source(cell, Location.of(root) if root else file.parent) for cell in cells]
        return [_as_llama_factory_finds(cell, info.file.parent) for cell in cells]

    def _sensors_of(self, cell: Any, images: int) -> list[str]:
        given = self._source.sensor if is_blank(cell) else cell
        if given is None:
            raise VsxError(
                "sensor is missing. Add that column, or give it for the whole file: "
                "`{data: FILE, sensor: thermal}` in a sweep file, or --sensor for vsx check"
            )
        names = list(map(self._sensor, sensors_of(given, images)))
        if is_blank(cell):
            self._own_sensors = None
        elif self._own_sensors is not None:
            self._own_sensors.update(names)
        return names

    def _sensor(self, spelling: str) -> str:
        """An undeclared sensor keeps its first spelling, so that `near IR` and `NearIR` are one."""
        name = self._sensors.canonical(spelling)
        return self._first_spelling.setdefault(("sensor", fold(name)), name)

    def _task(self, cell: Any) -> str:
        name = NO_TASK if is_empty(cell) else task_name(text_of(cell, "task"))
        return self._first_spelling.setdefault(("task", fold(name)), name)

    def _id(self, cell: Any, row: TableRow, may_repeat: bool) -> str:
        """Files of conversations often give several rows their image's id."""
        name = written = f"question-{self._count}" if is_empty(cell) else text_of(cell, "id")
        while may_repeat and name in self._first_use_of_id:
            self._uses_of_id[written] += 1
            name = f"{written}#{self._uses_of_id[written] + 1}"
        file, number = self._first_use_of_id.setdefault(name, (row.file, row.number))
        if (file, number) != (row.file, row.number):
            elsewhere = "" if file == row.file else f" of {file.name}"
            raise VsxError(f"duplicate id {name!r}, already used in row {number}{elsewhere}")
        return name


def _plain_conversation(
    cells: dict[str, Any], attempt: Callable[[Callable[[], Any]], Any]
) -> Conversation | None:
    """A question file's row. A text that has a problem is left empty, so that the rest is checked too."""
    has_one = not is_blank(cells.get("image"))
    images = attempt(lambda: images_of(cells.get("image" if has_one else "images"), one=has_one))
    question = attempt(lambda: text_of(cells["question"], "question", marks=True))
    answer = attempt(lambda: text_of(cells["answer"], "answer"))
    turns = [Said("user", question or ""), Said("assistant", answer or "", is_answer=True)]
    return None if images is None else Conversation(turns, images)


def _fields(exchange: Exchange, negatives: list[str], tolerance: Any) -> dict[str, Any]:
    answer, *negatives = whole_numbers_alike([exchange.answer, *negatives])
    try:
        allowed = "" if negatives or is_empty(tolerance) else tolerance_text(tolerance)
    except ValueError as error:
        raise VsxError(str(error)) from None
    texts = {"history": exchange.history, "question": exchange.question, "answer": answer}
    return texts | {"negatives": tuple(negatives), "tolerance": allowed}


def _as_llama_factory_finds(cell: Any, folder: Location) -> Location | bytes:
    """From the folder of dataset_info.json, or else from the working folder."""
    found = image_source(cell, folder)
    if isinstance(found, Location) and found.is_local and not found.exists():
        here = image_source(cell, Location.of("."))
        return here if isinstance(here, Location) and here.exists() else found
    return found


def _holds_bytes(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_bytes, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bytes)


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
