"""The files that a build leaves, and its summary."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vsx_ray.build.box_column import BOX_COLUMN, box_cell
from vsx_ray.build.draft import Draft
from vsx_ray.errors import VsxError
from vsx_ray.identity import question_key
from vsx_ray.storage import Location

OWN_FILES = ("train.jsonl", "test.jsonl", "sweep.yaml")


def question_lines(drafts: Sequence[Draft], sensor: str, folder: Path) -> bytes:
    lines = []
    for draft in drafts:
        content = question_key(draft.frame.picture, draft.question, draft.answer, draft.negatives)
        record: dict[str, object] = {
            "id": f"{sensor}-{draft.task}-{content}",
            "image": Path(os.path.relpath(draft.frame.path, folder)).as_posix(),
            "sensor": sensor,
            "task": draft.task,
            "question": draft.question,
            "answer": draft.answer,
            "negatives": draft.negatives,
            "made_by": draft.made_by,
        }
        if draft.strategy:
            record["strategy"] = draft.strategy
        # A box that may lie elsewhere would mislead a reviewer.
        if (evidence := draft.frame.evidence) and evidence.boxes and evidence.is_placed:
            record[BOX_COLUMN] = box_cell(evidence.boxes)
        lines.append(json.dumps(record).encode() + b"\n")
    return b"".join(lines)


def save(folder: Path, contents: Mapping[str, bytes], overwrite: bool) -> None:
    """Write a build's files. An earlier split must not stay beside a new one, whose images it may share."""
    files = {name: Location.of(folder / name) for name in OWN_FILES}
    changed = [
        name
        for name, file in files.items()
        if file.exists()
        and (name not in contents or _without_boxes(file.read()) != _without_boxes(contents[name]))
    ]
    if changed and not overwrite:
        raise VsxError(
            f"{folder} already holds a different {' and '.join(changed)}. "
            "Choose another --output, or pass --overwrite."
        )
    for name in changed:
        files[name].delete()
    for name, content in contents.items():
        files[name].write(content)


def _without_boxes(content: bytes) -> bytes:
    """Boxes, the last column, change no question, so a build may bring them up to date unasked."""
    return re.sub(rf'(?m), "{BOX_COLUMN}": \[.*\]}}$'.encode(), b"}", content)


def blind_ceiling(drafts: Sequence[Draft]) -> float:
    """The share that the best possible guesser gets right from the question and its options."""
    answers: dict[tuple[str, frozenset[str]], Counter[str]] = defaultdict(Counter)
    for draft in drafts:
        answers[draft.question, frozenset((draft.answer, *draft.negatives))][draft.answer] += 1
    return sum(max(counts.values()) for counts in answers.values()) / len(drafts)


def longest_option_score(drafts: Sequence[Draft]) -> float:
    """The share right for a guesser who takes the longest option."""
    right = 0.0
    for draft in drafts:
        lengths = [len(option) for option in (draft.answer, *draft.negatives)]
        right += (lengths[0] == max(lengths)) / lengths.count(max(lengths))
    return right / len(drafts)


def summary(name: str, drafts: Sequence[Draft], tasks: Sequence[str], by_rule: bool) -> Iterator[str]:
    images = len({draft.frame.picture.key for draft in drafts})
    counts = Counter(draft.task for draft in drafts)
    yield f"{name}: {len(drafts):,} questions on {images:,} images"
    yield "  " + ", ".join(f"{task} {counts[task]:,}" for task in tasks)
    chance = f"chance is {1 / (len(drafts[0].negatives) + 1):.0%}"
    if by_rule:
        yield f"  guessing without the image gets at most {blind_ceiling(drafts):.0%}; {chance}"
    else:
        yield f"  taking the longest option gets {longest_option_score(drafts):.0%}; {chance}"
