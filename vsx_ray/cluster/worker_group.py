"""A Ray Train worker group that trains one adapter after another.

Starting workers, importing torch and quantising a base cost more than a small cell does, so they are done once.
"""

import asyncio
import errno
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray

from vsx_ray.cluster import ray_compat, worker
from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.cluster.workload import Failure, Step, Update
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.validation import LOSS
from vsx_ray.training.errors import Diverged, PassTooLarge
from vsx_ray.training.job import TrainingJob

# Steps are passed on in batches, since each batch costs the driver a write to MLflow.
_SECONDS_BETWEEN_UPDATES = 1
_WOULD_RECUR = (VsxError, AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError)


def failure_of(error: BaseException) -> Failure:
    """One worker's failure breaks the others' connections, so the most telling cause is looked for."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    for cause in causes:
        if isinstance(cause, PassTooLarge):
            return Failure(str(cause), retry_with=cause.changes)
    for cause in causes:
        recurs = isinstance(cause, _WOULD_RECUR) or type(cause).__name__ == "OutOfMemoryError"
        if recurs or getattr(cause, "errno", None) == errno.ENOSPC:
            return Failure(worker.describe(cause))
    return Failure(worker.describe(causes[0]), transient=True)


@dataclass
class _Attempt:
    update: Update = field(default_factory=Update)
    is_urgent: asyncio.Event = field(default_factory=asyncio.Event)
    # Whether to go on after the validation that is being judged.
    verdict: "asyncio.Future[bool] | None" = None

    def answer(self, go_on: bool) -> None:
        if self.verdict and not self.verdict.done():
            self.verdict.set_result(go_on)


class WorkerGroup:
    """An async actor that owns one Ray Train run, and carries jobs to its workers and their steps back."""

    def __init__(self, name: str, resources: WorkerResources, workers: int, run: worker.RunContext) -> None:
        self._name, self._resources, self._run = name, resources, run
        self._jobs: list[asyncio.Queue[tuple[str, TrainingJob] | None]] = [
            asyncio.Queue() for _ in range(workers)
        ]
        self._attempts: dict[str, _Attempt] = {}
        self._ready = asyncio.Event()
        self._failure: Failure | None = None

    async def run(self) -> Failure | None:
        """Returns once the group has been released or has failed."""
        loop_config = {"group": ray.get_runtime_context().current_actor}
        loop_config |= {"resources": self._resources, "run": self._run}
        try:
            await asyncio.to_thread(
                fit, _serve, loop_config, self._name, self._resources, len(self._jobs), self._run
            )
        except Exception as error:
            logging.getLogger(__name__).exception("A worker group failed")
            self._failure = failure_of(error)
            for attempt in list(self._attempts):
                await self.end(attempt, self._failure)
        return self._failure

    async def ready(self) -> None:
        await self._ready.wait()

    async def release(self) -> None:
        for jobs in self._jobs:
            jobs.put_nowait(None)

    async def submit(self, attempt: str, job: TrainingJob) -> None:
        for jobs in self._jobs:
            jobs.put_nowait((attempt, job))

    async def update(self, attempt: str) -> Update:
        """Asking for the next update is also the word to go on after a validation."""
        state = self._attempt(attempt)
        if self._failure:
            await self.end(attempt, self._failure)
        if not state.is_urgent.is_set():
            state.answer(True)
        while state.update == Update():
            with suppress(TimeoutError):
                await asyncio.wait_for(state.is_urgent.wait(), _SECONDS_BETWEEN_UPDATES)
        update, state.update = state.update, Update()
        state.is_urgent.clear()
        if update.ended:
            del self._attempts[attempt]
        return update

    async def stop(self, attempt: str) -> None:
        self._attempt(attempt).answer(False)

    # The workers call the rest.

    async def next_job(self, rank: int) -> tuple[str, TrainingJob] | None:
        self._ready.set()
        return await self._jobs[rank].get()

    async def note_encoded(self, attempt: str) -> None:
        self._attempt(attempt).update.pictures_encoded += 1

    async def report(self, attempt: str, step: Step) -> bool:
        state = self._attempt(attempt)
        state.update.steps.append(step)
        if LOSS not in step:
            return True
        state.verdict = asyncio.get_running_loop().create_future()
        state.is_urgent.set()
        return await state.verdict

    async def end(self, attempt: str, failure: Failure | None) -> None:
        state = self._attempt(attempt)
        if not state.update.ended:
            state.update.ended, state.update.failure = True, failure
        state.is_urgent.set()

    def _attempt(self, attempt: str) -> _Attempt:
        return self._attempts.setdefault(attempt, _Attempt())


def fit(
    loop: Callable[[dict[str, Any]], None],
    loop_config: dict[str, Any],
    name: str,
    resources: WorkerResources,
    workers: int,
    run: worker.RunContext,
) -> None:
    """Runs `loop` on each worker of a new process group."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig

    ray_compat.torch_trainer(
        loop,
        placement_group=name,
        backend=worker.collective_backend(resources),
        has_dashboard=not run.private,
        train_loop_config=loop_config,
        scaling_config=ScalingConfig(
            num_workers=workers, use_gpu=resources.gpu, resources_per_worker={"CPU": resources.cpus}
        ),
        # Train would restart the group without the job that it held; the dispatcher retries instead.
        run_config=RunConfig(
            name=name,
            storage_path=run.scratch,
            failure_config=FailureConfig(max_preemption_failures=0),  # type: ignore[call-arg]
        ),
    ).fit()


def _serve(config: dict[str, Any]) -> None:
    group, device = config["group"], worker.start(config["resources"], config["run"])

    import torch.distributed as dist

    from vsx_ray.models.local import LocalModel
    from vsx_ray.models.memory import release_memory

    rank, model = dist.get_rank(), None
    while submitted := ray.get(group.next_job.remote(rank)):
        attempt, job = submitted
        # ZeRO-3 splits the base's own weights, so that base serves one cell only.
        splits = job.recipe.train.deepspeed.stage == 3
        if model is None or splits:
            model = None
            release_memory()
            model = LocalModel.load(job.source, job.cache, device, shardable=splits, together=True)
        failure = None
        try:
            _train(model, job, group, attempt)
        except Diverged as error:  # Every rank raises it at the same step.
            logging.getLogger(__name__).exception("A training diverged")
            failure = Failure(str(error), diverged=True, group_survives=True)
        if splits:
            model = None
        release_memory()
        dist.barrier()
        if rank == 0:
            ray.get(group.end.remote(attempt, failure))


def _train(model: Any, job: TrainingJob, group: Any, attempt: str) -> None:
    # Imported after the model has loaded: DeepSpeed imports bitsandbytes, which loading imports in its own way.
    from vsx_ray.training.loop import train

    model.prepare(job.cached_pictures, lambda: ray.get(group.note_encoded.remote(attempt)))
    train(model, job, report=lambda step: ray.get(group.report.remote(attempt, step)))
