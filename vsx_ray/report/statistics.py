"""Intervals and paired tests for all figures of a panel at once. docs/statistics.md gives the reasoning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from vsx_ray.report.panel import Panel, Sample

ALPHA = 0.05
# N trials without an event leave a rate of up to 3 / N, which is about two standard errors of 1.5 / N.
UNSEEN_EVENTS = 1.5
# Degrees of freedom assume that the seeds' variance came out as low as it does this often.
UNLUCKY_SEEDS = 0.25
ROUNDING = 1e-12


class Estimate(NamedTuple):
    """Each field has one entry per figure. Values are in percent or percentage points."""

    value: np.ndarray
    standard_error: np.ndarray
    degrees_of_freedom: np.ndarray
    # The standard deviation between seeds; NaN for a single one.
    spread: np.ndarray

    def margin(self, alpha: float = ALPHA) -> np.ndarray:
        return special.stdtrit(self.degrees_of_freedom, 1 - alpha / 2) * self.standard_error

    def p_value(self) -> np.ndarray:
        """Two-sided, against a true value of zero."""
        return 2 * special.stdtr(self.degrees_of_freedom, -np.abs(self.value) / self.standard_error)


def estimate(panel: Panel, seeds: Sequence[Sample], *, paired: bool = False) -> Estimate:
    """The mean over seeds of an accuracy or a paired difference, with the noise of images and of seeds."""
    values = np.array([panel.weights @ sample.means for sample in seeds])
    errors = np.array([sample.errors for sample in seeds], dtype=float)
    mean_errors = errors.mean(0)
    variance = ((panel.weights @ mean_errors) ** 2).mean(-1) + _unseen_variance(panel, mean_errors, paired)
    # Tasks can cancel exactly, as when every image has one of two questions right.
    variance = np.where(variance > ROUNDING, variance, _silent_variance(panel.effective_groups))
    freedom = np.maximum(panel.effective_groups - 1, 1)
    count = len(seeds)
    # Weighted sums leave dust, which would make 50 into 49.99999999999999.
    value = (100 * values.mean(0)).round(9) + 0.0
    if count == 1:
        return Estimate(value, 100 * np.sqrt(variance), freedom, np.full(len(freedom), np.nan))

    between = values.var(0, ddof=1)
    # Seeds also differ by which images they happen to get right. The bootstrap has counted that already.
    luck = ((panel.weights @ (errors - mean_errors)) ** 2).mean(-1).sum(0) / (count - 1)
    of_seeds = np.maximum(between - luck, 0) / count
    total = variance + of_seeds
    # Welch-Satterthwaite, at an upper bound of the seeds' variance: two or three often agree by luck.
    bound = between / count * (count - 1) / special.chdtri(count - 1, 1 - UNLUCKY_SEEDS)
    # Luck is in both terms. Taking half of it out of this one keeps coverage at 94%, at a moderate width.
    of_images = np.maximum(variance - luck / count / 2, variance / 2)
    freedom = (of_images + bound) ** 2 / (of_images**2 / freedom + bound**2 / (count - 1))
    return Estimate(value, 100 * np.sqrt(total), freedom.clip(1), 100 * np.sqrt(between))


def _unseen_variance(panel: Panel, errors: np.ndarray, paired: bool) -> np.ndarray:
    """What resampling cannot show: a stratum whose images all score alike is still uncertain."""
    seen = (errors**2).mean(-1)
    # One or two events are nearly as silent. For an accuracy, Wilson's interval allows for that.
    trials = np.where(seen > ROUNDING, panel.stratum_questions if paired else np.inf, panel.stratum_groups)
    return panel.weights**2 @ np.maximum(_silent_variance(trials) - seen, 0)


def _silent_variance(trials: np.ndarray) -> np.ndarray:
    return np.minimum(UNSEEN_EVENTS / trials, 0.5) ** 2


def accuracy_interval(panel: Panel, accuracy: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval, for as many independent questions as would be this precise (Korn and Graubard)."""
    share = (accuracy.value / 100).clip(0, 1)
    binomial = share * (1 - share)
    # At 0% or 100% nothing shows how alike one group's questions are, so each group counts once.
    size = np.where(
        binomial > ROUNDING, binomial / (accuracy.standard_error / 100) ** 2, panel.effective_groups
    )
    # Wilson's z² / size, with Student's t for z.
    pull = (accuracy.margin() / accuracy.standard_error) ** 2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * binomial + pull**2 / 4) / (1 + pull)
    low, high = ((100 * limit).round(9).clip(0, 100) for limit in (centre - half, centre + half))
    return np.minimum(low, accuracy.value), np.maximum(high, accuracy.value)


def holm_sidak(p_values: np.ndarray) -> np.ndarray:
    """The p-values of one family, corrected for their number."""
    order = np.argsort(p_values)
    remaining = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(-np.expm1(special.xlog1py(remaining, -p_values[order])))
    return adjusted
