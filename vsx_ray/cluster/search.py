"""The search of one grid point, on Tune's Optuna searcher and its ASHA scheduler. It needs no cluster.

Both are fed in the order of the trials' numbers, whichever trial reports first. So the trials, their stops and the
winner depend on the stored curves alone: not on the number of workers, on kills, or on how many trials follow.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from vsx_ray.config.search import MAX_TRIALS, Range, SearchSettings
from vsx_ray.evaluation.validation import LOSS, best_step, rank
from vsx_ray.training.job import TrainingJob

Step = dict[str, float]
# ASHA keeps the best third of the trials after a ninth of the run, and again after a third.
_RUN, _RUNGS, _REDUCTION = 9, (1, 3), 3
# Optuna draws a trial from the results of all but the last few before it, so this many can run at once.
_OPTUNA_AT_ONCE = 4
_REDRAWS = 20


@dataclass
class Curve:
    """What is known of one training."""

    validations: dict[float, Step] = field(default_factory=dict)
    # How many steps it took, once it has left an adapter.
    finished_at: int | None = None
    divergence: str | None = None

    @classmethod
    def stored(cls, job: TrainingJob) -> "Curve":
        steps = job.steps_so_far()
        curve = cls(finished_at=len(steps) if job.record() else None, divergence=job.divergence())
        curve.add(steps)
        return curve

    @property
    def has_ended(self) -> bool:
        return self.finished_at is not None or self.divergence is not None

    def add(self, steps: list[Step]) -> None:
        self.validations |= {step["step"]: step for step in steps if LOSS in step}


@dataclass
class Trial:
    number: int
    values: dict[str, Any]
    job: TrainingJob
    curve: Curve
    # The step at which ASHA stopped it. What it did while that decision waited for earlier trials does not count.
    stopped_at: int | None = None

    @property
    def trial_id(self) -> str:
        return str(self.number)

    @property
    def validations(self) -> list[Step]:
        last = self.stopped_at or math.inf
        return [step for number, step in sorted(self.curve.validations.items()) if number <= last]

    @property
    def has_adapter(self) -> bool:
        return self.stopped_at is None and self.curve.finished_at is not None


class Search:
    def __init__(self, settings: SearchSettings, job_for: Callable[[dict[str, Any]], TrainingJob]) -> None:
        self.settings, self._job_for = settings, job_for
        self.trials: list[Trial] = []
        self._curves: dict[str, Curve] = {}
        self._asha = ASHAScheduler("time", "rank", "max", _RUN, _RUNGS[0], _REDUCTION, stop_last_trials=False)
        # For each rung, how many trials it has dealt with.
        self._judged = dict.fromkeys(_RUNGS if settings.scheduler == "asha" else (), 0)
        self._draws = _Draws(settings)
        self.trial_count = settings.budget
        self._advance()

    def wanted(self) -> list[TrainingJob]:
        going = [one for one in self.trials if one.stopped_at is None and not one.curve.has_ended]
        return list({trial.job.id: trial.job for trial in going}.values())

    def is_settled(self, trial: Trial) -> bool:
        is_judged = all(trial.number < count for count in self._judged.values())
        return trial.stopped_at is not None or (trial.curve.has_ended and is_judged)

    @property
    def winner(self) -> Trial | None:
        """Once nothing is wanted: the best trial, or None if they all diverged."""
        return max((trial for trial in self.trials if trial.has_adapter), key=self._rank, default=None)

    def add_steps(self, job: TrainingJob, steps: list[Step]) -> None:
        if job.id in self._curves and any(LOSS in step for step in steps):
            self._curves[job.id].add(steps)
            self._advance()

    def note_end(self, job: TrainingJob) -> None:
        if curve := self._curves.get(job.id):
            vars(curve).update(vars(Curve.stored(job)))
            self._advance()

    def _rank(self, trial: Trial, until: float = math.inf) -> float:
        best = best_step([step for step in trial.validations if step["step"] <= until], self.settings.metric)
        return rank(best, self.settings.metric) if best else -math.inf

    def _advance(self) -> None:
        self._judge()
        while len(self.trials) < self.trial_count and self._draw():
            self._judge()
        # A trial that diverges late may have had every other one stopped. The best of those then goes on.
        while not self.wanted() and not self.winner:
            stopped = [trial for trial in self.trials if trial.stopped_at]
            if not stopped:
                return
            max(stopped, key=self._rank).stopped_at = None

    def _draw(self) -> bool:
        number = len(self.trials)
        if self._draws.learns and number >= _OPTUNA_AT_ONCE:
            earlier = self.trials[number - _OPTUNA_AT_ONCE]
            if not self.is_settled(earlier):
                return False
            is_sound = earlier.stopped_at or earlier.curve.divergence is None
            self._draws.tell(earlier.number, self._rank(earlier) if is_sound else -math.inf)
        values = self._draws.draw(number)
        job = self._job_for(values)
        if job.id not in self._curves:
            self._curves[job.id] = Curve.stored(job)
        trial: Any = Trial(number, values, job, self._curves[job.id])
        self.trials.append(trial)
        self._asha.on_trial_add(None, trial)  # type: ignore[arg-type]
        return True

    def _judge(self) -> None:
        reached = len(self.trials)
        for rung in self._judged:
            while self._judged[rung] < reached and self._judge_at(rung, self.trials[self._judged[rung]]):
                self._judged[rung] += 1
            reached = self._judged[rung]

    def _judge_at(self, rung: int, trial: Any) -> bool:
        """False while the trial is still on its way to this rung."""
        if trial.stopped_at:
            return True
        step = next(step for step in trial.job.validation_steps if step * _RUN >= rung * trial.job.steps)
        if step not in trial.curve.validations:
            return trial.curve.has_ended
        result = {"time": rung, "rank": self._rank(trial, step)}
        decision = self._asha.on_trial_result(None, trial, result)  # type: ignore[arg-type]
        if decision == ASHAScheduler.STOP and step < trial.job.steps:
            trial.stopped_at = step
        return True


class _Draws:
    """Each trial's values. A list is searched by position, since Optuna takes only plain values as choices."""

    def __init__(self, settings: SearchSettings) -> None:
        self._space = space = settings.space
        lists = [one for one in space.values() if isinstance(one, list)]
        self.learns = settings.algorithm == "optuna"
        is_listed = len(lists) == len(space) and settings.size <= MAX_TRIALS
        self._grid = _shuffled_grid(lists, settings.seed) if is_listed else None
        self._drawn: list[dict[str, Any]] = []
        self._ids: dict[int, str] = {}
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(settings.seed)
        if self.learns:
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=_OPTUNA_AT_ONCE, seed=settings.seed, constant_liar=True
            )
        distributions = {key: _distribution(one) for key, one in sorted(space.items())}
        self._searcher = OptunaSearch(distributions, "rank", "max", sampler=sampler)

    def draw(self, number: int) -> dict[str, Any]:
        drawn = self._suggestion(number) if self.learns or not self._grid else None
        if self._grid and (drawn is None or drawn in self._drawn):
            self._ids.pop(number, None)
            points = (dict(zip(self._space, point, strict=True)) for point in self._grid)
            drawn = next(point for point in points if point not in self._drawn)
        assert drawn is not None
        self._drawn.append(drawn)
        return {
            key: one[drawn[key]] if isinstance(one, list) else drawn[key] for key, one in self._space.items()
        }

    def tell(self, number: int, value: float) -> None:
        if number in self._ids:
            self._searcher.on_trial_complete(self._ids[number], {"rank": value})

    def _suggestion(self, number: int) -> dict[str, Any] | None:
        """Values that were tried before would waste a trial, so a few more are asked for."""
        for attempt in range(_REDRAWS):
            name = f"{number}.{attempt}"
            drawn = self._searcher.suggest(name)
            if drawn not in self._drawn:
                self._ids[number] = name
                break
            self._searcher.on_trial_complete(name, error=True)
        return drawn


def _shuffled_grid(lists: list[list[Any]], seed: int) -> Iterator[tuple[int, ...]]:
    """In a rising order every trial might beat the last, and ASHA would stop none."""
    points = list(itertools.product(*(range(len(one)) for one in lists)))
    random.Random(seed).shuffle(points)
    return iter(points)


def _distribution(values: Range | list[Any]) -> optuna.distributions.BaseDistribution:
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    if values.integer:
        return optuna.distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, log=values.log)
