"""A little of a sweep's real work on one worker, and what that says about the whole."""

import os
import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vsx_ray.cluster import worker
from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.data.record import Picture
from vsx_ray.doctor.eyesight import look
from vsx_ray.evaluation.protocols import Request, answer
from vsx_ray.experiment.plan import CellPlan
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob

_QUESTIONS = 12
# What ASHA leaves of a trial on average: a ninth of all, two more of a third, and six more of a ninth.
_ASHA_SHARE = 1 / 9 + 2 / 9 / 3 + 6 / 9 / 9


@dataclass(frozen=True)
class Rehearsal:
    source: Source
    job: TrainingJob | None
    requests: list[Request]

    @classmethod
    def of(cls, cells: Sequence[CellPlan], output: Location) -> Rehearsal:
        """For cells of one model: the heaviest training, cut to two steps, and a few questions."""
        jobs = [one.training for one in cells if one.training]
        job = max(jobs, key=lambda job: (job.recipe.train.lora_rank, _step_size(job)), default=None)
        if job:
            # The first step also warms up, so the second is the one that is timed.
            examples = job.examples[: job.recipe.train.batch_size]
            brief = {"epochs": 2, "max_steps": None, "warmup_steps": 0, "patience": None, "keep": "last"}
            recipe = replace(job.recipe, train=job.recipe.train.model_copy(update=brief))
            job = replace(job, recipe=recipe, examples=examples, output=output, validation=None)
        asked = [one for one in cells[-1].evaluations if not one.blind]
        share = max(_QUESTIONS // len(asked), 1)
        return cls(cells[0].source, job, [request for one in asked for request in one.requests[:share]])

    @property
    def pictures(self) -> list[Picture]:
        trained_on = self.job.pictures if self.job else []
        return list(
            dict.fromkeys([*trained_on, *(one for each in self.requests for one in each.prompt.pictures)])
        )


@dataclass
class Timings:
    """In seconds."""

    arithmetic: str = ""
    load: float = 0
    picture: float = 0
    step: float = 0
    question: float = 0
    peak_bytes: float = 0
    # The base's replies to the questions in eyesight.py.
    sights: list[str] = field(default_factory=list)


def rehearse(rehearsal: Rehearsal, resources: WorkerResources, run: worker.RunContext) -> Timings:
    started, timings = time.perf_counter(), Timings()
    device = worker.start(resources, run)
    import torch

    from vsx_ray.models.local import LocalModel
    from vsx_ray.models.memory import release_memory

    model = (LocalModel.load if rehearsal.job else LocalModel.for_inference)(
        rehearsal.source, run.cache, device
    )
    timings.arithmetic, timings.load, started = (
        model.arithmetic,
        time.perf_counter() - started,
        time.perf_counter(),
    )
    model.prepare(rehearsal.pictures)
    timings.picture = (time.perf_counter() - started) / len(rehearsal.pictures)
    timings.sights = look(model, run.cache / "sights")
    if rehearsal.job:
        timings.step = _step_seconds(model, rehearsal.job, resources)
        del model
        release_memory()
        model = LocalModel.for_inference(rehearsal.source, run.cache, device)
        model.use_adapter(rehearsal.job.adapter)

    answer(model, rehearsal.requests[:1])
    started = time.perf_counter()
    answer(model, rehearsal.requests)
    timings.question = (time.perf_counter() - started) / len(rehearsal.requests)
    on_cpu = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    timings.peak_bytes = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else on_cpu
    return timings


def worker_seconds(cells: Sequence[CellPlan], rehearsal: Rehearsal, timings: Timings) -> float:
    """What these cells would take one worker, apart from loading the model."""

    def training(job: TrainingJob) -> float:
        assert rehearsal.job
        validations = len(job.validation_steps) * len(job.validation.requests) if job.validation else 0
        scale = _step_size(job) / _step_size(rehearsal.job)
        return job.steps * timings.step * scale + validations * timings.question

    seconds, searched, pictures = 0.0, set(), set()
    for one in cells:
        if one.training and (one.cell.search or not one.is_trained()):
            seconds += training(one.training)
            pictures.update(one.training.pictures)
        if one.training and (search := one.cell.search) and one.cell.point not in searched:
            searched.add(one.cell.point)
            share = _ASHA_SHARE if search.scheduler == "asha" else 1
            seconds += training(one.training) * (search.budget - 1) * share
        requests = [request for shard in one.missing_shards() for request in shard.requests]
        seconds += len(requests) * timings.question
        pictures |= {picture for request in requests for picture in request.prompt.pictures}
    return seconds + len(pictures) * timings.picture


def _step_size(job: TrainingJob) -> int:
    return min(job.recipe.train.batch_size, len(job.examples))


def _step_seconds(model: Any, job: TrainingJob, resources: WorkerResources) -> float:
    import torch.distributed as dist

    os.environ["LOCAL_RANK"] = "0"
    dist.init_process_group(
        worker.collective_backend(resources), store=dist.HashStore(), rank=0, world_size=1
    )
    from vsx_ray.training.loop import train

    ends = []

    def note(_step: dict[str, float]) -> bool:
        ends.append(time.perf_counter())
        return True

    train(model, job, report=note)
    return ends[1] - ends[0]
