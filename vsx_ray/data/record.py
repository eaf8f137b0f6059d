"""The question record, which serves training and evaluation alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from vsx_ray.config.sensors import Display
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

PERCEPTION = ("existence", "counting", "position", "description")
UNDERSTANDING = ("contextual", "sensor_understanding")
TASKS = PERCEPTION + UNDERSTANDING
# The task of a question that names none.
NO_TASK = "unspecified"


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
# A turn before the last. A string is the user's.
Turn = str | Message

# In the user's words, where a picture stands.
IMAGE_MARK = "<image>"


def arranged(
    turns: Sequence[Turn], pictures: Sequence[Picture], text_first: bool = False
) -> tuple[Part, ...]:
    """A conversation with its pictures in place. The last pictures fill the marks, in order.

    The others open the user's first turn, or close it with `text_first`.
    """
    marks = sum(turn.count(IMAGE_MARK) for turn in turns if isinstance(turn, str))
    if marks > len(pictures):
        raise VsxError(f"the text has {marks} {IMAGE_MARK} marks, but there are {len(pictures)} images")
    unmarked, marked = pictures[: len(pictures) - marks], iter(pictures[len(pictures) - marks :])
    parts: list[Part] = []
    for turn in turns:
        if isinstance(turn, Message):
            parts.append(turn)
            continue
        first, *rest = turn.split(IMAGE_MARK)
        # Chat templates put their own space around a picture.
        own: list[Part] = [first.strip() if rest else first]
        for piece in rest:
            own += [next(marked), piece.strip()]
        parts += filter(None, [*own, *unmarked] if text_first else [*unmarked, *own])
        unmarked = ()
    return tuple(parts)


def with_roles(turns: Sequence[Turn]) -> list[tuple[str, str]]:
    return [(turn.role, turn.text) if isinstance(turn, Message) else ("user", turn) for turn in turns]


def joined_key(pictures: Iterable[Picture]) -> str:
    """Names pictures that are shown together. That of one picture is its own key."""
    return "+".join(picture.key for picture in pictures)


def joined_sensor(sensors: Sequence[str]) -> str:
    """The name under which pictures of these sensors, shown together, are reported."""
    return sensors[0] if len(set(sensors)) == 1 else "+".join(sensors)


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    # The first picture shown.
    picture: Picture
    # As reported: `thermal`, or `rgb+thermal` where the pictures are of several sensors.
    sensor: str
    task: str
    # The user's last turn. Here and in `history`, IMAGE_MARK stands for a picture that does not come first.
    question: str
    answer: str
    negatives: tuple[str, ...]
    further_pictures: tuple[Picture, ...] = ()
    history: tuple[Turn, ...] = ()
    # For a number that is asked without options: `0.5` or `5%`, if the row says.
    tolerance: str = ""
    # Its source, where questions of several are used together.
    origin: str = ""

    @property
    def label(self) -> str:
        """Unique among questions that are used together, whose ids may repeat between files."""
        return f"{self.id} of {self.origin}" if self.origin else self.id

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return (self.picture, *self.further_pictures)

    @property
    def sensors(self) -> tuple[str, ...]:
        """The sensor of each picture."""
        return tuple(self.sensor.split("+")) if "+" in self.sensor else (self.sensor,) * len(self.pictures)

    @property
    def image_key(self) -> str:
        """Equal for questions about the same pictures in the same order, which count as one image."""
        return joined_key(self.pictures)

    def parts(self, text: str | None = None) -> tuple[Part, ...]:
        """The whole prompt, with `text` in place of the question's own words, whose marks it keeps."""
        return arranged((*self.history, text or self.question), self.pictures)
