"""The strict reader: a reply either states one answer or is unreadable. It never guesses."""

import re
from collections.abc import Mapping

from vsx_ray.evaluation.item import Item

_DECORATION = re.compile(r"\*\*|__|`|</?answer>|\\boxed|\\text", re.IGNORECASE)
_EDGES = " .!\"'*$\u201c\u201d\u2018\u2019\u3002"
_CUE = (
    r"(?i:\b(?:answer|(?:correct|right|best|final) (?:option|choice|letter))\"?"
    r"(?: (?:is|would be|should be)\b ?:?| ?[:=])\s*)"
)
_OPENING_CUE = re.compile(rf"(?i:(?:the |my )?(?:correct |right |best |final )?){_CUE}")
_NAMED = r"(?i:(?:option|choice|letter):? )"
_OPEN, _CLOSE = r"[(\[{\"'$*]{0,2}", r"[)\]}\"'$*]{0,2}"
# A letter that is no part of "3D", "C-arm", "37 °C", "I'm" or "A.M.".
_ALONE = r"(?<![\w°-])(?<!\d )(?<!° )(?<!\w['.\u2019])([A-Z])(?![\w+-]|['.\u2019]\w)"
# "A" and "I" are also words. They are letters only before what cannot follow the word.
_LETTER = rf"(?![AI] (?!(?:is|or|and|because|since|as|seems|would be)\b)[\w\"'])(?:{_ALONE})"
_MENTION = re.compile(rf"{_LETTER}|[(\[]([a-z])[)\]]|{_NAMED}([A-Z])\b")
_ENDS = r"(?=\s*(?:$|[.,:;!(\n\u2013\u2014-])| (?:because|since|as)\b)"
_BARE = re.compile(rf"{_NAMED}?{_OPEN}([A-Za-z]){_CLOSE}[.:]?")
_BRACKETED = r"[(\[]([A-Za-z])[)\]]"
_LEADING = re.compile(rf"{_NAMED}?(?:{_BRACKETED}[.:]?|([A-Za-z])[.):](?=\s)|([A-Z])(?= - |\n))\s*")
_DECLARED = re.compile(rf"{_CUE}{_NAMED}?(?:{_BRACKETED}|{_OPEN}{_LETTER}{_CLOSE}{_ENDS}|([a-z])\.?$)")
_STATED = re.compile(
    rf"(?:^|[,:.\n]|\b(?:is|be|it's|choose|pick|select|say|think)\b)\s*{_NAMED}?(?:{_BRACKETED}|"
    rf"{_OPEN}{_LETTER}{_CLOSE}(?:{_ENDS}|(?= is (?:the )?(?:correct|right|best|answer))))"
)
_ALTERNATIVE = re.compile(rf"\s*(?:,|/|&|,? ?(?:or|and)\b)\s*(?:maybe |perhaps )?{_NAMED}?{_OPEN}{_LETTER}")
_DOUBT = re.compile(
    r"\b(?:not|cannot|never|neither|nor|except|incorrect|wrong|unlikely|unable|if)\b|n['\u2019]t\b|\?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
# "No one" and "no idea" are not answers; "no it is not" is.
_NO = r"no(?=\s*(?:$|[.,:;!)\"'*\n\u2013\u2014\u3002\uff0c]|- )| (?:it|there|the|this|that|they|because)\b)"
_YES_OR_NO = re.compile(rf"(?:^|(?<=[,:.\n])|(?<=answer is))\s*[\"'*(]?(yes\b(?!\?)|{_NO})")
_YES_AND_NO = re.compile(r"\b(?:yes|no)\W{0,2}(?:or |and |/)(?:yes|no)\b")


def read(reply: str, item: Item) -> str | None:
    """The label that a reply states, or None."""
    return read_yes_no(reply) if item.kind == "yes_no" else read_choice(reply, item.choices)


def read_yes_no(reply: str) -> str | None:
    text = _tidy(reply).lower()
    said = {found[1] for found in _YES_OR_NO.finditer(text) if not _denied(found)}
    return said.pop() if len(said) == 1 and not _YES_AND_NO.search(text) else None


def read_choice(reply: str, choices: Mapping[str, str]) -> str | None:
    """The letter that a reply states, by the letter itself or by the option's whole text."""
    text = _tidy(reply)
    body = text[cue.end() :] if (cue := _OPENING_CUE.match(text)) else text
    if (bare := _BARE.fullmatch(body.strip(_EDGES))) and _letter(bare) in choices:
        return _letter(bare)
    if quoted := _quoted(text, choices) or _quoted(body, choices):
        return _only(quoted)
    if (leading := _LEADING.match(body)) and _letter(leading) in choices:
        return _after_label(_letter(leading), body[leading.end() :], choices)
    if body[:1] in choices and body[1:2] in (" ", ".") and body[0] in _quoted(body[2:], choices):
        return body[0]
    if declared := [found for found in _DECLARED.finditer(text) if not _denied(found)]:
        return _agreed(declared, text, choices)
    if mentioned := _mentions(text, choices):
        stated = [
            found for found in _STATED.finditer(text) if not _DOUBT.search(_sentence_at(text, found.end()))
        ]
        return _agreed(stated, text, choices) if len(mentioned) == 1 else None
    by_text = {_plain(option): label for label, option in choices.items()}
    if by_text.keys() == {"yes", "no"}:
        return by_text.get(read_yes_no(text) or "")
    return _only({label for sentence in _SENTENCE_END.split(body) for label in _quoted(sentence, choices)})


def _after_label(label: str, rest: str, choices: Mapping[str, str]) -> str | None:
    """The opening label, unless what follows takes it back or goes on to list other options."""
    quoted = _quoted(rest, choices)
    if quoted:
        return label if label in quoted else None
    own = _tidy(choices[label])
    # The token limit may have cut the option's text short.
    if rest.lower().startswith(own.lower()) or own.lower().startswith(rest.lower()):
        rest = rest[len(own) :]
    listed = {_letter(found) for line in rest.splitlines() if (found := _LEADING.match(line.strip()))}
    listed |= set(re.findall(r"(?<=[\s(\[])(?<!\d )([A-Z])[.)\]] (?=\S)", rest))
    declared = {_letter(found) for form in (_DECLARED, _STATED) for found in form.finditer(rest)}
    others = (listed | declared) & (choices.keys() - {label})
    retracted = re.match(r"is (?:not|incorrect|wrong)\b", rest)
    return None if others or retracted or _ALTERNATIVE.match(rest) else label


def _agreed(statements: list[re.Match[str]], text: str, choices: Mapping[str, str]) -> str | None:
    """The letter that all statements give, if none offers an alternative or quotes another option."""
    for found in statements:
        quoted = _quoted(text[found.end() :].lstrip(".:) "), choices)
        if _letter(found) not in quoted and (quoted or _ALTERNATIVE.match(text, found.end())):
            return None
    label = _only({_letter(found) for found in statements})
    return label if label in choices else None


def _mentions(text: str, choices: Mapping[str, str]) -> set[str]:
    return {_letter(found) for found in _MENTION.finditer(text)} & choices.keys()


def _quoted(text: str, choices: Mapping[str, str]) -> set[str]:
    """Labels of the options whose whole text this is. Case decides only between options that need it."""
    plain = _plain(text)
    alike = {label for label, option in choices.items() if plain and _plain(option) == plain}
    return {label for label in alike if _tidy(choices[label]) == text.strip()} or alike


def _denied(statement: re.Match[str]) -> bool:
    """Whether its own clause puts it in doubt, as in "I don't think the answer is B"."""
    clause = re.split(r"[,;:.\n]", statement.string[max(statement.start() - 200, 0) : statement.start()])[-1]
    return bool(_DOUBT.search(clause))


def _sentence_at(text: str, position: int) -> str:
    return _SENTENCE_END.split(text[:position])[-1] + _SENTENCE_END.split(text[position:], maxsplit=1)[0]


def _letter(found: re.Match[str]) -> str:
    return next(group for group in found.groups() if group).upper()


def _only(labels: set[str]) -> str | None:
    return next(iter(labels)) if len(labels) == 1 else None


def _tidy(text: str) -> str:
    lines = (" ".join(line.split()) for line in _DECORATION.sub("", text).splitlines())
    return "\n".join(filter(None, lines))


def _plain(text: str) -> str:
    # A leading full stop stays: ".5" is not "5".
    return " ".join(_tidy(text).casefold().split()).rstrip(_EDGES).lstrip(_EDGES.replace(".", ""))
