"""What `vsx check` says about a set of questions, besides its problems."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rich.box import SIMPLE_HEAD
from rich.table import Table
from rich.text import Text

from vsx_ray.data.cells import meaning_of
from vsx_ray.data.questions import Findings
from vsx_ray.data.record import TASKS, Picture, Question
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.tasks import near_misses
from vsx_ray.errors import some


@dataclass
class Tally:
    questions: Counter[tuple[str, str]] = field(default_factory=Counter)
    pictures: dict[str, list[Picture]] = field(default_factory=lambda: defaultdict(list))

    def add(self, sensor: str, task: str, pictures: Iterable[Picture]) -> None:
        self.questions[sensor, task] += 1
        self.pictures[sensor] += pictures

    def distinct_pictures(self) -> list[Picture]:
        return list(dict.fromkeys(picture for pictures in self.pictures.values() for picture in pictures))

    def table(self) -> Table:
        sensors = sorted(self.pictures)
        found = {task for _, task in self.questions}
        table = Table("task", box=SIMPLE_HEAD, show_edge=False)
        for name in (*sensors, "all"):
            table.add_column(Text(name), justify="right")
        for task in [task for task in TASKS if task in found] + sorted(found - set(TASKS)):
            counts = [self.questions[sensor, task] for sensor in sensors]
            table.add_row(Text(task), *map(str, counts), str(sum(counts)))
        table.add_section()
        totals = [sum(self.questions[sensor, task] for task in found) for sensor in sensors]
        table.add_row("questions", *map(str, totals), str(sum(totals)))
        keys = [{picture.key for picture in self.pictures[sensor]} for sensor in sensors]
        table.add_row("images", *(str(len(each)) for each in keys), str(len(set().union(*keys))))
        return table


def remarks(findings: Findings, sensors: Sensors) -> Iterator[str]:
    """Things that are allowed, but are more often a slip than meant."""
    questions = findings.questions
    if findings.unused_columns:
        yield f"Columns not used: {some(sorted(findings.unused_columns))}."
    yield from filter(None, [*findings.notes, findings.idle_sensor])
    yield from near_misses(question.task for question in questions)
    for sensor in sorted({sensor for question in questions for sensor in question.sensors}):
        if sensor not in sensors:
            yield sensors.undeclared_note(sensor)
    most = max((len(question.negatives) for question in questions), default=0)
    if bare := [question.id for question in questions if not question.negatives]:
        yield f"No wrong answers, so trained only by sft, and scored as free text: {some(bare)}."
    if short := [question.id for question in questions if 0 < len(question.negatives) < most]:
        yield f"Fewer than the {most} wrong answers that others have: {some(short)}."
    if repeats := list(_repeats(questions)):
        yield f"The same image, question and options as an earlier row: {some(repeats)}."


def _repeats(questions: Sequence[Question]) -> Iterator[str]:
    first: dict[int, Question] = {}
    for question in questions:
        options = frozenset(map(meaning_of, (question.answer, *question.negatives)))
        earlier = first.setdefault(hash((question.parts(), options)), question)
        if earlier is not question:
            agrees = meaning_of(earlier.answer) == meaning_of(question.answer)
            yield f"{question.id} (as {earlier.id}{'' if agrees else ', with another right answer'})"
