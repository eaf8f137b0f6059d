"""This project's question record, asked as multiple choice. `data.questions` reads the file."""

import re
from string import ascii_uppercase as LETTERS

from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import read_questions
from vsx_ray.data.record import Question
from vsx_ray.data.tasks import canonical_task
from vsx_ray.errors import Problems, VsxError
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, Item, lettered, shuffled
from vsx_ray.evaluation.layout import Cells, Layout, sensor_accuracy
from vsx_ray.evaluation.layouts.vs_tdx import first_character


def load(source: BenchmarkSource, image_store: ImageStore) -> list[Item]:
    problems, items = Problems(f"{source.data} cannot be used:"), []
    for question in read_questions(source.data, image_store, source.split):
        with problems.at(question.id):
            items.append(from_question(question, source.seed))
    problems.raise_any()
    return items


def from_question(question: Question, seed: int) -> Item:
    if not 1 <= len(question.negatives) < len(LETTERS):
        raise VsxError(
            f"it has {len(question.negatives)} negatives, and evaluation needs 1 to {len(LETTERS) - 1}"
        )
    # A row without an id is numbered by its place in the file, on which the order must not depend.
    numbered = re.fullmatch(r"question-\d+", question.id)
    name = f"{question.picture.file.name} {question.question}" if numbered else question.id
    options = shuffled((question.answer, *question.negatives), name, seed)
    return Item(
        id=question.id,
        kind="choice",
        answers=(LETTERS[options.index(question.answer)],),
        question=question.question,
        options=options,
        frame=lettered(question.question, options, f"\n{LETTER_INSTRUCTION}"),
        sensor=question.sensor,
        task=question.task,
        pictures=question.pictures,
        history=question.history,
    )


def _needs_whole_file(cells: Cells) -> Item:
    raise VsxError("replies to a question file are scored against that file: name it with --answers")


LAYOUT = Layout(
    name="questions",
    columns=[
        {"image", "question", "answer", "sensor", wrong} for wrong in ("negatives", "incorrect_answers")
    ],
    item=_needs_whole_file,
    load=load,
    task_name=canonical_task,
    headline=sensor_accuracy,
    authors_reader=first_character,
)
