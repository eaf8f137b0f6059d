"""Finding an option by its text."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from string import ascii_lowercase

from vsx_ray.evaluation.reading.markup import plain
from vsx_ray.evaluation.reading.wording import CONDITION, HEDGE, NEGATION, before_reasons

Words = tuple[str, ...]

_WORD = re.compile(r"\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d{0,30}\.?\d{1,30}|\\?[^\W\d_]{1,40}(?:'t)?|\S")
_FRACTION = re.compile(r"\\[dt]?frac\{([\w.\\]{1,20})\}\{([\w.\\]{1,20})\}")
_HYPHEN = re.compile(r"(?<=[a-z]{2})-(?=[a-z]{2})")
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_DIGITS = {name: str(number) for number, name in enumerate(_NUMBERS)}
_PUNCTUATION = set(".,;:!\"'*()[]{}\x02\x03\u2013\u2014")
_CLAUSE_ENDS = {",", ";", ":", "but", "because", "since"}
# An option may be a sentence, such as "It is the kitchen", whose opening says nothing.
_OPENINGS = {"it", "they", "there", "is", "are", "a", "an", "the"}
# In running text these are too often something else to be taken for the option that they spell.
_EVERYWHERE = {
    *ascii_lowercase,
    *_OPENINGS,
    "yes",
    "no",
    "for",
    "of",
    "in",
    "on",
    "to",
    "and",
    "or",
    "if",
    "as",
}
# Next to an option's text, these make it part of something else: "more than two", "two thirds", "2/3".
_CHANGES_EITHER_SIDE = {"or", *"+-/^×·√<>", "\\times", "\\cdot"}
_CHANGES_BEFORE = _CHANGES_EITHER_SIDE | {
    *("no", "non", "than", "without", "unlike", "besides", "between", "over", "under", "least", "most"),
    *("twenty", "thirty", "forty", "fifty", "hundred", "\\sqrt", "\\frac"),
}
_CHANGES_AFTER = _CHANGES_EITHER_SIDE | {
    *("hundred", "thousand", "million", "dozen", "third", "thirds", "%", "π", "\\pi", "answer", "option"),
    *("like", "free", "shaped", "knows"),
}
_NOT_A_COUNT_AFTER = {"the", "this", "that", "which", "each", "any", "step", "figure", "image", "option"}
_GIVES_A_VALUE = {"is", "are", "be", "=", "≈", "\\approx", "approximately", "about", ":"}


class Options:
    def __init__(self, choices: Mapping[str, str]) -> None:
        self.texts = {label: plain(text) for label, text in choices.items()}
        self._words = {label: _gist(_words(text)) for label, text in self.texts.items()}
        self._shared = {
            word for word in set.intersection(*map(set, self._words.values() or [()])) if word.isalpha()
        }

    def __contains__(self, label: str) -> bool:
        return label in self.texts

    def quoted(self, text: str) -> set[str]:
        """The options whose whole text this is, or all of it but a unit or the words that every option has.

        Case and brackets decide only between options that need it.
        """
        words = _gist(_words(text))
        alike = {label for label, own in self._words.items() if words and own == words}
        if not alike and (core := self._core(words)):
            alike = {label for label, own in self._words.items() if self._core(own) == core}
        if not alike and len(words) == 1 and _is_number(words[0]):
            return {label for label, own in self._words.items() if own[:1] == words and _is_unit(own[1:])}
        return {
            label for label in alike if self.texts[label].rstrip(".") == text.strip().rstrip(".")
        } or alike

    def after_own_text(self, label: str, rest: str) -> str:
        """What follows a label, less the option's text if that comes first."""
        own, after = self.texts[label].rstrip("."), past_label(rest)
        quotes_it = own and after.lower().startswith(own.lower()) and not after[len(own) :][:1].isalnum()
        return after[len(own) :] if quotes_it else rest

    def mentioned(self, sentence: str) -> dict[str, bool]:
        """The options that a sentence mentions and does not deny, and whether it plainly affirms each."""
        words = _words(sentence)
        spans = sorted(self._spans(words), key=lambda span: (span[0], -span[1]))
        inside = {place for start, end, _ in spans for place in range(start, end)}
        # An option's own "not" or "could" casts no doubt on it.
        around = ["" if place in inside else word for place, word in enumerate(words)]
        last = max((end for _, end, _ in spans), default=0)
        frame = " ".join([*around[:last], before_reasons(" ".join(around[last:]))])
        in_doubt = bool(HEDGE.search(frame) or CONDITION.search(frame)) or "?" in around
        other_numbers = any(map(_is_number, frame.split()))
        denied = _denied_places(around)
        found: dict[str, bool] = {}
        widest = (0, 0)
        for start, end, label in spans:
            # "Two people" within "two people and a dog" is no mention of its own.
            if end <= widest[1] and (start, end) != widest:
                continue
            widest = (start, end)
            if start not in denied:
                affirmed = not in_doubt and _stands_alone(words, start, end, other_numbers)
                found[label] = found.get(label, False) or affirmed
        return found

    def affirmed(self, sentence: str) -> str | None:
        """The one option that a sentence affirms, if it mentions no other."""
        mentions = self.mentioned(sentence)
        return only(set(mentions)) if all(mentions.values()) else None

    def _core(self, words: Words) -> Words:
        """Of "in the lower right part", "lower right" is what sets it apart from the other parts."""
        own = [place for place, word in enumerate(words) if word not in self._shared]
        return words[own[0] : own[-1] + 1] if own else ()

    def _spans(self, words: Words) -> Iterator[tuple[int, int, str]]:
        places = [place for place, word in enumerate(words) if word not in _PUNCTUATION]
        bare = tuple(words[place] for place in places)
        for label, own in self._words.items():
            if own and not (len(own) == 1 and own[0] in _EVERYWHERE):
                for start, word in enumerate(bare):
                    if word == own[0] and bare[start : start + len(own)] == own:
                        yield places[start], places[start + len(own) - 1] + 1, label


def only(labels: set[str]) -> str | None:
    """The label, if there is exactly one and it is not empty."""
    return (next(iter(labels)) or None) if len(labels) == 1 else None


def past_label(rest: str) -> str:
    """Drops what separates a label from its text. The minus of "B. -5" is no separator."""
    return rest.lstrip(".:) ").removeprefix("- ")


def _stands_alone(words: Words, start: int, end: int, other_numbers: bool) -> bool:
    lead = [word for word in words[max(start - 3, 0) : start] if word not in ("a", "an", "the", "{", "(")]
    before, after = "".join(lead[-1:]), "".join(words[end : end + 1])
    if before in _CHANGES_BEFORE or after in _CHANGES_AFTER:
        return False
    counts = end - start == 1 and (words[start] in ("none", "all", "both") or _is_number(words[start]))
    if counts and (after == "of" or (start and words[start - 1] in _NOT_A_COUNT_AFTER)):
        return False
    # "Two men and one woman" is not two, but "at 3 s the speed is 5" is five.
    if other_numbers and any(map(_is_number, words[start:end])):
        return before in _GIVES_A_VALUE and not any(map(_is_number, words[end : end + 40]))
    return True


def _denied_places(words: list[str]) -> set[int]:
    denied: set[int] = set()
    start = 0
    for end, word in enumerate([*words, ";"]):
        if word in _CLAUSE_ENDS:
            if NEGATION.search(" ".join(words[start:end])):
                denied.update(range(start, end))
            start = end
    return denied


def _words(text: str) -> Words:
    found = _WORD.findall(_HYPHEN.sub(" ", _FRACTION.sub(r"\1/\2", text.casefold())))
    return tuple(_DIGITS.get(word) or (word.replace(",", "") if _is_number(word) else word) for word in found)


def _gist(words: Words) -> Words:
    """The words without punctuation, and without an opening that says nothing."""
    start = 0
    # The "a" of "A. Two", "a + b" or "A and B" is no article.
    for word, following in pairwise(words):
        if word not in _OPENINGS or not following.isalnum() or following in ("and", "or"):
            break
        start += 1
    return tuple(word for word in words[start:] if word not in _PUNCTUATION)


def _is_number(word: str) -> bool:
    return word[-1:].isdecimal()


def _is_unit(words: Words) -> bool:
    """Whether these could follow a number without changing it, as "cm" and "people" do."""
    return len(words) <= 2 and all(word.isalpha() and word not in _CHANGES_AFTER for word in words)
