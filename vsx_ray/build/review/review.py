"""One reviewer's way through the questions, and what they may see of the others."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from vsx_ray.build.review.folder import Remembered
from vsx_ray.build.review.outcome import Outcome
from vsx_ray.build.review.verdicts import Decision, Verdict, Wording, save_verdict


class Review:
    """A place is a question's index, or `end` for the summary after the last one."""

    def __init__(self, outcome: Outcome, file: Path, unblind: bool = False) -> None:
        self.outcome, self.file, self._unblind = outcome, file, unblind
        self.questions, self.end = outcome.questions, len(outcome.questions)
        self._memory = Remembered.of_reviewer(file)

    @property
    def name(self) -> str:
        owners = (name for name, one in self.outcome.reviewers.items() if self.file in one.files)
        return next(owners, self.file.stem)

    @property
    def verdicts(self) -> Mapping[str, Verdict]:
        own = self.outcome.reviewers.get(self.name)
        return own.verdicts if own else {}

    def verdict(self, index: int) -> Verdict | None:
        return self.verdicts.get(self.outcome.marks[index])

    def wording(self, index: int) -> Wording:
        verdict = self.verdict(index)
        return (verdict and verdict.edit) or Wording.of(self.questions[index])

    def done(self) -> int:
        return sum(map(self.verdicts.__contains__, self.outcome.marks))

    def may_see_others(self) -> bool:
        """Agreement means something only between people who judged without knowing the others' verdicts."""
        return self._unblind or self.done() == self.end

    def others(self, index: int) -> dict[str, Verdict]:
        verdicts = self.outcome.verdicts(index) if self.may_see_others() else {}
        return {name: verdict for name, verdict in verdicts.items() if name != self.name}

    def disputes(self) -> list[int]:
        return self.outcome.having("disputed") if self.may_see_others() else []

    def next_open(self, start: int) -> int:
        """The first question without a verdict from `start` on, wrapping round, or else `end`."""
        judged, places = self.verdicts, chain(range(start, self.end), range(start))
        return next((place for place in places if self.outcome.marks[place] not in judged), self.end)

    def next_dispute(self, start: int) -> int:
        return next((place for place in self.disputes() if place >= start), self.end)

    def keep_place(self, index: int) -> None:
        self._memory.keep(place=self.outcome.marks[index])

    def resumed(self) -> int:
        """The first open question from the one last shown, so that those skipped before it come last."""
        marks, last = self.outcome.marks, self._memory.get("place") or next(reversed([*self.verdicts]), None)
        return self.next_open(marks.index(last) if last in marks else 0)

    def accept(self, index: int, wording: Wording) -> None:
        if wording == Wording.of(self.questions[index]):
            self._save(index, "accepted")
        else:
            self._save(index, "edited", wording)

    def reject(self, index: int) -> None:
        self._save(index, "rejected")

    def _save(self, index: int, decision: Decision, edit: Wording | None = None) -> None:
        save_verdict(self.file, self.questions[index], decision, edit, saw_others=bool(self.others(index)))
        self.outcome.update()
