"""All reviewers together: where each question stands, and the accepted set."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from vsx_ray.build.review.folder import Remembered
from vsx_ray.build.review.verdicts import Reviewer, Verdict, mark, read_reviewers, verdict_files
from vsx_ray.config.sources import DataSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import inspect_questions
from vsx_ray.data.record import Picture
from vsx_ray.data.writing import as_record
from vsx_ray.storage import Location

State = Literal["accepted", "rejected", "disputed", "waiting"]


def state(verdicts: Collection[Verdict], min_reviewers: int) -> State:
    """A question is accepted if enough reviewers saw it, none rejected it, and their edits do not differ."""
    rejections = sum(verdict.decision == "rejected" for verdict in verdicts)
    if verdicts and rejections == len(verdicts):
        return "rejected"
    if rejections or len({verdict.edit for verdict in verdicts if verdict.edit}) > 1:
        return "disputed"
    return "accepted" if len(verdicts) >= min_reviewers else "waiting"


class Outcome:
    """The questions of `source` with the verdicts in `folder`, as `update` last read them."""

    def __init__(
        self, source: DataSource, folder: Path, image_store: ImageStore, options: Remembered
    ) -> None:
        self.folder, self._options = folder, options
        file = Path(Location.of(source.data).uri)
        self.accepted_file = file.with_name(f"{file.stem}.accepted.jsonl")
        findings = inspect_questions(source, image_store)
        findings.raise_any()
        self.notes = findings.notes
        self.questions = findings.questions
        self.marks = [mark(question) for question in self.questions]
        # Columns such as `made_by` go with their question into the accepted set.
        self.extras = findings.extras
        self.reviewers: dict[str, Reviewer] = {}
        self.min_reviewers = 1
        self._resolved = cache(Path.resolve)
        self._read_at: list[object] | None = None

    def update(self) -> None:
        """Read every reviewer's file, and write the accepted set, if anything has changed."""
        # A loop, since another reviewer's server may save, and write a newer set, while this one writes.
        while (stamps := self._stamps()) != self._read_at:
            self.reviewers = read_reviewers(self.folder)
            self.min_reviewers = self._options.get("min_reviewers") or 1
            if self.reviewers:
                lines = (json.dumps(self._record(i), default=str) + "\n" for i in self.having("accepted"))
                Location.of(self.accepted_file).write("".join(lines).encode())
            self._read_at = stamps

    def verdicts(self, index: int) -> Mapping[str, Verdict]:
        about = self.marks[index]
        return {name: one.verdicts[about] for name, one in self.reviewers.items() if about in one.verdicts}

    def state(self, index: int) -> State:
        return state(self.verdicts(index).values(), self.min_reviewers)

    def having(self, wanted: State) -> list[int]:
        return [index for index in range(len(self.questions)) if self.state(index) == wanted]

    def _stamps(self) -> list[object]:
        files = [(file, file.stat()) for file in verdict_files(self.folder)]
        return [self._options.get("min_reviewers"), *((f, s.st_size, s.st_ctime_ns) for f, s in files)]

    def _record(self, index: int) -> dict[str, Any]:
        question, verdicts = self.questions[index], self.verdicts(index)
        edit = next((verdict.edit._asdict() for verdict in verdicts.values() if verdict.edit), {})
        review = {"review": {name: verdict.decision for name, verdict in verdicts.items()}}
        return as_record(replace(question, **edit), self._path) | self.extras[index] | review

    def _path(self, picture: Picture) -> str:
        file, home = picture.file, self._resolved(self.accepted_file.parent)
        if not file.is_local:
            return file.uri
        # Only the folder is resolved: the file itself may be a link into a store of nameless blobs.
        return Path(os.path.relpath(self._resolved(Path(file.parent.uri)) / file.name, home)).as_posix()
