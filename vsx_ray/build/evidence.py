"""What the labels of an image settle, and what they leave open."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from inflection import pluralize

from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.placement import Placement
from vsx_ray.data.cells import text_of
from vsx_ray.data.names import fold
from vsx_ray.errors import VsxError, did_you_mean, some

# By convention these mark a region that may hold anything, not a kind of object.
UNCLEAR = {"dontcare", "ignore", "ignored", "ignoreregion", "ignoredregion", "ignoredregions"}


class Amount(NamedTuple):
    """Between `least` and `most` objects of one class."""

    name: str
    least: int
    most: float = math.inf

    @property
    def exact(self) -> bool:
        return self.least == self.most


@dataclass(frozen=True, slots=True)
class Evidence:
    # In fractions of the image, under the names that questions use.
    boxes: tuple[Box, ...]
    amounts: Mapping[str, Amount]
    # The classes of which no box means no object.
    searched: frozenset[str]
    scene: str | None = None
    # Whether it is certain where in the picture the boxes lie.
    is_placed: bool = True

    def amount(self, name: str) -> Amount:
        return self.amounts.get(name) or Amount(name, 0, 0 if name in self.searched else math.inf)

    def refutes(self, claim: Amount) -> bool:
        known = self.amount(claim.name)
        return known.most < claim.least or known.least > claim.most


def _spoken(label: str) -> str:
    """`OtherVehicle` and `living_room` as words. Abbreviations and codes such as `UAV` keep their case."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", unicodedata.normalize("NFC", label)).split()
    return " ".join(
        word.lower() if word.istitle() and word.isalpha() and word[1:] else word for word in words
    )


class Vocabulary:
    """The words for a set's classes, after the user's changes."""

    def __init__(
        self,
        annotations: Sequence[Annotation],
        rename: Mapping[str, str],
        ignore: Collection[str],
        partial: Collection[str],
    ) -> None:
        labels = {box.name for each in annotations for box in each.boxes}
        labels |= {each.scene for each in annotations if each.scene}
        if not labels:
            raise VsxError("The label files hold no objects.")
        self._rename = {fold(old): new for old, new in rename.items()}
        known = [
            *labels,
            *rename.values(),
            *(name for each in annotations[:1] for name in each.searched or ()),
        ]
        for name in [*rename, *ignore, *(set(partial) - {"all"})]:
            if fold(name) not in map(fold, known):
                advice = (
                    did_you_mean(name, known, quote=True) or f" The classes are {some(sorted(labels), 20)}."
                )
                raise VsxError(f"No label has the class '{name}'.{advice}")
        # One word per class, so that `Car` and `CAR` are never counted apart.
        self._words: dict[str, str] = {}
        self.names = {label: self._word(label) for label in sorted(labels)}
        self.ignored = {self._word(name) for name in ignore}
        self.unclear = {name for name in self.names.values() if fold(name) in UNCLEAR} - self.ignored
        self.classes = frozenset(self.names.values()) - self.ignored - self.unclear
        self.partial = self.classes if "all" in partial else {self._word(name) for name in partial}
        if numbers := sorted(name for name in self.classes if not any(map(str.isalpha, name))):
            raise VsxError(
                f"These classes have no names: {some(numbers)}. Say what each is, as in "
                f"--rename {numbers[0]}=scissors, or leave it out with --ignore {numbers[0]}."
            )
        plurals: dict[str, str] = {}
        for name in sorted(self.classes):
            if (twin := plurals.setdefault(pluralize(name.lower()), name)) != name:
                raise VsxError(
                    f"The classes '{twin}' and '{name}' read alike in a question. Use --rename to merge "
                    "them or to give one another name."
                )
        self._searched: dict[frozenset[str] | None, frozenset[str]] = {None: self.classes}

    def _word(self, label: str) -> str:
        word = text_of(self._rename.get(fold(label)) or _spoken(label), f"The name of the class {label!r}")
        return self._words.setdefault(re.sub(r"[\s_-]", "", word.lower()), word)

    def evidence(self, annotation: Annotation, placement: Placement) -> Evidence:
        if annotation.scene:
            scene = self.names[annotation.scene]
            return Evidence((), {}, frozenset(), scene if scene in self.classes else None)
        boxes = [replace(box, name=self.names[box.name]) for box in placement.boxes]
        has_unclear_region = any(box.name in self.unclear for box in boxes)
        # The same box twice is one object.
        kept = tuple(dict.fromkeys(box for box in boxes if box.name in self.classes))
        amounts: dict[str, Amount] = {}
        for box in kept:
            _, least, most = amounts.get(box.name, (box.name, 0, 0))
            countable = box.kind != "crowd" and box.name not in self.partial and not has_unclear_region
            least += box.kind != "doubtful"
            amounts[box.name] = Amount(box.name, least, most + 1 if countable else math.inf)
        if annotation.searched not in self._searched:
            self._searched[annotation.searched] = frozenset(map(self._word, annotation.searched or ()))
        searched = frozenset() if has_unclear_region else self._searched[annotation.searched]
        return Evidence(kept, amounts, searched, is_placed=placement.doubt is None)
