"""What both pages are told about a prompt."""

import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from vsx_ray.data.record import IMAGE_MARK, Picture, Turn, with_roles

View = dict[str, Any]


def prompt_view(history: Sequence[Turn] | None, question: str, pictures: Sequence[Picture]) -> View:
    """A picture that stands within the text is named there by its number. `history` is as in `Item`."""
    turns = [*(history or ()), question]
    if history is not None:
        marks = sum(turn.count(IMAGE_MARK) for turn in turns if isinstance(turn, str))
        numbers = count(len(pictures) - marks + 1)
        turns = [
            re.sub(IMAGE_MARK, lambda _: f"[Picture {next(numbers)}]", turn)
            if isinstance(turn, str)
            else turn
            for turn in turns
        ]
    return {
        "pictures": [f"pictures/{picture.key}" for picture in pictures],
        "history": with_roles(turns[:-1]),
        "question": turns[-1],
    }
