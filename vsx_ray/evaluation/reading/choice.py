"""Reading a reply to a multiple-choice question.

The last explicit answer wins. Without one, all that the reply says in passing has to point to one option.
"""

import re
from collections.abc import Mapping

from vsx_ray.evaluation.reading.markup import plain, without_thinking
from vsx_ray.evaluation.reading.options import Options, only
from vsx_ray.evaluation.reading.statements import Statement, is_only_a_label, speaks_of_options, statements_in
from vsx_ray.evaluation.reading.wording import (
    CONCLUSION,
    NEGATION,
    REACH,
    RETRACTION,
    WITHDRAWAL,
    first_turn,
    from_last_answer,
    sentences,
)
from vsx_ray.evaluation.reading.yes_no import yes_or_no

_SUPERLATIVE = re.compile(r"\b(?:most likely|best|correct)\b", re.IGNORECASE)
_AROUND_A_LETTER = "._<>"


def read_choice(
    reply: str, choices: Mapping[str, str], question: str = "", cut_off: bool = False
) -> str | None:
    """The letter that a reply states, by the letter itself or by the option's text."""
    # Most replies are a bare letter.
    if (letter := reply.strip().strip(_AROUND_A_LETTER)) in choices:
        return letter
    text, options = from_last_answer(first_turn(plain(without_thinking(reply)))), Options(choices)
    if (letter := text.strip(_AROUND_A_LETTER)) in choices:
        return letter
    if (quoted := options.quoted(text)) and not is_only_a_label(text, options):
        return only(quoted)
    negative = bool(NEGATION.search(question))
    statements = statements_in(text, options, negative)
    if explicit := [one for one in statements if one.explicit]:
        return _after_second_thoughts(text, explicit[-1], statements)
    if statements:
        # A reply that was cut off may have been weighing one option after another.
        weighing = cut_off and statements[0].position > len(sentences(text)[0])
        return None if weighing else only({one.label for one in statements})
    by_text = {own.lower().rstrip("."): label for label, own in options.texts.items()}
    if by_text.keys() >= {"yes", "no"} and (word := yes_or_no(text)):
        return by_text[word]
    # To "Which is not shown?", a sentence that affirms an option's text rules that option out. And a reply
    # that speaks of lettered options and points to none is only going through them.
    return None if negative or speaks_of_options(text) else _described(text, options, cut_off)


def _after_second_thoughts(text: str, last: Statement, statements: list[Statement]) -> str | None:
    """The last explicit answer, unless "wait" or "actually" withdraws it or leads on to another."""
    withdrawal = WITHDRAWAL.search(text[last.position : last.position + REACH])
    retraction = RETRACTION.search(text, last.position)
    later = [one for one in statements if retraction and one.position > retraction.start()]
    if retraction and later:
        at_once = later[0].position - retraction.end() <= len(", I think that it is ")
        return only({one.label for one in (later if at_once else [last, *later])})
    return None if withdrawal else last.label or None


def _described(text: str, options: Options, cut_off: bool) -> str | None:
    """The option whose text the reply affirms: in its conclusion, or first or last with no rival anywhere."""
    parts = sentences(text)
    concludes = not cut_off and (CONCLUSION.match(parts[-1]) or text.endswith(f":\n{parts[-1]}"))
    if concludes and (label := options.affirmed(parts[-1])):
        return label
    # "The most likely cause is X" is an answer, though the reply goes on to discuss the other options.
    opens = (len(parts) > 1 or not cut_off) and _SUPERLATIVE.search(parts[0]) and not RETRACTION.search(text)
    if opens and (label := options.affirmed(parts[0])):
        return label
    mentions = [options.mentioned(sentence) for sentence in parts]
    label = only({label for found in mentions for label in found})
    # What was cut off might have changed the sentence that it ended, and any conclusion is missing.
    telling = mentions[:-1][:1] if cut_off else [mentions[0], mentions[-1]]
    return label if label and any(found.get(label) for found in telling) else None
