"""Reading a reply to a yes-or-no question."""

import re

from vsx_ray.evaluation.reading.markup import BOX_END, plain, without_thinking
from vsx_ray.evaluation.reading.wording import (
    CONDITION,
    announcements,
    first_turn,
    sentence_after,
    sentence_before,
)

_BOTH = re.compile(r"\b(?:yes|no)\W{0,3}(?:(?:or |/)\W{0,2}(?:yes|no)\b|and (?:yes|no)\b(?! \w))")
# "No idea" and "no one knows" say nothing about the question.
_IDIOM = (
    r" (?:idea|clue|comment|doubt|matter|problem|(?:way|means) (?:to|of)"
    r"|(?:\w{1,12} )?(?:information|answer|conclusion)"
    r"|one (?:knows|can)|(?:image|picture)(?=\.|$| (?:is |was |has been )?(?:provided|attached|given)))\b"
)
_OPENING = re.compile(rf"[\"'*(\[]{{0,2}}(yes|no(?!{_IDIOM}))(?![a-z?]|-\w)")
# Further on, "no" mostly belongs to a noun, as in "a dog, no cat". So either word has to stand alone.
_ALONE = re.compile(
    r"(?:(?<=[,:.\n])|\b(?:so|say|think)) ?[\"'*(]?\b(yes|no)"
    rf"(?=$| ?[.,:;!)\"'*\n\u2013\u2014{BOX_END}]| - | (?:it|there|the|this|that|they|because)\b)"
)
_DENIED = re.compile(r"(?:\b(?:not|cannot|never)|n't)\b[^,;:]{0,40}$|\bif\b")


def read_yes_no(reply: str) -> str | None:
    return yes_or_no(plain(without_thinking(reply)))


def yes_or_no(text: str) -> str | None:
    """The last answer that plain text announces, or else the only one that it gives."""
    text = first_turn(text).lower()
    said, announced = set(), None
    for cue, start in announcements(text):
        if found := _OPENING.match(text, start):
            said.add(found[1])
            if not CONDITION.search(sentence_before(text, cue.start())):
                announced = "" if _BOTH.match(sentence_after(text, start)) else found[1]
    if announced is not None:
        return announced or None
    if opening := _OPENING.match(text):
        said.add(opening[1])
    said |= {
        found[1]
        for found in _ALONE.finditer(text)
        if not _DENIED.search(sentence_before(text, found.start(1)))
    }
    return said.pop() if len(said) == 1 and not _BOTH.search(text) else None
