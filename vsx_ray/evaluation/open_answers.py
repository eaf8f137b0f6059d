"""Whether a reply to an open question is right, by MMMU's rule."""

import re
from collections.abc import Iterable

_CUE = re.compile(r"\b(?:could be|so|is|thus|therefore|final|answer|result)\b|=")
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[+-]?\d+)?")


def is_right(reply: str, accepted: Iterable[str]) -> bool:
    """A number must agree to two decimals. Text must appear as whole words, in any case."""
    sentences = re.split(r"\.\s+|\n", reply.lower())
    after_cues = [
        rest
        for sentence in sentences
        if len(parts := _CUE.split(sentence)) > 1 and (rest := parts[-1].strip(" ."))
    ]
    stated = "\n".join(after_cues or sentences)
    numbers = set(map(_rounded, _NUMBER.findall(stated)))
    return any(
        _rounded(answer) in numbers
        if _NUMBER.fullmatch(answer)
        else re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", stated)
        for answer in (answer.strip().lower() for answer in accepted)
    )


def _rounded(number: str) -> float:
    return round(float(number.replace(",", "")), 2)
