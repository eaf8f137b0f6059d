"""One row of any benchmark, in the form that protocols and grading share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from string import ascii_uppercase as LETTERS
from typing import Literal

from vsx_ray.data.record import NO_TASK, Part, Picture, Turn, arranged
from vsx_ray.storage import identity

LETTER_INSTRUCTION = "Answer with the option's letter from the given choices directly."
SHORT_INSTRUCTION = "Answer the question using a single word or phrase."

_SPEAKS_OF_THOSE_ABOVE = re.compile(r"\b(?:all|none|both|neither|any)\b.*\bthe above\b", re.IGNORECASE)
_NAMES_OTHER_LETTERS = re.compile(r"\b[A-I]\)?,? (?:and|or|nor|&) \(?[A-I]\b")


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    id: str
    kind: Literal["choice", "yes_no", "open"]
    # A letter, "yes" or "no"; for an open question, every accepted answer.
    answers: tuple[str, ...]
    # The question with no options and no instruction.
    question: str = ""
    # In the order shown. An option whose text is not known is an empty string.
    options: tuple[str, ...] = ()
    # The prompt's text before, between and after the options; a single piece is the whole prompt.
    frame: tuple[str, ...] = ()
    sensor: str = "rgb"
    task: str = NO_TASK
    # Rows with the same unit are passes of one question, which is right only if all of them are.
    unit: str = ""
    # Questions with the same group are scored together, and kept or dropped together.
    group: str = ""
    pictures: tuple[Picture, ...] = ()
    # The turns before the question. None in a published layout, whose text holds no marks for pictures.
    history: tuple[Turn, ...] | None = None
    # For an open question: the name of the rule that scores it, and how far off a number may be.
    metric: str = "mmmu"
    tolerance: str = ""
    # The file's id for this row, where an earlier row has it too and `id` was made up to tell them apart.
    repeated_id: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "unit", self.unit or self.id)
        object.__setattr__(self, "group", self.group or self.unit)

    @property
    def answer(self) -> str:
        """The right label, or the accepted answers as `layout.listed` reads them."""
        return self.answers[0] if len(self.answers) == 1 else repr(list(self.answers))

    @property
    def choices(self) -> dict[str, str]:
        """Each possible answer's label and text."""
        return (
            {"yes": "Yes", "no": "No"}
            if self.kind == "yes_no"
            else dict(zip(LETTERS, self.options, strict=False))
        )

    @property
    def is_free_text(self) -> bool:
        """Whether it is a question file's row without negatives."""
        return self.kind == "open" and self.history is not None

    @property
    def shows_options(self) -> bool:
        return len(self.frame) > 1

    @property
    def prompt(self) -> str:
        shown = self.options if self.shows_options else ()
        return "".join(piece + option for piece, option in zip_longest(self.frame, shown, fillvalue=""))

    def parts(self, text: str, pictures: Sequence[Picture], text_first: bool = False) -> tuple[Part, ...]:
        """The whole prompt. `text` is `question` or `prompt`, and `pictures` are its own or stand-ins."""
        if self.history is None:
            return (text, *pictures) if text_first else (*pictures, text)
        return arranged((*self.history, text), pictures, text_first)


def lettered(before: str, options: Sequence[str], after: str) -> tuple[str, ...]:
    """The frame that lists options as `A. text`, one on each line."""
    marks = [f"\n{letter}. " for letter in LETTERS[: len(options)]]
    return (before + marks[0], *marks[1:], after)


def shuffled(options: Sequence[str], name: str, seed: int) -> tuple[str, ...]:
    """An order that depends on neither the row's place in its file nor which option is right."""
    return tuple(
        sorted(options, key=lambda text: (_speaks_of_those_above(text), identity([seed, name, text])))
    )


def rotations(item: Item) -> list[Item]:
    """The passes of circular evaluation. Each moves the options one place down.

    "None of the above" stays where it is, and a question with an option like "A and B" is asked once:
    moving them would change what they say.
    """
    if any(_NAMES_OTHER_LETTERS.search(option) for option in item.options):
        return [item]
    places = [place for place, option in enumerate(item.options) if not _speaks_of_those_above(option)]
    passes = [item]
    for turn in range(1, len(places)):
        source = dict(zip(places, places[-turn:] + places[:-turn], strict=True))
        order = [source.get(place, place) for place in range(len(item.options))]
        passes.append(
            replace(
                item,
                id=f"{item.id}#pass{turn + 1}",
                options=tuple(item.options[place] for place in order),
                answers=(LETTERS[order.index(LETTERS.index(item.answers[0]))],),
            )
        )
    return passes


def _speaks_of_those_above(option: str) -> bool:
    return bool(_SPEAKS_OF_THOSE_ABOVE.search(option))
