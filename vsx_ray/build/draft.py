"""What the steps of a build hand to each other."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from vsx_ray.build.evidence import Evidence
from vsx_ray.data.record import Picture


class Frame(NamedTuple):
    picture: Picture
    evidence: Evidence | None = None

    @property
    def path(self) -> Path:
        return Path(self.picture.file.uri)


class Draft(NamedTuple):
    frame: Frame
    task: str
    question: str
    answer: str
    negatives: tuple[str, ...]
    made_by: str
    # A writing model's plan for the question.
    strategy: str | None = None


class LeftOut:
    """Everything that did not become a question, and why."""

    def __init__(self) -> None:
        self.entries: list[dict[str, str]] = []

    def add(self, what: object, reason: str, detail: object = "") -> None:
        self.entries.append({"what": str(what), "reason": reason, "detail": str(detail)})

    def lines(self) -> list[str]:
        """Each reason with its count and one example."""
        examples = {entry["reason"]: entry for entry in reversed(self.entries)}
        return [
            f"{count:,} × {reason}, e.g. "
            + ": ".join(filter(None, [examples[reason]["what"], examples[reason]["detail"][:200]]))
            for reason, count in Counter(entry["reason"] for entry in self.entries).most_common()
        ]
