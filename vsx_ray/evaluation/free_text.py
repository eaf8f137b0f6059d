"""Whether a reply is the right answer: the same words, or a number within a tolerance."""

import re
import unicodedata
from decimal import Decimal

from vsx_ray.config.tolerance import allowed_error
from vsx_ray.evaluation.reading.markup import BOX, BOX_END, plain
from vsx_ray.evaluation.reading.yes_no import read_yes_no

_UNITS = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|"
    "seventeen|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_VALUES = {word: value for value, word in enumerate(_UNITS.split("|"))}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split("|"), 2)}
_NUMBER_WORDS = re.compile(rf"\b(?:(?:{_TENS})(?: (?:{'|'.join(_UNITS.split('|')[1:10])}))?|{_UNITS})\b")
_NUMBER = re.compile(
    r"(?<![\w.])[-+]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,3}(?!\d))?", re.ASCII
)
# Three digits after a comma are thousands, and further commas make a list.
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+),(\d{1,2})(?![\d.,])")
_MARKED = re.compile(f"{BOX}([^{BOX}{BOX_END}]*){BOX_END}")
# Not the marks within a number, nor symbols such as + < and %, which change what is said.
_PUNCTUATION = re.compile(r"""[;!?"()*]|[.,:](?!\d)|(?<=[^\W\d])[-.,:]|(?<!\w)'|'(?!\w)""")
# With one of these, a reply's number is not its answer, or not the whole of it.
_QUALIFIER = re.compile(
    r"\b(?:no|not|cannot|never|more|less|fewer|least|most|over|under|above|below|up to|or|between|minus|negative"
    r"|half|quarter|third|dozen|hundred|thousand|million|billion)\b|n't\b|[<>≤≥]|\d\+"
)


def is_same(reply: str, answer: str, tolerance: str = "") -> bool:
    """A reply may say more than a yes or no, an option's letter, or a number with at most a unit after it."""
    said, right = normalised(reply), normalised(answer)
    if said == right:
        return bool(right) or reply.strip() == answer.strip()
    if right in ("yes", "no"):
        return read_yes_no(reply) == right
    if re.fullmatch("[a-z]", right):
        return re.findall(r"^\(?([A-Z])[.):] ", plain(reply), re.MULTILINE) == [right.upper()]
    return _has_number(said, right, tolerance)


def _has_number(said: str, right: str, tolerance: str) -> bool:
    wanted = _NUMBER.match(right)
    if not wanted or re.search(r"[\d ]", unit := right[wanted.end() :].strip().replace("° ", "°")):
        return False
    found = list(_NUMBER.finditer(said))
    if len({_value(one) for one in found}) != 1 or _QUALIFIER.search(said):
        return False
    rest = said[found[-1].end() :].strip().replace("° ", "°")
    if unit and rest and rest.split()[0] != unit:
        return False
    return abs(_value(found[-1]) - _value(wanted)) <= allowed_error(tolerance, _value(wanted))


def normalised(text: str) -> str:
    """Without markup, letter case, punctuation and an opening article, and with numbers under 100 in digits."""
    text = plain(unicodedata.normalize("NFKC", text))
    text = marked[-1] if (marked := _MARKED.findall(text)) else text
    words = " ".join(_PUNCTUATION.sub(" ", text.casefold()).split())
    words = re.sub(r"^(?:(?:the |final )?answer (?:is )?)?(?:(?:an?|the) )?", "", words)
    words = _DECIMAL_COMMA.sub(r"\1.\2", words)
    return _NUMBER_WORDS.sub(lambda found: str(sum(map(_VALUES.__getitem__, found[0].split()))), words)


def _value(number: re.Match[str]) -> Decimal:
    return Decimal(number[0].replace(",", ""))
