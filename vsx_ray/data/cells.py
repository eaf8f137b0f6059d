"""The values in a question file's cells: text, lists of answers and images."""

import ast
import base64
import binascii
import io
import json
import math
import posixpath
import re
import tokenize
from contextlib import suppress
from decimal import Decimal
from pathlib import PureWindowsPath
from typing import Any

from vsx_ray.config.prose import tidy
from vsx_ray.data.limits import MAX_NEGATIVES, MAX_TEXT_CHARACTERS
from vsx_ray.data.record import IMAGE_MARK
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# Tokenisers would read these as an image slot or the end of a turn.
_MODEL_TOKEN = re.compile(
    r"<\|[^<>|\s]+\|>|</?(?:image|img|video|s|pad|unk|IMG_CONTEXT|global-img)>"
    r"|<(?:fake_token_around_image|end_of_utterance|(?:start|end)_of_(?:turn|image))>"
)
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!"}
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
# The first bytes of PNG, JPEG, TIFF (two orders), GIF, WebP and .npy, in base64.
_BASE64_IMAGE = re.compile(r"(?:iVBORw0KGg|/9j/|SUkqA|TU0AK|R0lGOD|UklGR|k05VTVBZ)[A-Za-z0-9+/=\s]+")
_LONGEST_PATH = 4096


def is_empty(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and not value.strip())


def is_blank(value: Any) -> bool:
    """Empty, or an empty list, as such or written into a cell."""
    return is_empty(value) or value in ([], {}, "[]")


def well_formed(text: str) -> str:
    """Text that UTF-8 can hold. JSON can spell half an emoji, which becomes the replacement character."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def text_of(value: Any, name: str, marks: bool = False) -> str:
    """A cell as trimmed text with one spelling of accents, spaces and line ends. `marks` admits IMAGE_MARK."""
    if is_empty(value):
        raise VsxError(f"{name} is missing")
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.15g}"
    if not isinstance(value, str | int | Decimal):
        raise VsxError(f"{name} should be text or a number, not the {type(value).__name__} {str(value)[:40]}")
    text = str(value)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise VsxError(f"{name} has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}")
    text = tidy(text)
    if found := _CONTROL_CHARACTER.search(text):
        raise VsxError(f"{name} holds the control character U+{ord(found[0]):04X}")
    if found := _MODEL_TOKEN.search(text.replace(IMAGE_MARK, "") if marks else text):
        raise VsxError(f"{name} holds {found[0]}, which models read as a control token; remove it")
    if text in _SPREADSHEET_ERRORS:
        raise VsxError(f"{name} is the spreadsheet error {text}")
    return text


def items_of(value: Any, name: str) -> list[Any]:
    """A list, or one written into a cell: as JSON, as Python, or with `|` or line breaks between items."""
    if is_empty(value):
        return []
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    text = value.strip()
    if len(text) > MAX_TEXT_CHARACTERS * MAX_NEGATIVES:
        raise VsxError(f"{name} has {len(text):,} characters; the limit is {MAX_TEXT_CHARACTERS:,} an answer")
    if text.startswith("["):
        return _written_list(text, name)
    if "|" in text or "\n" in text:
        return text.split("|" if "|" in text else "\n")
    if "," in text or ";" in text:
        raise VsxError(
            f'{name} could be one answer or several; write a list such as ["a", "b"], '
            "or use columns negative_1, negative_2 and so on"
        )
    return [text]


def written_value(value: Any, name: str) -> Any:
    """A list or an object, which a spreadsheet's cell holds as JSON or as Python."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(value.strip())
    raise VsxError(f"{name} is text that is not whole JSON; was the cell cut short?")


def images_of(value: Any, one: bool = False) -> list[Any]:
    """The cells for `image_source` in a list of images. With `one`, text is never taken for a list."""
    if is_blank(value):
        return []
    if not isinstance(value, str) or value.startswith("data:"):
        return value if isinstance(value, list) else [value]
    if one and not re.match(r"""\s*\[\s*["']""", value):
        return [value]
    if re.search(r"\.\w{3,4}\s*[,;]", value):
        raise VsxError(
            'images has commas or semicolons between paths; write a list such as ["a.png", "b.png"]'
        )
    return items_of(value, "images") if re.search(r"^\s*\[|[|\n]", value) else [value]


def sensors_of(value: Any, images: int) -> list[str]:
    """The sensor of each of a row's images. The cell names one for all, or one for each."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _written_list(value.strip(), "sensor")
    elif isinstance(value, str) and images > 1:
        value = re.split(r"[+|,;\n]", value.strip())
    names = [text_of(name, "sensor") for name in (value if isinstance(value, list | tuple) else [value])]
    if len(names) not in (1, images):
        raise VsxError(f"it has {len(names)} sensors for {images} image{'s' * (images > 1)}")
    return names * (images // len(names))


def _written_list(text: str, name: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tokenize.TokenError):
        items = ast.literal_eval(text)
        if isinstance(items, list):
            # pandas writes arrays as ['a' 'b'], which Python would join into one string.
            tokens = tokenize.generate_tokens(io.StringIO(text).readline)
            strings = [ast.literal_eval(token.string) for token in tokens if token.type == tokenize.STRING]
            return strings if all(isinstance(item, str) for item in items) else items
    raise VsxError(f'{name} starts like a list but is not one such as ["a", "b"]')


def whole_numbers_alike(options: list[str]) -> list[str]:
    """pandas writes 3 as 3.0 in a column with gaps, which would set that option apart from the others."""
    wholes = [re.fullmatch(r"(-?\d+)(?:\.0)?", option) for option in options]
    return [whole[1] for whole in wholes if whole] if all(wholes) else options


def meaning_of(answer: str) -> str | Decimal:
    """Equal for answers that differ only in letter case, spacing, a full stop or how a number is written."""
    plain = " ".join(answer.casefold().split()).rstrip(".")
    return Decimal(plain) if _NUMBER.fullmatch(plain) else plain


def image_source(value: Any, folder: Location) -> Location | bytes:
    """An image cell: a path from `folder`, a URI, bytes, base64 or the hub's {bytes, path}."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return value
    if is_empty(value):
        raise VsxError("image is missing")
    if not isinstance(value, str):
        raise VsxError(f"image should be one path or embedded file, not a {type(value).__name__}")
    text = value.strip()
    if text.startswith("data:") or len(text) > _LONGEST_PATH or _BASE64_IMAGE.fullmatch(text):
        try:
            return base64.b64decode("".join(text.rpartition(",")[2].split()), validate=True)
        except binascii.Error, ValueError:
            raise VsxError("image is neither a path nor whole base64; was the cell cut short?") from None
    return _image_location(text, folder)


def _image_location(text: str, folder: Location) -> Location:
    if text.startswith(("http://", "https://", "hf://")):
        raise VsxError(f"image {text} is a web address; download it and give its path")
    if "://" in text:
        return Location.of(text)
    path = text.replace("\\", "/")
    if re.match(r"[A-Za-z]:/|//", path):
        example = "/".join(PureWindowsPath(text).parts[-2:])
        raise VsxError(f"image {text} is on a Windows drive; give its path from this file, like {example}")
    if path.startswith(("/", "~/")):
        return Location.of(path)
    # Object stores take `..` literally.
    path = posixpath.normpath(path)
    while not folder.is_local and path.startswith("../"):
        folder, path = folder.parent, path.removeprefix("../")
    return folder / path
