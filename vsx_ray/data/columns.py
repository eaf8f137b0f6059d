"""What the columns of a question file are called."""

import re
from collections import defaultdict
from typing import NamedTuple

from vsx_ray.data.names import fold
from vsx_ray.errors import VsxError

# Each field's column names. Where a file has several, the earliest here is used.
COLUMNS = {
    "id": ("id", "question_id"),
    "image": ("image", "image_path", "image_file", "file_name"),
    "images": ("images",),
    "sensor": ("sensor", "sensor_type", "sensors"),
    "task": ("task", "question_category", "question_type"),
    "question": ("question",),
    "answer": ("answer", "correct_answer"),
    "negatives": ("negatives", "incorrect_answers", "wrong_answers", "distractors"),
    "tolerance": ("tolerance",),
}
_NUMBERED_NEGATIVE = re.compile(r"(?:negative|incorrect|wrong|distractor)(?:answer)?s?(\d{0,3})")
_OPTION_COLUMNS = {"options", "choices", "a", "optiona", "choicea", "questionquery"}


class Columns(NamedTuple):
    names: tuple[str, ...]
    of_field: dict[str, str]
    numbered_negatives: list[str]

    def check_whole(self) -> None:
        """Raises VsxError unless these are the columns of a question file."""
        present = {*self.of_field, *(["image"] if "images" in self.of_field else [])}
        if absent := [name for name in ("image", "question", "answer") if name not in present]:
            found = ", ".join(name[:40] for name in self.names[:20])
            raise VsxError(f"there is no {', '.join(absent)} among the columns ({found})")
        shown = sorted((name for name in self.names if fold(name) in _OPTION_COLUMNS), key=fold)
        if shown and not self.numbered_negatives and "negatives" not in self.of_field:
            raise VsxError(
                f"its options are in {shown[0]!r}, so its answers may be mere letters; "
                "a question file gives `answer` and `negatives` as text"
            )


def match_columns(names: tuple[str, ...]) -> Columns:
    spellings = defaultdict(list)
    for name in names:
        spellings[fold(name)].append(name)

    def only(folded: str) -> str:
        if len(spellings[folded]) > 1:
            raise VsxError(f"the columns {' and '.join(map(repr, spellings[folded]))} mean the same")
        return spellings[folded][0]

    of_field = {}
    for name, choices in COLUMNS.items():
        if present := [fold(choice) for choice in choices if fold(choice) in spellings]:
            of_field[name] = only(present[0])
    lists = {fold(choice) for choice in COLUMNS["negatives"]}
    numbered = sorted(
        (int(match[1] or 0), only(folded))
        for folded in spellings
        if folded not in lists and (match := _NUMBERED_NEGATIVE.fullmatch(folded))
    )
    return Columns(names, of_field, [name for _, name in numbered])
