"""The question record, which serves training and evaluation alike."""

from dataclasses import dataclass, field
from typing import Literal

from vsx_ray.config.sensors import Display
from vsx_ray.storage import Location

PERCEPTION = ("existence", "counting", "position", "description")
UNDERSTANDING = ("contextual", "sensor_understanding")
TASKS = PERCEPTION + UNDERSTANDING


@dataclass(frozen=True, slots=True)
class Picture:
    """An image file and the rule that turns it into 8-bit RGB. `data.images.render` gives the pixels."""

    file: Location
    display: Display
    # A hash of the rendered pixels and their size: equal keys mean that a model sees the same picture.
    key: str
    # A hash of the file's bytes when `key` was made, where known.
    content: str | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, slots=True)
class Message:
    """Within a prompt, a turn that is not the user's."""

    role: Literal["system", "assistant"]
    text: str


# What a prompt is made of. Text and pictures that follow each other are one turn of the user's.
Part = str | Picture | Message


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    picture: Picture
    sensor: str
    task: str
    question: str
    answer: str
    negatives: tuple[str, ...]

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return (self.picture,)

    def parts(self, text: str | None = None) -> tuple[Part, ...]:
        """The whole prompt, with `text` in place of the question's own words."""
        return (self.picture, text or self.question)
