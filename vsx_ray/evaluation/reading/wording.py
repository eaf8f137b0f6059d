"""The words by which a reply announces an answer, draws a conclusion or casts doubt."""

import re
from collections.abc import Iterator

from vsx_ray.evaluation.reading.markup import BOX, BOX_END

# How far before or after a statement its context is read, in characters.
REACH = 300

RIGHT = r"(?:correct|right|best|final|closest|most (?:\w{1,15}ly )?\w{1,15}|appropriate)"
_IS = r"(?:is|(?:would|should|must|will|(?:appears|seems|has) to) be)"
_CUE = re.compile(
    rf"(?:\b(?:answer|(?:{RIGHT}|selected|chosen) (?:\w{{1,15}} ){{0,2}}(?:option|choice|letter)|(?<=\")choice)"
    r"(?:[\"']? ?[:=]|'s\b| -(?= )|(?=\n)"
    rf"|(?:,? [\w'-]{{1,20}}){{0,10}}?,? {_IS}\b)"
    r"|\b(?:I|we)(?:'d|'ll| would| will)? (?:choose|pick|select|go with)\b"
    r"|答案(?:应该)?[是为為:]|(?:答案|故|应|^)选(?!项)|正确选项[是为:])"
    rf"|{BOX}",
    re.IGNORECASE,
)
_FILLER = re.compile(
    rf"(?:[ \n:,\"'*{BOX}]|(?:most )?(?:likely|probably)\b|therefore|thus|clearly|indeed|actually|then\b){{0,12}}",
    re.IGNORECASE,
)
_CUE_DENIED = re.compile(
    r"(?:\b(?:not|cannot|never)|n't) (?:\w{1,12} ){0,2}(?:think|believe|say|sure|certain|mean|that)\b"
    r"|\b(?:if|whether|unless|doubt|unlikely|suppose)\b|\b(?:wrong|incorrect|false|not the) $",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[ie]\.[eg]\.)(?!(?<=\b[A-Z]\.) [a-z])(?!(?<=\bNo\.) \d) |\n")
_CLAUSE_END = re.compile(r"[,;:\n]|[.!?] ")
_BOX_OR_SENTENCE_END = re.compile(rf"{BOX_END}|{_SENTENCE_END.pattern}")
_SHORT_ANSWER = re.compile(r"(?:Answer: )?\(?(?:[A-Z](?:$|[.):])|(?i:yes|no)\b)")
_ANSWER_LINE = re.compile(r"^(?:final )?answer: ", re.IGNORECASE | re.MULTILINE)
_REASON = re.compile(r", ?(?:which|as|where|while|whereas|not|unlike)\b|\b(?:because|since)\b", re.IGNORECASE)

CONCLUSION = re.compile(r"(?:therefore|thus|hence|so|in (?:conclusion|summary)|conclusion)\b", re.IGNORECASE)
CONDITION = re.compile(r"\b(?:if|unless|whether|otherwise)\b", re.IGNORECASE)
NEGATION = re.compile(
    r"\b(?:not|cannot|never|neither|nor|none|except|incorrect(?:ly)?|wrong|unlikely|unable|false|least"
    r"|impossible|unclear|too (?:many|few)|eliminat\w{1,4}|exclud\w{1,3}|rul\w{1,3} out)\b|n't\b",
    re.IGNORECASE,
)
HEDGE = re.compile(r"\b(?:maybe|perhaps|possibly|might|may|could|either)\b|\?", re.IGNORECASE)
RETRACTION = re.compile(
    r"(?:[.!?,] |\n)(?:(?:but|no|oh),? )?(?:wait|actually|on second thoughts?|I mean|correction)\b",
    re.IGNORECASE,
)
WITHDRAWAL = re.compile(
    r"\b(?:wait|actually|but|sorry)[,.]? (?:no[.,!]|I (?:cannot|can't) tell"
    r"|(?:that|this|it)(?: is|'s) (?:wrong|incorrect|not(?: right| correct|\.)))",
    re.IGNORECASE,
)


def announcements(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each box and each phrase like "the answer is", with the place where what it announces starts."""
    for cue in _CUE.finditer(text):
        clause = _CLAUSE_END.split(text[max(cue.start() - REACH, 0) : cue.start()])[-1]
        if cue[0] == BOX or not (_CUE_DENIED.search(clause) or NEGATION.search(cue[0])):
            filler = _FILLER.match(text, cue.end())
            yield cue, filler.end() if filler else cue.end()


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def sentence_before(text: str, position: int) -> str:
    """The part of a sentence that leads up to this place."""
    return sentences(text[max(position - REACH, 0) : position])[-1]


def sentence_after(text: str, position: int) -> str:
    """The rest of a sentence, or of a box, from this place."""
    return _BOX_OR_SENTENCE_END.split(text[position : position + REACH], maxsplit=1)[0]


def before_reasons(words: str) -> str:
    """What a sentence goes on to say after "because" or ", which" casts no doubt on its claim."""
    return _REASON.split(words, maxsplit=1)[0]


def from_last_answer(text: str) -> str:
    """A line that opens with "Answer:" replaces all that came before, even if it then names no option."""
    return text[max((found.start() for found in _ANSWER_LINE.finditer(text)), default=0) :]


def first_turn(text: str) -> str:
    """A base model may answer in one line, and go on to invent the next question and answer that too."""
    line, _, rest = text.partition("\n")
    invents = rest.startswith(("Question: ", "User: ")) and _SHORT_ANSWER.match(line)
    return line if invents else text
