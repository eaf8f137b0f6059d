"""A search for each point of the grid: its trials train the point's first seed, and its winner sets every seed."""

from collections import defaultdict
from typing import Any

from vsx_ray.cluster.workload import Failure
from vsx_ray.evaluation.validation import ACCURACY, LOSS, best_step
from vsx_ray.experiment.inputs import Inputs
from vsx_ray.experiment.plan import CellPlan, Plan, plan_cell
from vsx_ray.report.manifest import TrialInfo
from vsx_ray.training.job import TrainingJob


def searches_of(plan: Plan) -> list[PointSearch]:
    points = defaultdict(list)
    for one in plan.cells:
        if one.cell.search:
            points[one.cell.point].append(one)
    return [PointSearch(cells, plan.inputs) for cells in points.values()]


class PointSearch:
    def __init__(self, cells: list[CellPlan], inputs: Inputs) -> None:
        # The lowest seed, so that adding seeds or reordering them repeats no trial.
        self._first = min(
            (one.cell for one in cells), key=lambda cell: cell.recipe.train.seed if cell.recipe else 0
        )
        self._cells, self._inputs = cells, inputs
        self.name = self._first.point
        self.error: str | None = None
        self.chosen: dict[str, Any] = {}
        self._settled: list[tuple[TrialInfo, TrainingJob]] | None = None
        self._replay()

    @property
    def trial_count(self) -> int:
        return self._search.trial_count

    def has(self, job: TrainingJob) -> bool:
        return any(trial.job.id == job.id for trial in self._search.trials)

    def training_ids(self) -> list[str]:
        return [trial.job.id for trial in self._search.trials]

    def wanted(self) -> list[TrainingJob]:
        return [] if self.error else self._search.wanted()

    def add_steps(self, job: TrainingJob, steps: list[dict[str, float]]) -> None:
        if any(LOSS in step for step in steps):
            self._search.add_steps(job, steps)
            self._is_as_stored, self._settled = False, None

    def note_end(self, job: TrainingJob, failure: Failure | None) -> None:
        """Divergence is a result. Any other failure leaves the search unfinished, so that a rerun completes it."""
        if failure and not failure.diverged:
            self.error = f"A trial of its search failed: {failure.message}"
            return
        if failure:
            job.note_divergence(failure.message)
        self._search.note_end(job)
        self._is_as_stored, self._settled = False, None

    def has_ended(self) -> bool:
        if not self.wanted() and not self.error and not self._is_as_stored:
            # On a GPU, steps that are repeated after a kill can round otherwise. What is stored decides.
            self._replay()
        if self.wanted():
            return False
        self._settled = None
        if winner := self._search.winner:
            self.chosen = {} if self.error else winner.values
        elif not self.error:
            self.error = f"Every trial of its search diverged: {self._search.trials[0].curve.divergence}"
        return True

    def cells(self) -> list[CellPlan]:
        if self.error:
            return self._cells
        return [plan_cell(one.cell.with_values(self.chosen), self._inputs) for one in self._cells]

    def settled_trials(self) -> list[tuple[TrialInfo, TrainingJob]]:
        if self._settled is None:
            self._settled = self._describe_settled()
        return self._settled

    def _describe_settled(self) -> list[tuple[TrialInfo, TrainingJob]]:
        search, found = self._search, []
        winner, metric = search.winner if self.chosen else None, search.settings.metric
        for trial in filter(search.is_settled, search.trials):
            best, curve = best_step(trial.validations, metric), trial.curve
            steps = trial.stopped_at or curve.finished_at or int(max(curve.validations, default=0))
            info = TrialInfo(
                trial=f"{self.name} trial {trial.number + 1}",
                cells=[one.cell.name for one in self._cells],
                objective=trial.job.recipe.train.objective,
                settings=trial.values,
                key=trial.job.id,
                steps=steps,
                validation=best[ACCURACY if metric == "accuracy" else LOSS] if best else None,
                validations=trial.validations,
                stopped_early=steps < trial.job.steps,
                chosen=trial is winner,
                error=None if trial.stopped_at else curve.divergence,
            )
            found.append((info, trial.job))
        return found

    def _replay(self) -> None:
        from vsx_ray.cluster.search import Search  # Tune and Optuna take seconds to import.

        assert self._first.search
        self._search, self._is_as_stored = Search(self._first.search, self._job_for), True
        self._settled = None

    def _job_for(self, values: dict[str, Any]) -> TrainingJob:
        job = plan_cell(self._first.with_values(values), self._inputs).training
        assert job
        return job
