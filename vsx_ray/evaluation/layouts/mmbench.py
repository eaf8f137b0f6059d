"""MMBench, whose files already hold the rotated passes of circular evaluation."""

from typing import TYPE_CHECKING

from vsx_ray.errors import VsxError
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, Item, lettered
from vsx_ray.evaluation.layout import Cells, Layout, accuracy

if TYPE_CHECKING:
    from pandas import DataFrame

# Pass k of question i has the index i + k * PASS.
PASS = 1_000_000


def item(cells: Cells) -> Item:
    index, options = cells.required("index"), cells.options()
    if not index.isdecimal():
        raise VsxError(f"the index {index!r} is not a whole number")
    question = " ".join(filter(None, (cells.text("hint"), cells.text("question"))))
    return Item(
        id=index,
        kind="choice",
        answers=(cells.letter(options, "answer"),),
        question=question,
        options=options,
        frame=lettered(f"{question} There are several options:", options, f"\n\n{LETTER_INSTRUCTION}"),
        task=cells.text("l2_category", "category") or "unspecified",
        unit=cells.text("g_index") or str(int(index) % PASS),
    )


def headline(graded: DataFrame) -> dict[str, float]:
    return accuracy(graded) | {"all_passes": 100 * float(graded["correct"].mean())}


LAYOUT = Layout(
    name="mmbench",
    aliases=["mmbench_dev_en", "mmbench_dev_en_v11"],
    columns=[
        {"index", "question", "a", "b", "split"},
        {"index", "question", "a", "b", "hint", "category"},
        {"index", "question", "a", "b", "hint", "category", "l2_category", "split"},
    ],
    item=item,
    headline=headline,
    split="dev",
)
