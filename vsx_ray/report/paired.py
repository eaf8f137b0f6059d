"""One cell's answers, and what can be said of their difference from another's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vsx_ray.report.panel import Panel, Sample
from vsx_ray.report.statistics import Estimate, estimate


@dataclass(frozen=True, slots=True)
class Answers:
    """How one cell did on one benchmark."""

    panel: Panel
    sample: Sample
    # Each rate, such as that of unreadable replies, in percent, with one entry per figure.
    rates: dict[str, np.ndarray]
    # One entry per question.
    correct: np.ndarray
    unanswered: np.ndarray


@dataclass(frozen=True)
class Paired:
    """Each result has one entry per figure of the panel."""

    # For each seed, two cells' answers. Their answers to a second benchmark may follow, whose gap is subtracted.
    seeds: list[list[Answers]]

    @property
    def panel(self) -> Panel:
        return self.seeds[0][0].panel

    def difference(self) -> Estimate:
        return estimate(self.panel, self._gaps(lambda ours, theirs: ours.sample - theirs.sample), paired=True)

    def from_unanswered(self) -> np.ndarray:
        """The part of the difference that is on questions to which either cell gave no answer."""
        gaps = self._gaps(
            lambda ours, theirs: (ours.correct - theirs.correct) * (ours.unanswered | theirs.unanswered)
        )
        return self.panel.percent(np.mean(gaps, axis=0))

    def disagreement(self) -> np.ndarray:
        """The percent of questions that only one of the two cells got right."""
        pairs = [pair for answers in self.seeds for pair in zip(answers[::2], answers[1::2], strict=True)]
        return self.panel.percent(np.mean([ours.correct != theirs.correct for ours, theirs in pairs], axis=0))

    def _gaps(self, gap: Callable[[Answers, Answers], Any]) -> list[Any]:
        return [gap(*one[:2]) - gap(*one[2:]) if one[2:] else gap(*one) for one in self.seeds]
