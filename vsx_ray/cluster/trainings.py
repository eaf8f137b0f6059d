"""The driver's side of training: worker groups, the trials on them, and new attempts after a lost worker."""

from collections import Counter, deque
from dataclasses import dataclass, replace
from typing import Any

import ray

from vsx_ray.cluster.actors import Actor, Actors, has_come
from vsx_ray.cluster.scheduler import Group, GroupShape
from vsx_ray.cluster.shard_queue import ATTEMPTS
from vsx_ray.cluster.worker import RunContext
from vsx_ray.cluster.worker_group import WorkerGroup, failure_of
from vsx_ray.cluster.workload import Failure, Update, Workload
from vsx_ray.evaluation.validation import LOSS
from vsx_ray.storage import eventually
from vsx_ray.training.job import TrainingJob


@dataclass
class _HeldGroup:
    actor: Actor
    shape: GroupShape
    readiness: Any
    ready: bool = False
    job: TrainingJob | None = None
    has_reported: bool = False


class Trainings:
    def __init__(self, workload: Workload, actors: Actors, run: RunContext) -> None:
        self._workload, self._actors, self._run = workload, actors, run
        self._groups: dict[str, _HeldGroup] = {}
        self._without_trial: deque[_HeldGroup] = deque()
        self._trials: dict[str, _HeldGroup] = {}
        self._losses: Counter[str] = Counter()
        self._smaller_passes: dict[str, dict[str, Any]] = {}

    def remain(self) -> bool:
        return bool(self._trials or self._without_trial or self._workload.trainings())

    def waiting(self) -> list[TrainingJob]:
        running = {group.job.id for group in self._groups.values() if group.job}
        return [job for job in self._workload.trainings() if job.id not in running]

    def groups(self) -> list[Group]:
        return [Group(name, one.shape, one.ready, one.job is not None) for name, one in self._groups.items()]

    def loading_workers(self) -> int:
        return sum(one.shape.workers for one in self._groups.values() if one.job and not one.has_reported)

    def read_groups(self) -> list[tuple[GroupShape, Failure]]:
        """Notes which groups have become ready or have ended. Returns those that failed before they were ready."""
        failed = []
        for name, group in list(self._groups.items()):
            if group.job is None and has_come(group.actor.run):
                self._actors.kill(self._groups.pop(name).actor)
                try:
                    failure = ray.get(group.actor.run)
                except ray.exceptions.RayError as error:
                    failure = failure_of(error)
                if failure and not group.ready:
                    failed.append((group.shape, failure))
            elif not group.ready:
                group.ready = has_come(group.readiness)
        return failed

    def start_group(self, shape: GroupShape) -> None:
        name = self._actors.new_name()
        actor = self._actors.start(WorkerGroup, name, name, shape.kind.resources, shape.workers, self._run)
        actor.run = actor.handle.run.remote()
        self._groups[name] = _HeldGroup(actor, shape, actor.handle.ready.remote())

    def release(self, name: str) -> None:
        if group := self._groups.pop(name, None):
            (self._actors.release if group.ready else self._actors.kill)(group.actor)

    def assign(self, job: TrainingJob, name: str) -> None:
        if job.record():  # Another sweep on the same output has trained it meanwhile.
            self._workload.on_training_end(job, None)
            return
        resources = job.resources.model_copy(update=self._smaller_passes.get(job.id))
        self._groups[name].job = replace(job, resources=resources)
        self._without_trial.append(self._groups[name])

    def fail(self, job: TrainingJob, failure: Failure) -> None:
        """After a lost worker the training waits again, and then continues from its checkpoint."""
        if failure.retry_with:
            self._smaller_passes[job.id] = failure.retry_with
            return
        self._losses[job.id] += 1
        if not failure.transient or self._losses[job.id] >= ATTEMPTS:
            self._workload.on_training_end(job, failure)

    # Tune calls the rest.

    def next_trial(self, trial_id: str) -> dict[str, Any] | None:
        if not self._without_trial:
            return None
        group = self._trials[trial_id] = self._without_trial.popleft()
        assert group.job
        group.actor.handle.submit.remote(trial_id, group.job)
        return {
            "model": group.job.source.name,
            **group.job.recipe.settings(),
            "worker_group": group.actor.name,
        }

    def on_update(self, trial_id: str, update: Update) -> bool:
        group = self._trials[trial_id]
        assert group.job
        group.has_reported = True
        wanted = self._workload.on_update(group.job, update)
        # A training can be stopped only where it waits: at a validation, and not its last.
        last = update.steps[-1] if update.steps else {}
        return wanted or LOSS not in last or last["step"] == group.job.steps

    def on_trial_end(self, trial_id: str, update: Update) -> None:
        group = self._trials.pop(trial_id)
        job, group.job = group.job, None
        assert job
        if not update.ended:
            group.actor.handle.stop.remote(trial_id)
            return
        self._workload.on_update(job, update)
        if update.failure and not update.failure.group_survives:
            self._actors.kill(self._groups.pop(group.actor.name).actor)
        # The worker may have been lost after its adapter was complete.
        if job.record() if update.failure else eventually(job.record):
            self._workload.on_training_end(job, None)
        else:
            self.fail(job, update.failure or Failure(f"The driver cannot see its adapter in {job.adapter}."))
