"""Reviewers' verdicts on a question file, each reviewer's in a file of their own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from vsx_ray.build import journal
from vsx_ray.data.cells import meaning_of, text_of
from vsx_ray.data.record import Question
from vsx_ray.errors import VsxError
from vsx_ray.identity import review_key

Decision = Literal["accepted", "edited", "rejected"]


class Wording(NamedTuple):
    question: str
    answer: str
    negatives: tuple[str, ...]

    @classmethod
    def of(cls, question: Question) -> "Wording":
        return cls(question.question, question.answer, question.negatives)

    @classmethod
    def checked(cls, question: str, answer: str, negatives: Sequence[str]) -> "Wording":
        """Raises VsxError for anything that a question file may not hold."""
        wrong = tuple(text_of(negative, "a wrong answer") for negative in negatives)
        wording = cls(text_of(question, "the question"), text_of(answer, "the right answer"), wrong)
        if len(set(map(meaning_of, (wording.answer, *wrong)))) <= len(wrong):
            raise VsxError("two of the answers are the same")
        return wording


class Verdict(NamedTuple):
    decision: Decision
    edit: Wording | None = None


def mark(question: Question) -> str:
    """What a verdict is about. Not the id, which a rebuilt file may give to another question."""
    shown = [question.sensor, question.task, question.question, question.answer]
    return review_key(question.picture, shown, question.negatives)


def file_of(reviewer: str, folder: Path) -> Path:
    name = reviewer.strip().casefold()
    if not re.fullmatch(r"\w[\w .@-]{0,63}", name):
        raise VsxError(f"--reviewer takes up to 64 letters, digits, spaces and . @ - _, not {reviewer!r}.")
    return folder / f"{name}.jsonl"


def _verdict(entry: dict[str, Any]) -> Verdict:
    edit = entry.get("edit")
    return Verdict(
        entry["decision"],
        Wording(edit["question"], edit["answer"], tuple(edit["negatives"])) if edit else None,
    )


def read_verdicts(file: Path) -> dict[str, Verdict]:
    """The latest verdict under each mark."""
    return {entry["mark"]: _verdict(entry) for entry in journal.entries(file)}


class Review:
    """One reviewer's way through the questions."""

    def __init__(self, questions: Sequence[Question], file: Path) -> None:
        self.questions, self.file = questions, file
        self._marks = [mark(question) for question in questions]
        self._verdicts = read_verdicts(file)

    def verdict(self, index: int) -> Verdict | None:
        return self._verdicts.get(self._marks[index])

    def wording(self, index: int) -> Wording:
        verdict = self.verdict(index)
        return (verdict and verdict.edit) or Wording.of(self.questions[index])

    def done(self) -> int:
        return sum(each in self._verdicts for each in self._marks)

    def next_open(self, start: int = 0) -> int:
        """The first question without a verdict from `start` on, wrapping round; past the end if none."""
        count = len(self.questions)
        places = (place % count for place in range(start, start + count))
        return next((place for place in places if not self.verdict(place)), count)

    def accept(self, index: int, wording: Wording) -> None:
        unchanged = wording == Wording.of(self.questions[index])
        self._record(index, Verdict("accepted") if unchanged else Verdict("edited", wording))

    def reject(self, index: int) -> None:
        self._record(index, Verdict("rejected"))

    def _record(self, index: int, verdict: Verdict) -> None:
        about = {"id": self.questions[index].id, "mark": self._marks[index]}
        edit = {"edit": verdict.edit._asdict()} if verdict.edit else {}
        journal.append(self.file, {**about, "decision": verdict.decision, **edit})
        self._verdicts[self._marks[index]] = verdict
