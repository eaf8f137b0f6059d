"""A Ray Train worker group that trains one cell after another.

Starting workers, importing torch and quantising a base cost more than a small cell does, so they are done once.
"""

import errno
import logging
import threading
import uuid
from dataclasses import dataclass
from typing import Any

import ray

from vsx_ray.cluster import worker
from vsx_ray.cluster.capacity import Demand
from vsx_ray.cluster.leftovers import Lease
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob

EVENTS = "events"
ENCODED = "encoded a picture"
_STOP_SECONDS = 30
_WOULD_RECUR = (VsxError, AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError)


@dataclass(frozen=True)
class Setting:
    """What all of a sweep's workers have in common."""

    mailbox: Any
    mark: Location
    scratch: str
    one_node: bool


@dataclass(frozen=True)
class Failure:
    message: str
    # A lost worker or node, as opposed to something that would happen again.
    transient: bool


class Crew:
    def __init__(self, setting: Setting, demand: Demand, workers: int) -> None:
        self.shape = (demand, workers)
        self._setting, self._name = setting, uuid.uuid4().hex
        self._inboxes = [f"{self._name}/{rank}" for rank in range(workers)]
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()

    def train(self, job: TrainingJob) -> Failure | None:
        """After a failure, the crew is gone."""
        mailbox = self._setting.mailbox
        mailbox.put.remote(self._inboxes, job)
        return ray.get(mailbox.get.remote(self._name))

    def dismiss(self) -> None:
        self._setting.mailbox.put.remote(self._inboxes, None)
        self._thread.join(_STOP_SECONDS)

    def _fit(self) -> None:
        from ray.train import FailureConfig, RunConfig, ScalingConfig

        from vsx_ray.cluster.trainer import Trainer, torch_config

        setting, (demand, workers) = self._setting, self.shape
        try:
            Trainer(
                _serve,
                train_loop_config={"setting": setting, "name": self._name, "demand": demand},
                torch_config=torch_config(
                    f"{setting.scratch}/{self._name}.store" if setting.one_node else None
                ),
                scaling_config=ScalingConfig(
                    num_workers=workers, use_gpu=demand.gpu, resources_per_worker={"CPU": demand.cpus}
                ),
                # Train would restart the group without the job that it held; the trial retries instead.
                run_config=RunConfig(
                    name=self._name,
                    storage_path=setting.scratch,
                    failure_config=FailureConfig(max_preemption_failures=0),  # type: ignore[call-arg]
                ),
            ).fit()
        except Exception as error:
            logging.getLogger(__name__).exception("A worker group failed")
            setting.mailbox.put.remote([self._name], _failure(error))


def _failure(error: Exception) -> Failure:
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    for cause in causes:
        if isinstance(cause, _WOULD_RECUR) or getattr(cause, "errno", None) == errno.ENOSPC:
            return Failure(worker.describe(cause), transient=False)
    return Failure(worker.describe(causes[0]), transient=True)


def _serve(config: dict[str, Any]) -> None:
    import ray.train

    setting, name = config["setting"], config["name"]
    mailbox, rank = setting.mailbox, ray.train.get_context().get_world_rank()
    if rank == 0:
        mailbox.put.remote([EVENTS], (name, Lease.of_this_worker()))
    worker.require_visible(setting.mark)
    device = worker.start(config["demand"])

    import torch

    from vsx_ray.models.local import LocalModel

    model = None
    while job := ray.get(mailbox.get.remote(f"{name}/{rank}")):
        # ZeRO-3 splits the base's own weights, so that base serves one cell only.
        splits = job.recipe.train.deepspeed.stage == 3
        try:
            if model is None or splits or model.source != job.source:
                if model:
                    model = None
                    worker.release_memory()
                model = LocalModel.load(job.source, job.cache, device, shardable=splits)
            model.prepare(job.cached_pictures, lambda: mailbox.put.remote([EVENTS], (name, ENCODED)))
            # After the model: DeepSpeed imports bitsandbytes, which loading imports in its own way.
            from vsx_ray.training.loop import train

            train(model, job, lambda step, job=job: mailbox.put.remote([EVENTS], (job.id, step)))  # type: ignore[misc]
        except torch.OutOfMemoryError as error:
            raise VsxError(worker.describe(error)) from error
        if splits:
            model = None
        worker.release_memory()
        torch.distributed.barrier()
        if rank == 0:
            mailbox.put.remote([name], None)
