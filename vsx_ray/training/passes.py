"""Which questions each worker runs together, for every step of a job."""

from collections.abc import Sequence

import torch.distributed as dist

from vsx_ray.data.sampling import batches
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
    by_example = [exchanges_of(model, [example]) for example in job.examples]
    model.path.refuse_overlong(
        [one for example in by_example for one in example], job.source.settings.max_tokens
    )
    budget = job.resources.pass_tokens or PASS_TOKENS[model.model.device.type]
    fits = _fits(model, job)

    plan = []
    for batch in batches(job.examples, settings.batch_size, settings.epochs, settings.seed)[: job.steps]:
        # DeepSpeed averages gradients over workers.
        weight = workers / sum(len(by_example[index]) for index in batch)
        shares = [
            [one for index in batch[worker::workers] for one in by_example[index]]
            for worker in range(workers)
        ]
        runs = [model.path.passes(share, budget, fits) for share in shares]
        passes = [Pass(shares[rank][run], weight) for run in runs[rank]]
        # ZeRO-2 and 3 reduce gradients after every pass, so all workers must count the same number.
        plan.append(passes + [Pass(shares[0][:1], 0.0) for _ in range(max(map(len, runs)) - len(passes))])
    return plan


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
        if limit and model.path.cost(exchanges) > limit:
            return False
        return model.training_bytes(exchanges, settings, recompute) <= memory

    return fits
