"""VS-TDX, MS-PR and SPARK, which share seven columns and keep their options inside the prompt."""

import re
from itertools import pairwise
from string import ascii_uppercase as LETTERS

from vsx_ray.data.tasks import canonical_task
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Cells, Layout, sensor_accuracy

_MARKS = (r"{}\.", r"{}\)", r"{}:", r"\({}\)", r"\[{}\]")
_INSTRUCTION = re.compile(
    r"\s+(?:Please|Answer|Respond|Reply|Select|Choose)\b[^.?!\n]*"
    r"\b(?i:letter|options?|choices?|yes|single word)\b[^?]*$"
)
_OPTIONS_HEADING = re.compile(r"\s*(?:options|choices):\s*$", re.IGNORECASE)


def item(cells: Cells) -> Item:
    query, answer = cells.raw("question_query"), cells.required("answer")
    if not query and not cells.has("prediction"):
        raise VsxError("`question_query` is empty")
    closed = answer.lower() in ("yes", "no")
    frame, options = ((query,), ()) if closed else split_options(query)
    if not closed and not options:
        options = ("",) * 4
    if not closed and answer.upper() not in list(LETTERS[: len(options)]):
        raise VsxError(
            f"the answer {answer!r} is not yes, no or the letter of one of its {len(options)} options"
        )
    return Item(
        id=cells.required("id", "question_id"),
        kind="yes_no" if closed else "choice",
        answers=(answer.lower() if closed else answer.upper(),),
        question=_bare_question(frame, cells.text("question")),
        options=options,
        frame=frame,
        sensor=cells.required("sensor_type"),
        task=canonical_task(cells.required("question_type")),
    )


def split_options(query: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A prompt as its frame and options, which join to the same text. No options if that is in doubt."""
    # Marks at the start of a line come first, and so win unless those within lines are more.
    searches = [
        list(re.finditer(lead + mark.format("([A-H])") + r"[ \t]*", query, re.MULTILINE))
        for lead in (r"^[ \t]*", r"(?<!\S)")
        for mark in _MARKS
    ]
    in_order = [found for found in searches if "".join(one[1] for one in found) == LETTERS[: len(found)]]
    marks = max(in_order, key=len, default=[])
    return _cut(query, marks) if len(marks) > 1 else ((query,), ())


def first_character(reply: str, item: Item) -> str | None:
    """The authors' rule, by which "Based on" is B and "None" is no."""
    if reply[:1].upper() in list("ABCD"):
        return reply[0].upper()
    if word := re.match("no|yes", reply, re.IGNORECASE):
        return word[0].lower()
    return capital[0] if (capital := re.search(r"\b[A-D]\b", reply)) else None


def _cut(query: str, marks: list[re.Match[str]]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    options = [query[mark.end() : after.start()].rstrip() for mark, after in pairwise(marks)]
    options.append(_INSTRUCTION.sub("", query[marks[-1].end() :].partition("\n")[0]).rstrip())
    # On a shared line, a further sentence may be an instruction or a part of the last option.
    if "\n" not in query[marks[-2].end() : marks[-1].end()] and re.search(r"[.?!] +[A-Z]", options[-1]):
        return (query,), ()
    if not all(options) or any("\n" in option for option in options):
        return (query,), ()
    ends = [0, *(mark.end() + len(option) for mark, option in zip(marks, options, strict=True))]
    starts = [*(mark.end() for mark in marks), len(query)]
    return tuple(query[end:start] for end, start in zip(ends, starts, strict=True)), tuple(options)


def _bare_question(frame: tuple[str, ...], question: str) -> str:
    """The `question` cell, unless it is empty or lists the options too."""
    if question and not split_options(question)[1]:
        return _INSTRUCTION.sub("", question)
    before_options = re.sub(r"\S+[ \t]*$", "", frame[0]) if len(frame) > 1 else frame[0]
    return _INSTRUCTION.sub("", _OPTIONS_HEADING.sub("", before_options)).strip()


LAYOUT = Layout(
    name="vs-tdx",
    aliases=["ms-pr", "spark"],
    columns=[{"question_query", "answer", "question_type", "sensor_type"}],
    item=item,
    headline=sensor_accuracy,
    authors_reader=first_character,
    repeats_ids=True,
)
