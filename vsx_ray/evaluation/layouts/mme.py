"""MME: two yes-or-no questions about each image, in 14 subtasks worth 200 points each."""

import re
from typing import TYPE_CHECKING

from vsx_ray.data.tables import TableRow, text_in
from vsx_ray.errors import VsxError, did_you_mean
from vsx_ray.evaluation.item import SHORT_INSTRUCTION, Item
from vsx_ray.evaluation.layout import Cells, Layout
from vsx_ray.storage import Location

if TYPE_CHECKING:
    from pandas import DataFrame

PARTS = {
    "perception": (
        "existence", "count", "position", "color", "posters", "celebrity", "scene",
        "landmark", "artwork", "OCR",
    ),
    "cognition": ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning"),
}  # fmt: skip
_SUBTASKS = {subtask.lower(): subtask for subtasks in PARTS.values() for subtask in subtasks}
_FIELDS = ("question_id", "question", "answer", "prediction")


def item(cells: Cells) -> Item:
    category, answer = cells.required("category"), cells.required("answer").lower()
    if category.lower() not in _SUBTASKS:
        raise VsxError(f"{category!r} is no MME subtask.{did_you_mean(category, _SUBTASKS.values())}")
    if answer not in ("yes", "no"):
        raise VsxError(f"the answer {answer!r} is not yes or no")
    subtask = _SUBTASKS[category.lower()]
    pair = f"{subtask}/{cells.required('question_id', 'image_path').removeprefix(f'{subtask}/')}"
    question = cells.text("question").removesuffix("Please answer yes or no.").strip()
    return Item(
        id=cells.text("index") or f"{pair}:{answer}",
        kind="yes_no",
        answers=(answer,),
        question=question,
        frame=(f"{question}\n{SHORT_INSTRUCTION}",),
        task=subtask,
        group=pair,
    )


def headline(graded: DataFrame) -> dict[str, float]:
    """Accuracy plus the share of images with both questions right, summed over subtasks."""
    pairs = graded.groupby(["task", "group" if "group" in graded else "image"])["correct"]
    right = pairs.mean() + pairs.all()
    points = {str(task): 100 * float(value) for task, value in right.groupby("task").mean().items()}
    parts = {
        part + ("" if points.keys() >= set(subtasks) else "_partial"): sum(
            points.get(one, 0) for one in subtasks
        )
        for part, subtasks in PARTS.items()
        if not points.keys().isdisjoint(subtasks)
    }
    return {"score": sum(points.values()), **parts, **points}


def first_four_characters(reply: str, item: Item) -> str | None:
    opening = reply.strip().lower()[:4]
    return next((word for word in ("yes", "no") if word in opening), None)


def saved_rows(file: Location) -> list[TableRow] | None:
    """The authors' format: a `<subtask>.txt` for each subtask, with no header."""
    stem, _, suffix = file.name.lower().rpartition(".")
    if suffix != "txt" or stem not in _SUBTASKS:
        return None
    found = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text_in(file)), 1):
        fields = line.split("\t", len(_FIELDS) - 1)
        if len(fields) == len(_FIELDS):
            found.append(TableRow(number, dict(zip(_FIELDS, fields, strict=True), category=stem), file))
        elif line.strip():
            raise VsxError(
                f"{file}, line {number}: expected image, question, answer and reply, between tabs."
            )
    return found


LAYOUT = Layout(
    name="mme",
    columns=[{"question", "answer", "category", pair} for pair in ("question_id", "image_path")],
    item=item,
    headline=headline,
    authors_reader=first_four_characters,
    split="test",
    repeats_ids=True,
    group_size=2,
    saved_rows=saved_rows,
)
