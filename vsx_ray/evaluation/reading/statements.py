"""The places where a reply names an option by its letter, or announces one by its text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vsx_ray.evaluation.reading.markup import BOX, BOX_END
from vsx_ray.evaluation.reading.options import Options, only, past_label
from vsx_ray.evaluation.reading.wording import (
    CONCLUSION,
    CONDITION,
    HEDGE,
    NEGATION,
    REACH,
    RIGHT,
    announcements,
    before_reasons,
    sentence_after,
    sentence_before,
)

# What a statement gives if it names several options, or none that is offered.
_NO_OPTION = ""

_NOUN = r"(?:(?i:(?:the )?(?:option|choice|letter|answer choice)):? |选项 ?)"
_QUOTE = rf"[\"'*{BOX}{BOX_END}]{{0,2}}"
# A capital that is no part of "3D", "C-arm", "37 °C", "I'm" or "A.M.".
_CAPITAL = r"(?<![A-Za-z\d°_\\-])(?<!\d )(?<!° )(?<!\w['.])[A-Z](?![A-Za-z\d_+^]|-\w|['.][A-Za-z])"
# "A" and "I" are also words. They are letters only before what cannot follow the word.
_NO_WORD = r"(?![AI] (?!(?:is|or|and|because|since|as|seems|would be|should be|matches|fits)\b)[a-zA-Z\d\"'])"
_LETTER = (
    rf"(?:{_NOUN}?{_QUOTE}(?<!\w)[(\[{{] ?(?P<bracketed>[A-Za-z]) ?[)\]}}]"
    rf"|{_NOUN}{_QUOTE}(?P<named>{_CAPITAL}|[b-z]\b|a(?! ?\w))"
    rf"|{_QUOTE}{_NO_WORD}(?P<bare>{_CAPITAL})){_QUOTE}"
)
_ANY_LETTER = re.compile(_LETTER)
_SMALL_LETTER = re.compile(rf"(?P<bare>[a-z])(?={_QUOTE}(?:$|\n|[.):](?: |\n|$))|{BOX_END})")
_LINE_LABEL = re.compile(rf"^(?:{_LETTER}|(?P<small>[a-z])(?=[.):]|$))", re.MULTILINE)
_AFTER_LABEL = re.compile(r"$|\n|[.):,!](?: |\n|$)|[.):](?=[A-Z\d])| [-\u2013\u2014(]| (?:because|since)\b")
_ALTERNATIVE = re.compile(
    rf"[.)]?(?: ?[,/&]| ?,? ?\(?(?P<word>or|and)\b| (?=[A-Z]\b)|(?=\([A-Z]\))) ?(?:maybe |perhaps |possibly )?{_LETTER}"
)
_TAKEN_BACK = re.compile(r"\)? ?\?| (?:is|was|would be) (?:not|incorrect|wrong)\b| (?:isn't|cannot|can't)")
_NONE = re.compile(
    r"(?:none|neither|not (?:in|listed|among|provided|given|available|one of)|no (?:correct|option|valid))\b",
    re.IGNORECASE,
)
_POINTS_BEFORE = re.compile(
    r"(?:\b(?:is|be|it's|choose|pick|select|say|think|believe|mean|get|gives|(?:go|going) (?:with|for)|"
    r"definitely|clearly|probably|likely|match(?:es|ing)?|(?:correspond\w{0,3}|closest) to"
    r"|(?:shown|given|described|represented|depicted|provided|found|listed) (?:in|by|as)|so|therefore|thus|hence)"
    r"[:,]?|, but|[,:→]|=>|->) $",
    re.IGNORECASE,
)
_ONLY_LOOKS = re.compile(
    r"\b(?:example|e\.g\.|first|next|now|consider|check|examine|look(?:ing)? at|see|figure|panel|part),? $",
    re.IGNORECASE,
)
_ENDS_CLAUSE = re.compile(r"\)?(?:$|[.,:;!\n]| [-(\u2013\u2014]| (?:because|since|as|which|with|where)\b)")
_APPROVAL = re.compile(
    rf",? (?:(?:is|seems|appears|would|must|should)(?: to)?(?: be)? (?:therefore |indeed )?(?:the |my )?(?:only )?"
    rf"(?:{RIGHT}|(?=answer))\b(?: ?(?P<answer>answer|option|choice))?"
    r"|(?:best|correctly|accurately|most \w{1,15}ly) \w|matches|fits)",
    re.IGNORECASE,
)
_INLINE_LABEL = re.compile(r"(?<=[ (\[])(?<!\d )([A-Z])[.)\]] (?=\S)")
_NEW_CLAIM = re.compile(r"; |, (?=(?:so|but|it|the)\b)|\b(?:therefore|thus|hence)\b")
_ROMAN_TWO = re.compile(r"^(?:,| and| or) I[IV]|\nII\b")


class Statement(NamedTuple):
    position: int
    label: str
    # Whether it is given as the answer, and not in passing or under a condition.
    explicit: bool


def statements_in(text: str, options: Options, negative: bool) -> list[Statement]:
    """In the order of the text. `negative` says that the question asks what is not so."""
    return sorted(
        [*_announced(text, options), *_labelled_lines(text, options), *_pointed(text, options, negative)]
    )


def speaks_of_options(text: str) -> bool:
    return any(found["named"] for found in _ANY_LETTER.finditer(text))


def _announced(text: str, options: Options) -> Iterator[Statement]:
    """What stands in a box, or follows a phrase like "the answer is"."""
    box_end, boxed = -1, None
    for cue, start in announcements(text):
        if (label := _named_at(text, start, options)) is None:
            continue
        if cue[0] == BOX:
            # Boxes side by side are several answers.
            beside = 0 <= box_end <= cue.start() <= box_end + len(" , and ") and label != boxed
            box_end, boxed = start + len(sentence_after(text, start)), label
            yield Statement(start, _NO_OPTION if beside else label, True)
        else:
            yield Statement(start, label, not CONDITION.search(sentence_before(text, cue.start())))


def _named_at(text: str, start: int, options: Options) -> str | None:
    """The option that an announced answer names, or None where the words announce nothing after all."""
    said = sentence_after(text, start)
    line = text[start : start + REACH].partition("\n")[0]
    if (quoted := options.quoted(line) or options.quoted(said)) and not is_only_a_label(said, options):
        return only(quoted) or _NO_OPTION
    if letter := _ANY_LETTER.match(text, start) or _SMALL_LETTER.match(text, start):
        if _label(letter) in options:
            return _confirmed(text, letter, options)
        if is_only_a_label(said, None):
            return _NO_OPTION
    if said[:1] in options and said[0] in options.quoted(said[1:]):
        return said[0]
    if _NONE.match(said):
        return only(set(options.mentioned(said))) or _NO_OPTION
    return options.affirmed(said)


def _confirmed(text: str, letter: re.Match[str], options: Options) -> str | None:
    """The letter, unless what follows takes it back, offers another or is another option's text."""
    label, rest = _label(letter), text[letter.end() : letter.end() + REACH]
    if _TAKEN_BACK.match(rest) or (
        label == "I" and _ROMAN_TWO.search(rest) and not letter["bracketed"] and letter.start()
    ):
        return None
    after = sentence_after(past_label(rest), 0)
    if (quoted := options.quoted(after)) and not is_only_a_label(after, options):
        return label if label in quoted else _NO_OPTION
    rest = options.after_own_text(label, rest)
    other = _ALTERNATIVE.match(rest)
    if not other or _label(other) == label or _label(other) not in options:
        return label
    # "B, and A is too few" offers no other.
    discussed = other["word"] != "or" and rest.startswith((" is", " would", " has", " does"), other.end())
    return label if discussed else _NO_OPTION


def _labelled_lines(text: str, options: Options) -> Iterator[Statement]:
    """Lines like "B. Two people". The first and the last line are answers, unless they belong to a list."""
    labels = [
        found
        for found in _LINE_LABEL.finditer(text)
        if _label(found) in options
        and (
            _AFTER_LABEL.match(text, found.end())
            or (found["bracketed"] and not text.startswith((" is ", " and "), found.end()))
            or _label(found) in options.quoted(sentence_after(text, found.end()))
        )
    ]
    # Before a word, "A" is a label only if its own option's text follows.
    if text[:2] == "A " and "A" in options.quoted(sentence_after(text, 2)):
        yield Statement(0, "A", True)
    last_line = text.rfind("\n") + 1
    for number, found in enumerate(labels):
        label = _label(found)
        following = [_label(one) for one in labels[number + 1 : number + 2]]
        preceding = [_label(one) for one in labels[max(number - 1, 0) : number]]
        in_a_list = following == [chr(ord(label) + 1)] or preceding == [chr(ord(label) - 1)]
        if in_a_list or (stated := _confirmed(text, found, options)) is None:
            continue
        line = text[found.end() : found.end() + REACH].partition("\n")[0]
        own = options.texts[label]
        if any(other in options and other != label for other in _INLINE_LABEL.findall(line.replace(own, ""))):
            stated = _NO_OPTION
        if found.start() == 0:
            yield Statement(0, stated, all(_label(one) == label for one in labels))
        elif text.endswith(":\n", 0, found.start()) or found.start() == last_line:
            lead = sentence_before(text, found.start() - 1)
            if not NEGATION.search(f"{lead if lead.endswith(':') else ''} {line.replace(own, '')}"):
                yield Statement(found.start(), stated, bool(CONCLUSION.match(lead)) or len(line) <= 1)


def _pointed(text: str, options: Options, negative: bool) -> Iterator[Statement]:
    """Letters that a sentence points to, as in "which matches option B" or "B is correct"."""
    for found in _ANY_LETTER.finditer(text):
        if (label := _label(found)) not in options:
            continue
        before, rest = sentence_before(text, found.start()), text[found.end() : found.end() + REACH]
        beyond = options.after_own_text(label, rest)
        after = sentence_after(beyond, 0)
        approval, ends = _APPROVAL.match(after), _ENDS_CLAUSE.match(after)
        pointed = _POINTS_BEFORE.search(before[-30:]) and (ends or (not found["bare"] and before[-2] != ","))
        # As in "it shows (B) two people" and "two people (B).", but not "the depth (D) is".
        quotes = beyond != rest and (not found["bare"] or rest.startswith((". ", ") ")))
        in_brackets = found["bracketed"] or (found["named"] and before.endswith("("))
        aside = before and ends and (quotes or (in_brackets and after.strip(")") in ("", ".")))
        if not (approval or ((pointed or aside) and not _ONLY_LOOKS.search(before[-30:]))):
            continue
        declared = bool(approval and approval["answer"])
        concluded = bool(CONCLUSION.match(before) and (approval or pointed))
        # In "it is not A, so it is B" the denial is over by the time that B is named.
        lead = before.rpartition(", ")[2] if approval else _NEW_CLAIM.split(before)[-1]
        claim = f"{lead} {before_reasons(after)}"
        claim = claim.replace(options.texts[label] or BOX, "")
        # The answer to "Which is not shown?" may repeat the "not".
        denied = NEGATION.search(claim) and not (negative and before.endswith(" is "))
        if denied or HEDGE.search(claim) or CONDITION.search(f"{before} {claim}"):
            continue
        if (stated := _confirmed(text, found, options)) is None:
            continue
        if _lists_another(before, label, options):
            stated = _NO_OPTION
        yield Statement(found.start(), stated, stated != _NO_OPTION and (declared or concluded))


def _lists_another(before: str, label: str, options: Options) -> bool:
    """Whether a letter ends a list such as "A, C", or its sentence has named another and not denied it."""
    others = (
        _label(found)
        for found in _ANY_LETTER.finditer(before)
        if not found["bare"] or before[found.end() :].strip(" ,/&") in ("", "and", "or")
    )
    return any(other in options and other != label for other in others) and not NEGATION.search(before)


def is_only_a_label(text: str, options: Options | None) -> bool:
    """An option's text may itself be a letter. Then a lone letter still means the label."""
    letter = text.strip(f" .:()[]\"'*\n{BOX}{BOX_END}").upper()
    return len(letter) == 1 and letter.isalpha() and (options is None or letter in options)


def _label(found: re.Match[str]) -> str:
    return next(letter for name, letter in found.groupdict().items() if letter and name != "word").upper()
