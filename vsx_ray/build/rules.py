"""Every question that an image's labels settle. `balance` chooses among them and adds the wrong answers."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from vsx_ray.build.evidence import Amount, Evidence
from vsx_ray.build.labels.annotation import Box
from vsx_ray.build.nouns import plural, singular

NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight")
PAIRED_CLASSES = 4
ABSENT_CLASSES_PER_IMAGE = 3
DESCRIBED_CLASSES = 3
# A centre must be this far from a dividing line: a share of the image, and a share of the box.
CLEARANCE, BOX_CLEARANCE = 0.03, 0.2


class Option(NamedTuple):
    text: str
    # What the answer asserts. Empty where a question's answers exclude each other by themselves.
    claims: tuple[Amount, ...] = ()


class Stem(NamedTuple):
    task: str
    question: str
    # Every possible answer, where there is a fixed list.
    options: tuple[Option, ...] = ()


class PositionGrid(NamedTuple):
    question: str
    rows: tuple[tuple[str, ...], ...]
    when_absent: str | None = None


GRIDS = (
    PositionGrid(
        "Which quarter of the image holds the {}?",
        (("top left", "top right"), ("bottom left", "bottom right")),
    ),
    PositionGrid(
        "Which third of the image holds the {}, if there is one?",
        (("left", "middle", "right"),),
        "There is none.",
    ),
    PositionGrid(
        "On a three by three grid, where is the {}?",
        (
            ("top left", "top centre", "top right"),
            ("middle left", "centre", "middle right"),
            ("bottom left", "bottom centre", "bottom right"),
        ),
    ),
)


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _cell(start: float, end: float, cells: int) -> int | None:
    """Which of `cells` equal strips holds the span, or None if it sits on a line between two."""
    centre = (start + end) / 2
    clearance = max(CLEARANCE, BOX_CLEARANCE * (end - start))
    lines = [line / cells for line in range(1, cells)]
    return (
        None
        if any(abs(centre - line) < clearance for line in lines)
        else sum(centre > line for line in lines)
    )


def _place(box: Box, grid: PositionGrid) -> str | None:
    row, column = _cell(box.top, box.bottom, len(grid.rows)), _cell(box.left, box.right, len(grid.rows[0]))
    return None if row is None or column is None else grid.rows[row][column]


def _in_words(known: Amount) -> tuple[str, Amount]:
    """A phrase that is true of `known`, and what it claims."""
    name, least, _ = known
    if known.exact and least < 4:
        return f"{NUMBERS[least]} {singular(name) if least == 1 else plural(name)}", known
    if least >= 4:
        return f"four or more {plural(name)}", Amount(name, 4)
    return f"at least one {singular(name)}", Amount(name, 1)


COUNTS = (*(Option(_sentence(number)) for number in NUMBERS), Option(f"More than {NUMBERS[-1]}."))
PLACES = {
    grid: {name: Option(f"The {name}.") for row in grid.rows for name in row}
    | ({"absent": Option(grid.when_absent)} if grid.when_absent else {})
    for grid in GRIDS
}
PLACE_OPTIONS = {grid: tuple(places.values()) for grid, places in PLACES.items()}


class Rules:
    def __init__(self, evidence: Sequence[Evidence], rng: random.Random) -> None:
        self.rng = rng
        # Drawing from this list picks absent classes as often as they are present elsewhere.
        self.sightings = [name for each in evidence for name in each.amounts]
        common = [name for name, _ in Counter(self.sightings).most_common(PAIRED_CLASSES)]
        self.pairs = {pair: self._pair_stem(*pair) for pair in combinations(sorted(common), 2)}

    def settled(self, evidence: Evidence) -> Iterator[tuple[Stem, Option]]:
        """Questions with their right answers."""
        if evidence.scene:
            yield Stem("description", "Which best describes the image?"), Option(_sentence(evidence.scene))
            return
        others = self.rng.choices(self.sightings, k=ABSENT_CLASSES_PER_IMAGE) if self.sightings else []
        for name in dict.fromkeys([*evidence.amounts, *others]):
            yield from self._existence(evidence.amount(name))
            yield from self._counting(evidence.amount(name))
            if evidence.is_placed:
                yield from self._position(evidence.amount(name), evidence.boxes)
        for pair, stem in self.pairs.items():
            first, second = map(evidence.amount, pair)
            if all(known.least > 0 or known.most == 0 for known in (first, second)):
                yield stem, stem.options[(first.least > 0) + 2 * (second.least > 0)]
        yield from self._description(evidence)

    @staticmethod
    def _pair_stem(first: str, second: str) -> Stem:
        these, those = plural(first), plural(second)
        answers = (
            f"neither {these} nor {those}",
            f"{these} but no {those}",
            f"{those} but no {these}",
            f"both {these} and {those}",
        )
        options = tuple(Option(_sentence(answer)) for answer in answers)
        return Stem("existence", f"Are there any {these} or {those} in the image?", options)

    @staticmethod
    def _existence(known: Amount) -> Iterator[tuple[Stem, Option]]:
        yes, no = Option("Yes."), Option("No.")
        if known.least > 0 or known.most == 0:
            question = f"Are there any {plural(known.name)} in the image?"
            yield Stem("existence", question, (yes, no)), yes if known.least else no
        if known.least > 0:
            kind = Option(_sentence(known.name), (Amount(known.name, 1),))
            yield Stem("existence", "Which kind of object is in the image?"), kind

    @staticmethod
    def _counting(known: Amount) -> Iterator[tuple[Stem, Option]]:
        if known.exact:
            question = f"How many {plural(known.name)} are in the image?"
            yield Stem("counting", question, COUNTS), COUNTS[min(known.least, len(NUMBERS))]

    @staticmethod
    def _position(known: Amount, boxes: Sequence[Box]) -> Iterator[tuple[Stem, Option]]:
        if not known.exact or known.least > 1:
            return
        box = next((box for box in boxes if box.name == known.name), None)
        for grid in GRIDS:
            if right := PLACES[grid].get((_place(box, grid) or "") if box else "absent"):
                yield Stem("position", grid.question.format(singular(known.name)), PLACE_OPTIONS[grid]), right

    @staticmethod
    def _description(evidence: Evidence) -> Iterator[tuple[Stem, Option]]:
        area: dict[str, float] = {}
        for box in evidence.boxes:
            if evidence.amount(box.name).least:
                area[box.name] = area.get(box.name, 0) + box.area
        if largest := sorted(area, key=lambda name: -area[name])[:DESCRIBED_CLASSES]:
            phrases, claims = zip(
                *(_in_words(evidence.amount(name)) for name in sorted(largest)), strict=True
            )
            listed = " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
            yield (
                Stem("description", "Which best describes what the image shows?"),
                Option(_sentence(listed), claims),
            )
