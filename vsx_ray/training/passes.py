"""Which questions each worker runs together, for every step of a job."""

from collections.abc import Sequence
from functools import cache, partial
from math import ceil

import torch.distributed as dist

from vsx_ray.data.sampling import batches
from vsx_ray.errors import VsxError
from vsx_ray.models.chat import Exchange
from vsx_ray.models.footprint import PASS_TOKENS
from vsx_ray.models.local import LocalModel
from vsx_ray.models.path import Fits
from vsx_ray.training.job import TrainingJob
from vsx_ray.training.step import Pass, exchanges_of
from vsx_ray.training.workers import from_each


def plan_passes(model: LocalModel, job: TrainingJob) -> list[list[Pass]]:
    """This worker's passes for each step. Every question of a step has the same weight, whoever holds it."""
    settings, rank, workers = job.recipe.train, dist.get_rank(), dist.get_world_size()
    model.plan_for(settings)
    steps = _exchanges_by_step(model, job)
    everything = list({id(one): one for step in steps for example in step for one in example}.values())
    model.path_for(everything).refuse_overlong(everything, job.source.settings.max_tokens)
    if settings.deepspeed.stage == 3 and workers > 1 and model.path_for(everything) is not model.path:
        raise VsxError(
            f"{job.source.name} runs its vision side for each question with several pictures, and ZeRO-3 needs "
            "the same module calls on every worker. Use train.deepspeed.stage: 2."
        )
    budget = job.resources.pass_tokens or PASS_TOKENS[model.model.device.type]
    fits = _fits(model, job)

    plan = []
    for step in steps:
        # DeepSpeed averages gradients over workers.
        weight = workers / sum(map(len, step))
        shares = [[one for example in step[worker::workers] for one in example] for worker in range(workers)]
        runs = [model.path_for(share).passes(share, budget, fits) for share in shares]
        passes = [Pass(shares[rank][run], weight) for run in runs[rank]]
        # ZeRO-2 and 3 reduce gradients after every pass, so all workers must count the same number.
        plan.append(passes + [Pass(shares[0][:1], 0.0) for _ in range(max(map(len, runs)) - len(passes))])
    return plan


def _exchanges_by_step(model: LocalModel, job: TrainingJob) -> list[list[list[Exchange]]]:
    """For each step, the exchanges of each of its images."""
    settings = job.recipe.train
    steps_an_epoch = ceil(len(job.examples) / settings.batch_size)

    @cache
    def exchanges(index: int, epoch: int) -> list[Exchange]:
        return exchanges_of(model, [job.examples[index]], partial(job.row, epoch=epoch))

    steps = batches(job.examples, settings.batch_size, settings.epochs, settings.seed)[: job.steps]
    return [
        [exchanges(index, number // steps_an_epoch if job.is_lettered else 0) for index in batch]
        for number, batch in enumerate(steps)
    ]


def needs_recomputing(model: LocalModel, job: TrainingJob, plan: list[list[Pass]]) -> bool:
    if job.resources.activation_checkpointing is not None:
        return job.resources.activation_checkpointing
    return model.features.live or any(
        model.training_bytes(batch.exchanges, job.recipe.train, recompute=False) > model.memory
        for passes in plan
        for batch in passes
    )


def _fits(model: LocalModel, job: TrainingJob) -> Fits:
    """Whether a pass is small enough for every worker, since each also counts the others' passes."""
    settings, resources = job.recipe.train, job.resources
    memory = min(from_each(model.memory))
    recompute = resources.activation_checkpointing is not False
    # These are the resources that `PassTooLarge` asks for. Its limit must hold even within one picture.
    restarted = settings.deepspeed.stage == 3 and resources.activation_checkpointing
    limit = resources.pass_tokens if restarted else None

    def fits(exchanges: Sequence[Exchange]) -> bool:
        if limit and model.path_for(exchanges).cost(exchanges) > limit:
            return False
        return model.training_bytes(exchanges, settings, recompute) <= memory

    return fits
