"""Which questions each worker runs together, for every step of a job."""

import torch.distributed as dist

from vsx_ray.data.sampling import batches
from vsx_ray.models.footprint import PASS_TOKENS
from vsx_ray.models.local import LocalModel
from vsx_ray.training.job import TrainingJob
from vsx_ray.training.memory import activations_fit
from vsx_ray.training.step import Pass, exchanges_of


def plan_passes(model: LocalModel, job: TrainingJob) -> list[list[Pass]]:
    """This worker's passes for each step. Every question of a step has the same weight, whoever holds it."""
    settings, rank, workers = job.recipe.train, dist.get_rank(), dist.get_world_size()
    by_example = [exchanges_of(model, [example]) for example in job.examples]
    model.path.refuse_overlong(
        [one for example in by_example for one in example], job.source.settings.max_tokens
    )
    budget = job.resources.pass_tokens or PASS_TOKENS[model.model.device.type]

    plan = []
    for batch in batches(job.examples, settings.batch_size, settings.epochs, settings.seed)[: job.steps]:
        # DeepSpeed averages gradients over workers.
        weight = workers / sum(len(by_example[index]) for index in batch)
        shares = [
            [one for index in batch[worker::workers] for one in by_example[index]]
            for worker in range(workers)
        ]
        runs = [model.path.passes(share, budget) for share in shares]
        passes = [Pass(shares[rank][run], weight) for run in runs[rank]]
        # ZeRO reduces gradients after every pass, so all workers must count the same number.
        plan.append(passes + [Pass(shares[0][:1], 0.0) for _ in range(max(map(len, runs)) - len(passes))])
    return plan


def needs_recomputing(model: LocalModel, job: TrainingJob, plan: list[list[Pass]]) -> bool:
    if job.resources.activation_checkpointing is not None:
        return job.resources.activation_checkpointing
    longest = max(model.path.cost(batch.exchanges) for passes in plan for batch in passes)
    trainable = model.adapter.get_nb_trainable_parameters()[0]
    return model.features.live or not activations_fit(model.model, longest, trainable)
