"""Questions that any working model gets right, which show up wrongly converted weights or a wrong prompt."""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture
from vsx_ray.doctor.findings import Finding
from vsx_ray.identity import pixel_key
from vsx_ray.models.interface import Model, Prompt
from vsx_ray.storage import Location

_SIDE = 448
_REPLY_TOKENS = 16


class Sight(NamedTuple):
    """A disc, or else a word, of one colour on white."""

    colour: str
    word: str | None = None

    @property
    def question(self) -> str:
        return "What word is written in the image?" if self.word else "What color is the circle?"

    @property
    def answer(self) -> str:
        return self.word or self.colour

    def drawn(self) -> Image.Image:
        image = Image.new("RGB", (_SIDE, _SIDE), "white")
        pen, middle = ImageDraw.Draw(image), (_SIDE // 2, _SIDE // 2)
        if self.word:
            pen.text(middle, self.word, self.colour, ImageFont.load_default(_SIDE // 4), anchor="mm")
        else:
            pen.circle(middle, _SIDE // 3, self.colour)
        return image

    def is_named_in(self, reply: str) -> bool:
        return bool(re.search(rf"\b{self.answer}\b", reply, re.IGNORECASE))


# No one reply is right for two of them, so a model that cannot see fails. Red and blue catch swapped channels.
SIGHTS = (Sight("red"), Sight("blue"), Sight("green"), Sight("black", "STOP"))


def look(model: Model, folder: Location) -> list[str]:
    """The model's reply about each of `SIGHTS`, whose pictures are written to `folder`."""
    prompts = []
    for sight in SIGHTS:
        image, content, file = sight.drawn(), BytesIO(), folder / f"{sight.answer}.png"
        image.save(content, "PNG")
        file.write(content.getvalue())
        prompts.append(Prompt(sight.answer, (Picture(file, Display(), pixel_key(image)), sight.question)))
    return [reply.text.strip() for reply in model.generate(prompts, _REPLY_TOKENS)]


def judge(replies: Sequence[str]) -> Iterator[Finding]:
    wrong = 0
    for sight, reply in zip(SIGHTS, replies, strict=True):
        is_right = sight.is_named_in(reply)
        wrong += not is_right
        expected = "" if is_right else f", where {sight.answer} is right"
        yield Finding("ok" if is_right else "warning", "eyesight", f"{sight.question} {reply!r}{expected}")
    if wrong:
        yield Finding(
            "warning", "eyesight", f"{wrong} of {len(SIGHTS)} replies are wrong. {_cause(replies, wrong)}"
        )


def _cause(replies: Sequence[str], wrong: int) -> str:
    red, blue = SIGHTS[:2]
    if red.is_named_in(replies[1]) and blue.is_named_in(replies[0]):
        return "Red and blue are swapped, which suggests that the processor orders the channels wrongly."
    if wrong == 1:
        return "One slip can be the model's own. Read the reply before you trust its scores."
    if not any(sight.is_named_in(reply) for sight in SIGHTS for reply in replies) and not any(
        re.search(r"\b(circle|colou?r|white|black|image|word)\b", reply, re.IGNORECASE) for reply in replies
    ):
        cause = (
            "They ignore the questions, which suggests wrong language weights, tokenizer or chat template."
        )
    else:
        cause = "They follow the questions but not the pictures, which suggests a wrong vision tower or processor."
    return f"{cause} Do not trust this model's scores until its authors' own code gives the same replies."
