"""This project's question record, asked as multiple choice or as free text. `data.questions` reads the file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase as LETTERS

from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import inspect_questions
from vsx_ray.data.record import TASKS, Question
from vsx_ray.data.tasks import near_misses, task_name
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, Item, lettered, shuffled
from vsx_ray.evaluation.layout import Cells, Layout, sensor_accuracy
from vsx_ray.evaluation.layouts.vs_tdx import first_character

# Words in a right answer beyond which an exact match is a matter of luck.
_LONG_ANSWER = 6


def load(source: BenchmarkSource, image_store: ImageStore) -> list[Item]:
    return load_with_notes(source, image_store)[0]


def load_with_notes(source: BenchmarkSource, image_store: ImageStore) -> tuple[list[Item], list[str]]:
    """The items, and what the reader says of the rows that it left out."""
    findings = inspect_questions(source, image_store)
    findings.raise_any()
    return [from_question(question, source.seed) for question in findings.questions], findings.notes


def from_question(question: Question, seed: int) -> Item:
    """Multiple choice, or free text if it has no negatives. That is asked in its own words, as it is trained."""
    if len(question.negatives) >= len(LETTERS):
        raise VsxError(f"it has {len(question.negatives)} negatives; the limit is {len(LETTERS) - 1}")
    item = Item(
        id=question.label,
        kind="open",
        answers=(question.answer,),
        question=question.question,
        frame=(question.question,),
        sensor=question.sensor,
        task=question.task,
        pictures=question.pictures,
        history=question.history,
        metric="exact",
        tolerance=question.tolerance,
    )
    if not question.negatives:
        return item
    # A row without an id is numbered by its place in the file, on which the order must not depend.
    numbered = re.fullmatch(r"question-\d+(#turn\d+)?", question.id)
    name = f"{question.picture.file.name} {question.question}" if numbered else question.id
    options = shuffled((question.answer, *question.negatives), name, seed)
    return replace(
        item,
        kind="choice",
        answers=(LETTERS[options.index(question.answer)],),
        options=options,
        frame=lettered(question.question, options, f"\n{LETTER_INSTRUCTION}"),
    )


def notes(items: Sequence[Item]) -> list[str]:
    """What the scores take in and leave out, where that is not what their names suggest."""
    found = list(near_misses(item.task for item in items))
    others = [item.task for item in items if item.task not in TASKS]
    if 0 < len(others) < len(items):
        found.append(
            f"{len(others):,} of {len(items):,} questions have tasks other than the paper's "
            f"({some(sorted(set(others)), 5)}). They count in the overall score, and in neither of its averages."
        )
    if free := [item for item in items if item.is_free_text]:
        note = (
            f"{len(free):,} of {len(items):,} questions have no negatives, so their replies are generated and "
            "scored as free text, by eval.metric."
        )
        if averaged := sum(item.task in TASKS for item in free):
            note += f" {averaged:,} of them count in the paper's averages, though the paper gives options."
        if long := sum(len(item.answers[0].split()) > _LONG_ANSWER for item in free):
            note += f" {long:,} have answers of over {_LONG_ANSWER} words, which an exact match seldom meets."
        found.append(note)
    return found


def _needs_whole_file(cells: Cells) -> Item:
    raise VsxError("replies to a question file are scored against that file: name it with --answers")


LAYOUT = Layout(
    name="questions",
    columns=[
        {"image", "question", "answer", "sensor", wrong} for wrong in ("negatives", "incorrect_answers")
    ],
    item=_needs_whole_file,
    load=load,
    notes=notes,
    task_name=task_name,
    headline=sensor_accuracy,
    authors_reader=first_character,
)
