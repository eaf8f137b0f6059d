"""A set of questions, the figures that can be computed on it, and their bootstrap over groups of images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from vsx_ray.evaluation.averages import GROUPS, averages

ALL = "all"
RESAMPLES = 2000


class Figure(NamedTuple):
    """One number of a table: a sensor or `all`, and a task, one of the paper's averages or `all`."""

    sensor: str
    task: str
    # For an average: its tasks that have no questions.
    missing: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Sample:
    """A mean in each stratum, and how far each bootstrap resample lands from it."""

    means: np.ndarray  # [strata]
    errors: np.ndarray  # [strata, resamples]

    def __sub__(self, other: Sample) -> Sample:
        return Sample(self.means - other.means, self.errors - other.errors)


class Panel:
    """Questions that several cells answered. A stratum is one task of one sensor.

    Every figure is a weighted sum of stratum means, and every cell is resampled with the same weights,
    so any difference of samples is a paired one. An image and its look-alikes are one group, with one weight.
    """

    def __init__(self, questions: pd.DataFrame, *, paper_averages: bool) -> None:
        """`questions` has a row per question, with `sensor`, `task`, `image` and perhaps `lookalikes`."""
        self._stratum, strata = pd.MultiIndex.from_frame(questions[["sensor", "task"]]).factorize(sort=True)
        named = questions.reindex(columns=["lookalikes"], fill_value="")["lookalikes"].fillna("")
        self._group, _ = pd.factorize(named.where(named != "", questions["image"]), sort=True)
        self._counts = self._tally(self._group)
        self.stratum_questions = self._counts.sum(0)
        self._shares = self._counts / self.stratum_questions
        self.stratum_groups = 1 / (self._shares**2).sum(0)

        weights = _figure_weights(list(strata), self.stratum_questions, paper_averages)
        self.figures = list(weights)
        self.weights = np.array(list(weights.values()))  # [figures, strata]
        self.questions = ((self.weights > 0) @ self.stratum_questions).astype(int)
        self.images = (self._tally(pd.factorize(questions["image"])[0]) @ self.weights.T > 0).sum(0)
        self.groups = (self._counts @ self.weights.T > 0).sum(0)
        # Kish's effective number: a group that holds most of the questions is most of the evidence.
        self.effective_groups = 1 / ((self._shares @ self.weights.T) ** 2).sum(0)

    def _tally(self, owner: np.ndarray) -> np.ndarray:
        """[owners, strata]: how many questions each image or group has in each stratum."""
        counts = np.zeros((owner.max() + 1, self._stratum.max() + 1))
        np.add.at(counts, (owner, self._stratum), 1)
        return counts

    def percent(self, shares: pd.Series | np.ndarray) -> np.ndarray:
        """Each figure's mean of a share per question."""
        means = np.bincount(self._stratum, np.asarray(shares, float)) / self.stratum_questions
        return (100 * self.weights @ means).round(9)

    def resample(self, correct: np.ndarray) -> list[Sample]:
        """A sample for each row of `correct`, which is [cells, questions]."""
        # The Bayesian bootstrap: its weights are never zero, so no resample loses a rare task.
        draws = np.random.default_rng(0).standard_exponential(
            (len(self._counts), RESAMPLES), dtype=np.float32
        )
        means = np.empty((len(correct), len(self.stratum_questions)))
        errors = np.empty((*means.shape, RESAMPLES), dtype=np.float32)
        for stratum, size in enumerate(self.stratum_groups):
            inside = self._stratum == stratum
            groups, group = np.unique(self._group[inside], return_inverse=True)
            counts = self._counts[groups, stratum]
            right = np.array([np.bincount(group, row) for row in correct[:, inside]])
            means[:, stratum] = right.sum(1) / counts.sum()
            residuals = (right - means[:, [stratum]] * counts).astype(np.float32)
            # With G groups this bootstrap's variance is too small by (G - 1) / (G + 1).
            widen = np.sqrt((size + 1) / max(size - 1, 1))
            weights = draws[groups]
            errors[:, stratum] = widen * (residuals @ weights) / (counts.astype(np.float32) @ weights)
        return [Sample(*pair) for pair in zip(means, errors, strict=True)]


def _figure_weights(
    strata: list[tuple[str, str]], questions: np.ndarray, paper_averages: bool
) -> Mapping[Figure, np.ndarray]:
    sensors, tasks = (np.array(names, dtype=object) for names in zip(*strata, strict=True))
    weights: dict[Figure, np.ndarray] = {}
    for sensor in [*dict.fromkeys(sensors), ALL]:
        pooled = questions * ((sensors == sensor) | (sensor == ALL))
        by_task = {task: pooled * (tasks == task) for task in sorted(set(tasks[pooled > 0]))}
        by_task = {task: counts / counts.sum() for task, counts in by_task.items()}
        weights |= {Figure(sensor, task): share for task, share in by_task.items()}
        if paper_averages:
            for group, average in averages(dict.fromkeys(by_task, 0.0)).items():
                present = [by_task[task] for task in GROUPS[group] if task not in average.missing]
                weights[Figure(sensor, group, average.missing)] = np.mean(present, axis=0)
        weights[Figure(sensor, ALL)] = pooled / pooled.sum()
    return weights
