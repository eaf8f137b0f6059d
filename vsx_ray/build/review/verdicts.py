"""Verdicts on a question file, as each reviewer's file holds them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple

from vsx_ray.build import journal
from vsx_ray.data.cells import is_empty, meaning_of, text_of
from vsx_ray.data.limits import MAX_NEGATIVES
from vsx_ray.data.record import IMAGE_MARK, Question, with_roles
from vsx_ray.errors import VsxError
from vsx_ray.identity import review_key

Decision = Literal["accepted", "edited", "rejected"]
# What browsers, file managers and sync tools add to the name of a second copy.
_COPY_SUFFIX = re.compile(r"(?: ?\([^()]*\)| (?:- )?copy(?: \d+)?|\.sync-conflict-[\w-]+)+$")


class Wording(NamedTuple):
    question: str
    answer: str
    negatives: tuple[str, ...]

    @classmethod
    def of(cls, question: Question) -> Wording:
        return cls(question.question, question.answer, question.negatives)

    def edited(self, question: str, answer: str, negatives: Sequence[str]) -> Wording:
        """Empty wrong answers are dropped. Raises VsxError for anything that a question file may not hold."""
        if question.count(IMAGE_MARK) != (marks := self.question.count(IMAGE_MARK)):
            raise VsxError(f"{IMAGE_MARK} places a picture, and this question must have {marks} of them")
        # A conversation's last turn may be a picture alone.
        words = text_of(question, "the question", marks=True) if question or self.question else ""
        wrong = tuple(text_of(text, "a wrong answer") for text in negatives if not is_empty(text))
        if self.negatives and not wrong:
            raise VsxError("a multiple-choice question needs at least one wrong answer")
        if len(wrong) > MAX_NEGATIVES:
            raise VsxError(f"the limit is {MAX_NEGATIVES} wrong answers")
        wording = Wording(words, text_of(answer, "the right answer"), wrong)
        if len(set(map(meaning_of, (wording.answer, *wrong)))) <= len(wrong):
            raise VsxError("two of the answers are the same")
        return wording


class Verdict(NamedTuple):
    decision: Decision
    # A rejection keeps the edit before it, for a reviewer who thinks again.
    edit: Wording | None
    # The last decision made without sight of the others' verdicts. Only these measure agreement.
    independent: Decision | None


@dataclass
class Reviewer:
    files: list[Path]
    # The latest under each mark.
    verdicts: dict[str, Verdict]


def mark(question: Question) -> str:
    """What a verdict is about. Not the id, which a rebuilt file may give to another question."""
    shown = [question.sensor, question.task, question.question, question.answer]
    shown += [picture.key for picture in question.further_pictures]
    shown += [": ".join(turn) for turn in with_roles(question.history)]
    return review_key(question.picture, shown, question.negatives)


def save_verdict(
    file: Path, question: Question, decision: Decision, edit: Wording | None = None, saw_others: bool = False
) -> None:
    entry: dict[str, Any] = {"id": question.id, "mark": mark(question), "decision": decision}
    if edit:
        entry["edit"] = edit._asdict()
    if saw_others:
        entry["saw_others"] = True
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    journal.append(file, entry | {"reviewer": file.stem, "time": now})


def verdict_files(folder: Path) -> list[Path]:
    """An original comes before its copies, whose names are longer."""
    return sorted(folder.glob("[!.]*.jsonl"), key=lambda file: (len(file.name), file.name))


def read_reviewers(folder: Path) -> dict[str, Reviewer]:
    """A file's name says whose it is, and the copies of a file are one reviewer's."""
    journals: dict[str, dict[Path, list[dict[str, Any]]]] = defaultdict(dict)
    names: dict[tuple[str, str], str] = {}
    for file in verdict_files(folder):
        if not (entries := list(journal.entries(file))):
            continue
        name = _COPY_SUFFIX.sub("", file.stem.casefold()) or file.stem
        # Under any name, files that one person began in the same microsecond are copies.
        if began := next((entry["time"] for entry in entries if "time" in entry), None):
            name = names.setdefault((began, entries[-1].get("reviewer", "")), name)
        journals[name][file] = entries
    return {
        name: Reviewer(list(own), _latest(_merged(own.values()))) for name, own in sorted(journals.items())
    }


def _merged(copies: Iterable[list[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    """In the order given. Within a file that is the order of its lines, whatever its clock did."""
    placed = [
        (time, line, entry)
        for entries in copies
        for line, (time, entry) in enumerate(
            zip(accumulate((entry.get("time", "") for entry in entries), max), entries, strict=True)
        )
    ]
    return (entry for *_, entry in sorted(placed, key=lambda each: each[:2]))


def _latest(entries: Iterable[dict[str, Any]]) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    for entry in entries:
        decision, words = entry["decision"], entry.get("edit")
        _, kept, independent = verdicts.get(entry["mark"], (None, None, None))
        edit = Wording(words["question"], words["answer"], tuple(words["negatives"])) if words else None
        verdicts[entry["mark"]] = Verdict(
            decision,
            kept if decision == "rejected" else edit,
            independent if entry.get("saw_others") else decision,
        )
    return verdicts
