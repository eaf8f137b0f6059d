"""What a label file says about an image, whatever its format."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# Drawing tools let a box overhang a little. More than this share of a side means other units.
OVERHANG = 0.25
# The extent of an image whose boxes are given as shares of its sides.
FRACTIONS = (1.0, 1.0)


@dataclass(frozen=True, slots=True)
class Box:
    name: str
    left: float
    top: float
    right: float
    bottom: float
    # A doubtful box holds one object or none; a crowd holds an unknown number.
    kind: Literal["object", "doubtful", "crowd"] = "object"

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.left, self.top, self.right, self.bottom))):
            raise ValueError(f"a box of '{self.name}' has an edge that is not a number")
        if self.right < self.left or self.bottom < self.top:
            raise ValueError(f"a box of '{self.name}' has a negative width or height")

    @property
    def area(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)

    def fits(self, width: float, height: float) -> bool:
        edges = (self.left / width, self.top / height, self.right / width, self.bottom / height)
        return min(edges) >= -OVERHANG and max(edges) <= 1 + OVERHANG


@dataclass(frozen=True, slots=True)
class Annotation:
    image: Path
    boxes: tuple[Box, ...] = ()
    # The image's width and height as the labels give them, if they do.
    extent: tuple[float, float] | None = None
    # The classes that were looked for, where the format says. Nothing is known about the others.
    searched: frozenset[str] | None = None
    # A label for the whole image, in place of boxes.
    scene: str | None = None
