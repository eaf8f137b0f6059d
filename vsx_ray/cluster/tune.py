"""Each training is a Ray Tune trial, with its settings as the config and its steps as the results."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from vsx_ray.cluster.ray_compat import beside_the_driver, remove_placement_group
from vsx_ray.cluster.worker import RunContext
from vsx_ray.cluster.workload import Failure, Update

if TYPE_CHECKING:
    from vsx_ray.cluster.trainings import Trainings

# The scheduler decides how many trials there are; Tune is only kept from holding them back.
_MOST_TRIALS_AT_ONCE = 10_000


class _Trial(tune.Trainable):
    """Follows a training on a worker group. It holds no CPU, which those workers might need."""

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            group = ray.get_actor(self.config["worker_group"])
            update: Any = ray.get(group.update.remote(self.trial_id))
        except ray.exceptions.RayActorError, ValueError:
            update = Update(ended=True, failure=Failure("Its worker group was lost.", transient=True))
        metrics = update.steps[-1] if update.steps else {}
        place = ray.get_runtime_context().get_placement_group_id()
        return metrics | {"update": update, "done": update.ended, "placement_group": place}


class _Suggestions(Searcher):
    """Tune asks for a new trial on each turn of its loop, which thereby drives the whole sweep."""

    def __init__(self, trainings: "Trainings", advance: Callable[[], None]) -> None:
        super().__init__()
        self._trainings, self._advance = trainings, advance

    def set_search_properties(self, *_: Any, **__: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        self._advance()
        return self._trainings.next_trial(trial_id) or (None if self._trainings.remain() else self.FINISHED)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        lost = Update(ended=True, failure=Failure("Its trial was lost.", transient=True))
        self._trainings.on_trial_end(trial_id, lost if error else result["update"])


class _EarlyStopping(FIFOScheduler):
    """Each point of the grid has an ASHA of its own, in `search.py`. This passes their decisions to Tune."""

    def __init__(self, trainings: "Trainings") -> None:
        super().__init__()
        self._trainings = trainings
        self.placement_groups: set[str] = set()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        self.placement_groups.add(result["placement_group"])
        return self.CONTINUE if self._trainings.on_update(trial.trial_id, result["update"]) else self.STOP


def run_trials(trainings: "Trainings", advance: Callable[[], None], run: RunContext) -> None:
    """Returns when no training is left."""
    scheduler = _EarlyStopping(trainings)
    try:
        # `Tuner` would pickle the searcher, and with it the whole running sweep.
        tune.run(
            _Trial,
            name="trials",
            storage_path=run.scratch,
            search_alg=_Suggestions(trainings, advance),
            scheduler=scheduler,
            num_samples=-1,
            max_concurrent_trials=_MOST_TRIALS_AT_ONCE,
            resources_per_trial=tune.PlacementGroupFactory([beside_the_driver()]),
            reuse_actors=True,
            raise_on_failed_trial=False,
            trial_dirname_creator=lambda trial: trial.trial_id,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
            # In a notebook, the reporter that Tune picks erases what the cell has shown so far.
            progress_reporter=tune.CLIReporter() if "ipykernel" in sys.modules else None,
        )
    except KeyboardInterrupt:
        # Tune ends its trials after an error, but not after this.
        for group in () if run.private else scheduler.placement_groups:
            remove_placement_group(group)
        raise
