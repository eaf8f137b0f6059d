"""MMMU: up to seven images and nine options for a question, and some open questions."""

import re

from vsx_ray.data.tables import TableRow, json_of, text_in
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, SHORT_INSTRUCTION, Item, lettered
from vsx_ray.evaluation.layout import Cells, Layout, listed
from vsx_ray.storage import Location

_BY_ID = re.compile(r'\s*\{\s*"(?:dev|validation|test)_\w+_\d+"\s*:')


def item(cells: Cells) -> Item:
    name, question, options = cells.required("id", "index"), cells.text("question"), _options(cells)
    subject = name.partition("_")[2].rpartition("_")[0] or cells.text("category") or "unspecified"
    kind = cells.text("question_type")
    if kind != "multiple-choice" and (kind or not options):
        cells.required("answer", "ground_truth")
        accepted = tuple(map(str, listed(cells.text("answer", "ground_truth"))))
        frame = (f"{question}\n\n{SHORT_INSTRUCTION}",)
        return Item(id=name, kind="open", answers=accepted, question=question, frame=frame, task=subject)
    # An answer file gives no options, and a question may have nine.
    options = options or ("",) * 9
    return Item(
        id=name,
        kind="choice",
        answers=(cells.letter(options, "answer", "ground_truth"),),
        question=question,
        options=options,
        frame=lettered(question, options, f"\n\n{LETTER_INSTRUCTION}"),
        task=subject,
    )


def image_columns(cells: Cells) -> list[str]:
    """Each image that the question or an option refers to, once, in numeric order."""
    if cells.has("image"):
        return ["image"]
    marked = re.findall(r"<image (\d)>", " ".join((cells.text("question"), *_options(cells))))
    return [f"image_{number}" for number in sorted(set(marked)) or "1"]


def last_match(reply: str, item: Item) -> str | None:
    """The authors' rule, but for its last step: where nothing matches, they pick an option at random."""
    text = f" {reply.strip(',.!?;:' + chr(39))} "
    searches = [
        {label: text.rfind(f"({label})") for label in item.choices},
        {label: text.rfind(f" {label} ") for label in item.choices},
    ]
    if len(text.split()) > 5:
        searches.append(
            {label: text.lower().rfind(own.lower()) for label, own in item.choices.items() if own}
        )
    matched = next((places for places in searches if max(places.values(), default=-1) >= 0), None)
    return max(matched, key=matched.__getitem__) if matched else None


def saved_rows(file: Location) -> list[TableRow] | None:
    """The authors' files of answers and of final replies: one JSON object, with the ids as its keys."""
    if not file.name.endswith(".json") or not _BY_ID.match(text := text_in(file)):
        return None
    return [
        TableRow(number, {"id": name} | (value if isinstance(value, dict) else {"prediction": value}), file)
        for number, (name, value) in enumerate(json_of(text, file).items(), 1)
    ]


def _options(cells: Cells) -> tuple[str, ...]:
    if by_letter := cells.values.get("index2ans"):
        return tuple(str(by_letter[letter]) for letter in sorted(by_letter))
    return tuple(map(str, listed(cells.values["options"]))) if cells.text("options") else cells.options()


LAYOUT = Layout(
    name="mmmu",
    aliases=["mmmu_dev_val", "mmmu_val"],
    columns=[
        {"id", "question", "options", "image_1"},
        {"index", "question", "a", "b", "image_path", "category", "l2_category"},
        {"id", "question_type", "response"},
    ],
    item=item,
    image_columns=image_columns,
    authors_reader=last_match,
    split="validation",
    saved_rows=saved_rows,
)
