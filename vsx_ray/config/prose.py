"""Text that people write for a model to read."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator


def tidy(text: str) -> str:
    """One spelling of accents, spaces and line ends, so that what looks the same gives the same tokens."""
    return re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", text)).replace("\xa0", " ").strip()


Prose = Annotated[str, AfterValidator(tidy)]
