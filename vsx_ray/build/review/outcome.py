"""All reviewers together: their agreement, and the accepted set."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, get_args

from vsx_ray.build.review.verdicts import Decision, Verdict, Wording, mark, read_verdicts
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import COLUMN_NAMES, inspect_questions, read_questions
from vsx_ray.data.record import Question
from vsx_ray.data.tables import rows
from vsx_ray.errors import some
from vsx_ray.storage import Location

STATES = ("accepted", "rejected", "disputed", "waiting")


class Agreement(NamedTuple):
    questions: int
    share: float
    # Cohen's kappa. None where both always gave one and the same verdict, so that chance explains it all.
    kappa: float | None


def agreement(pairs: Sequence[tuple[str, str]]) -> Agreement:
    first, second = (Counter(side) for side in zip(*pairs, strict=True))
    share = sum(one == other for one, other in pairs) / len(pairs)
    chance = sum(first[decision] * second[decision] for decision in first) / len(pairs) ** 2
    return Agreement(len(pairs), share, (share - chance) / (1 - chance) if chance < 1 else None)


def state(verdicts: Sequence[Verdict], reviewers: int) -> str:
    """A question is accepted if enough reviewers saw it, none rejected it, and their edits do not differ."""
    rejections = sum(verdict.decision == "rejected" for verdict in verdicts)
    if verdicts and rejections == len(verdicts):
        return "rejected"
    if rejections or len({verdict.edit for verdict in verdicts if verdict.edit}) > 1:
        return "disputed"
    return "accepted" if len(verdicts) >= reviewers else "waiting"


class Outcome:
    def __init__(self, source: Path, folder: Path, image_store: ImageStore, reviewers: int) -> None:
        self.folder, self.reviewers = folder, reviewers
        self.accepted_file = source.with_name(f"{source.stem}.accepted.jsonl")
        findings = inspect_questions(str(source), image_store)
        self.questions = read_questions(str(source), image_store) if findings.problems else findings.questions
        self._marks = [mark(question) for question in self.questions]
        # Columns such as `made_by` go with their question into the accepted set.
        self._extras = [
            {name: value for name, value in row.values.items() if name in findings.unused_columns}
            for row in rows(str(source), expect=COLUMN_NAMES)
        ]

    def update(self) -> list[str]:
        """Write the accepted set from every reviewer's file, and return a report."""
        by_reviewer = {file.stem: read_verdicts(file) for file in sorted(self.folder.glob("[!.]*.jsonl"))}
        ids: dict[str, list[str]] = {name: [] for name in STATES}
        lines = []
        for question, about, extras in zip(self.questions, self._marks, self._extras, strict=True):
            verdicts = {name: own[about] for name, own in by_reviewer.items() if about in own}
            found = state(list(verdicts.values()), self.reviewers)
            ids[found].append(question.id)
            if found == "accepted":
                lines.append(json.dumps(self._record(question, extras, verdicts), default=str) + "\n")
        if by_reviewer:
            Location.of(self.accepted_file).write("".join(lines).encode())
        return [
            *self._reviewer_lines(by_reviewer),
            f"Of {len(self.questions):,} questions: "
            + ", ".join(f"{len(ids[name]):,} {name}" for name in STATES),
            *([f"Disputed: {some(ids['disputed'])}"] if ids["disputed"] else []),
            f"The accepted set is {self.accepted_file}"
            if by_reviewer
            else f"{self.folder} holds no verdicts yet.",
        ]

    def _record(
        self, question: Question, extras: dict[str, Any], verdicts: Mapping[str, Verdict]
    ) -> dict[str, Any]:
        edit = next((verdict.edit for verdict in verdicts.values() if verdict.edit), None)
        file, home = question.picture.file, self.accepted_file.parent.resolve()
        # Only the folder is resolved: the file itself may be a link into a store of nameless blobs.
        image = (
            Path(os.path.relpath(Path(file.parent.uri).resolve() / file.name, home)).as_posix()
            if file.is_local
            else file.uri
        )
        about = {"id": question.id, "image": image, "sensor": question.sensor, "task": question.task}
        review = {"review": {name: verdict.decision for name, verdict in verdicts.items()}}
        return about | (edit or Wording.of(question))._asdict() | extras | review

    def _reviewer_lines(self, by_reviewer: Mapping[str, Mapping[str, Verdict]]) -> Iterator[str]:
        current = set(self._marks)
        for name, own in by_reviewer.items():
            counts = Counter(own[about].decision for about in self._marks if about in own)
            line = f"{name}: " + ", ".join(f"{counts[each]:,} {each}" for each in get_args(Decision))
            stale = len(own.keys() - current)
            yield line + (f"; {stale:,} more on questions that have since changed or gone" if stale else "")
        for (one, these), (other, those) in combinations(by_reviewer.items(), 2):
            pairs = [
                (these[about].decision, those[about].decision)
                for about in current
                if about in these and about in those
            ]
            if pairs:
                count, share, kappa = agreement(pairs)
                beyond_chance = "Cohen's kappa " + ("undefined" if kappa is None else f"{kappa:.2f}")
                yield f"{one} and {other} agree on {share:.1%} of {count:,} questions; {beyond_chance}"
