"""Checking what a writing model replied."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from vsx_ray.data.cells import meaning_of, text_of
from vsx_ray.errors import VsxError

# The right answer stands out if it is longer or shorter than every wrong one by both of these.
LENGTH_RATIO, LENGTH_GAP = 1.3, 8
MAX_CHARACTERS = 1000
_CATCH_ALL = re.compile(r"\b(?:all|none|both|neither) of the above\b", re.IGNORECASE)

Text = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"\w", max_length=MAX_CHARACTERS)]


class Refusal(Exception):
    """Why a reply cannot be used, worded for both the model and the user."""


class Written(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    strategy: Text
    question: Text
    answer: Text
    negatives: list[Text]


def gist(text: str) -> str:
    """Equal for texts that differ only in case, spacing or punctuation."""
    return " ".join(re.findall(r"-?\d+(?:[.,]\d+)*|\w+", text.casefold()))


def stands_out_by_length(answer: str, negatives: Sequence[str]) -> bool:
    lengths = [len(negative) for negative in negatives]
    gaps = [(len(answer), max(lengths)), (min(lengths), len(answer))]
    return any(longer > max(LENGTH_RATIO * shorter, shorter + LENGTH_GAP) for longer, shorter in gaps)


def _last_object(reply: str) -> object:
    """Models wrap JSON in code fences, and some think aloud before it."""
    found, end = None, 0
    for opening in re.finditer(r'\{\s*"', reply):
        if opening.start() >= end:
            with suppress(ValueError, RecursionError):
                found, end = json.JSONDecoder().raw_decode(reply, opening.start())
    if found is None:
        raise Refusal("the reply held no complete JSON object")
    return found


def read_reply(reply: str, k: int) -> Written:
    try:
        written = Written.model_validate(_last_object(reply))
    except ValidationError as error:
        raise Refusal(f"the field {error.errors()[0]['loc'][0]} was missing, empty or malformed") from None
    options = [written.answer, *written.negatives]
    try:
        for text in (written.question, *options):
            text_of(text, "the text")
    except VsxError as error:
        raise Refusal(str(error)) from None
    if len(written.negatives) != k:
        raise Refusal(f"there were not exactly {k} negatives")
    if any(len(set(map(form, options))) <= k for form in (gist, meaning_of)):
        raise Refusal("two of the answers were the same")
    if any(map(_CATCH_ALL.search, options)):
        raise Refusal("an answer referred to the other answers")
    if stands_out_by_length(written.answer, written.negatives):
        raise Refusal("the right answer stood out by its length")
    return written
