"""The image questions of SEED-Bench. Video questions are left out."""

import re

from vsx_ray.data.tables import TableRow, json_of, text_in
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, Item, lettered
from vsx_ray.evaluation.layout import Cells, Layout
from vsx_ray.storage import Location

# By `question_type_id`. Later ones are about video.
DIMENSIONS = {
    "1": "Scene Understanding",
    "2": "Instance Identity",
    "3": "Instance Attributes",
    "4": "Instance Location",
    "5": "Instances Counting",
    "6": "Spatial Relation",
    "7": "Instance Interaction",
    "8": "Visual Reasoning",
    "9": "Text Understanding",
}
_CHOICES = ("choice_a", "choice_b", "choice_c", "choice_d")
_FIRST_OF_SEVERAL = re.compile(r'\s*\{[^{}]*"gt_answer"[^{}]*\}\s*,')


def item(cells: Cells) -> Item | None:
    name, question = cells.required("question_id", "index"), cells.text("question")
    if cells.text("data_type").lower() not in ("", "image") or name.startswith("v"):
        return None
    # By column, not by content: an option here may be the text "nan".
    options = tuple(cells.raw(choice, choice[-1]).strip() for choice in _CHOICES)
    return Item(
        id=name,
        kind="choice",
        answers=(cells.letter(options, "answer", "gt_answer"),),
        question=question,
        options=options,
        frame=lettered(question, options, f"\n{LETTER_INSTRUCTION}"),
        task=cells.text("category") or DIMENSIONS.get(cells.text("question_type_id"), "unspecified"),
    )


def first_character(reply: str, item: Item) -> str | None:
    letter = reply.strip()[:1].upper()
    return letter if letter in item.choices else None


def saved_rows(file: Location) -> list[TableRow] | None:
    """The authors' results: the inside of a JSON list, without its brackets."""
    if not file.name.endswith(".json") or not _FIRST_OF_SEVERAL.match(text := text_in(file)):
        return None
    found = json_of(f"[{text.rstrip().rstrip(',')}]", file)
    return [TableRow(number, values, file) for number, values in enumerate(found, 1)]


LAYOUT = Layout(
    name="seed",
    aliases=["seed-image", "seed-bench", "seedbench", "seedbench_img"],
    columns=[
        {"question_id", "question", *_CHOICES},
        {"index", "question", "a", "b", "category"},
        {"question_id", "gt_answer"},
    ],
    item=item,
    authors_reader=first_character,
    split="test",
    repeats_ids=True,
    saved_rows=saved_rows,
)
