"""Ray Tune schedules the cells: one trial each, as many at once as fit."""

from typing import Any

import ray
from ray import tune

from vsx_ray.cluster.capacity import Demand, beside_the_driver
from vsx_ray.cluster.crew import EVENTS, Crew, Failure, Setting
from vsx_ray.cluster.worker import describe
from vsx_ray.training.job import TrainingJob

# A lost worker costs one attempt; each continues from the last checkpoint.
_ATTEMPTS = 4


class _Trial(tune.Trainable):
    """Tune reuses this actor for later cells, and with it the crew."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], setting: Setting, jobs: dict[str, tuple[TrainingJob, Demand]]
    ) -> None:
        self._setting, self._jobs = setting, jobs
        self._crew: Crew | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        job, demand = self._jobs[self.config["cell"]]
        for _ in range(_ATTEMPTS):
            wanted = self._setting.mark.exists() and not job.record()
            failure = self._train(job, demand) if wanted else None
            if not (failure and failure.transient):
                break
        ray.get(self._setting.mailbox.put.remote([EVENTS], (job.id, failure)))
        return {"done": True, "failed": failure is not None}

    def _train(self, job: TrainingJob, demand: Demand) -> Failure | None:
        shape = (demand, job.resources.train_workers)
        if self._crew and self._crew.shape != shape:
            self.cleanup()
        self._crew = self._crew or Crew(self._setting, *shape)
        if failure := self._crew.train(job):
            self._crew = None
        return failure

    def cleanup(self) -> None:
        if self._crew:
            self._crew.dismiss()
        self._crew = None


def train_all(setting: Setting, jobs: list[tuple[TrainingJob, Demand]], at_once: int) -> None:
    """Sends each job's steps, and then None or its failure, to the mailbox."""
    # One model's cells together, so that crews keep their base; the longest first, so that none ends alone.
    jobs = sorted(
        jobs, key=lambda pair: (pair[0].source.name, -pair[0].steps * (1 + (pair[0].recipe.train.k or 0)))
    )
    trainable = tune.with_parameters(
        _Trial, setting=setting, jobs={job.id: (job, demand) for job, demand in jobs}
    )
    results: Any = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([beside_the_driver()])),
        param_space={"cell": tune.grid_search([job.id for job, _ in jobs])},
        tune_config=tune.TuneConfig(max_concurrent_trials=at_once, reuse_actors=True),
        run_config=tune.RunConfig(
            name="cells",
            storage_path=setting.scratch,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=1),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    for result in results:
        if result.error and result.config:
            failure = Failure(describe(result.error), transient=True)
            ray.get(setting.mailbox.put.remote([EVENTS], (result.config["cell"], failure)))
