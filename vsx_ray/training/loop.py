"""Training one adapter. Every worker of a process group runs this."""

import math
import time
from collections.abc import Callable
from contextlib import closing

import torch
import torch.distributed as dist

from vsx_ray.config.train import TrainSettings
from vsx_ray.data.sampling import batches
from vsx_ray.errors import VsxError
from vsx_ray.models.adapters import new_adapter, write_adapter
from vsx_ray.models.fast import FastPath
from vsx_ray.models.footprint import PASS_TOKENS
from vsx_ray.models.local import LocalModel
from vsx_ray.models.provenance import Provenance
from vsx_ray.training.checkpoint import Checkpoint
from vsx_ray.training.engine import Engine
from vsx_ray.training.job import TrainingJob
from vsx_ray.training.memory import activations_fit, recomputing
from vsx_ray.training.reference import add_reference
from vsx_ray.training.step import MEASURES, Pass, PassLoss, exchanges_of

OnStep = Callable[[dict[str, float]], None]


def train(model: LocalModel, job: TrainingJob, on_step: OnStep = lambda step: None) -> None:
    """Writes the job's adapter and record, continuing from its checkpoint if it has one."""
    started = time.perf_counter()
    settings = job.recipe.train
    plan = _plan(model, job)
    if job.recipe.objective.uses_reference:
        add_reference(model, job, [batch for passes in plan for batch in passes])
    model.attach(new_adapter(model.family, settings), sharded=settings.deepspeed.stage == 3)
    if settings.deepspeed.stage == 3 and isinstance(model.path, FastPath):
        model.path.vocabulary_rows = None  # ZeRO-3 needs the same number of module calls on every worker
    try:
        with recomputing(model.model, _needs_recomputing(model, job, plan)):
            _optimise(model, job, plan, started, on_step)
    finally:
        model.detach()


def _optimise(
    model: LocalModel, job: TrainingJob, plan: list[list[Pass]], started: float, on_step: OnStep
) -> None:
    leads, device = dist.get_rank() == 0, model.model.device
    loss = PassLoss(model, job.recipe)
    with closing(Engine(loss, job.recipe.train)) as engine:
        progress = _agreed(Checkpoint.read(job.checkpoint))
        if progress.steps:
            engine.restore(progress.state, len(progress.steps), _idle(plan[0][0]))
            progress.state.clear()
        resumed_at, saved = len(progress.steps), time.perf_counter()
        started -= progress.seconds

        for index in range(resumed_at, len(plan)):
            lr = learning_rate(job.recipe.train, index, len(plan))
            grad_norm = engine.step(plan[index], lr)
            questions = sum(len(batch.exchanges) for batch in plan[index] if batch.weight)
            due = leads and time.perf_counter() - saved >= job.resources.checkpoint_seconds
            totals = torch.cat([loss.take_sums(), torch.tensor([questions, due], device=device)])
            dist.all_reduce(totals)
            *sums, all_questions, save_now = totals.tolist()

            step = _step_record(index + 1, [value / all_questions for value in sums], grad_norm, lr)
            progress.steps.append(step)
            progress.seconds = time.perf_counter() - started
            if save_now and index + 1 < len(plan):
                state = engine.state()
                if leads:
                    Checkpoint(progress.steps, progress.seconds, state).write(job.checkpoint)
                saved = time.perf_counter()
            if leads:
                on_step(step)
        weights = engine.weights()

    if not all(weight.isfinite().all() for weight in weights.values()):
        raise VsxError("The adapter's weights are not finite after the last step. Lower train.lr.")
    # Another sweep on the same output may have finished this cell meanwhile, and be evaluating it.
    if leads and not job.record():
        write_adapter(model.adapter, weights, model.source, job.adapter)
        displays = {one.sensor: one.picture.display for example in job.examples for one in example}
        Provenance(model=job.source.pinned, displays=displays).write(job.adapter)
        job.finish(
            {
                "steps": progress.steps,
                "train_seconds": progress.seconds,
                "resumed_at_step": resumed_at,
                "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
                "workers": dist.get_world_size(),
                "plain_reason": model.plain_reason,
            }
        )


def learning_rate(train: TrainSettings, index: int, steps: int) -> float:
    if index < train.warmup_steps:
        return train.lr * (index + 1) / train.warmup_steps
    done = (index - train.warmup_steps) / (steps - train.warmup_steps)
    return (
        train.lr
        * {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[train.schedule]
    )


def _step_record(step: int, means: list[float], grad_norm: float, lr: float) -> dict[str, float]:
    record = dict(zip(MEASURES, means, strict=True))
    loss = record["sft_loss"] + record["preference_loss"]
    if not math.isfinite(loss):
        raise VsxError(f"The loss is {loss} at step {step}. Lower train.lr, or set model.dtype: float32.")
    margin = record["positive_logprob"] - record["negative_logprob"]
    return {"step": step, "loss": loss, **record, "margin": margin, "grad_norm": grad_norm, "lr": lr}


def _agreed(checkpoint: Checkpoint) -> Checkpoint:
    """Another sweep on this output may replace the file between two workers' reads. Then all start afresh."""
    steps: list[int | None] = [None] * dist.get_world_size()
    dist.all_gather_object(steps, len(checkpoint.steps))
    return checkpoint if len(set(steps)) == 1 else Checkpoint()


def _idle(like: Pass) -> Pass:
    return Pass(like.exchanges[:1], 0.0, None if like.reference is None else like.reference[:1])


def _plan(model: LocalModel, job: TrainingJob) -> list[list[Pass]]:
    """This worker's passes for each step. Every question of a step has the same weight, whoever holds it."""
    settings, rank, workers = job.recipe.train, dist.get_rank(), dist.get_world_size()
    by_example = [exchanges_of(model, [example]) for example in job.examples]
    model.path.refuse_overlong(
        [one for example in by_example for one in example], job.source.settings.max_tokens
    )
    budget = job.resources.pass_tokens or PASS_TOKENS[model.model.device.type]

    plan = []
    for batch in batches(job.examples, settings.batch_size, settings.epochs, settings.seed):
        # DeepSpeed averages gradients over workers.
        weight = workers / sum(len(by_example[index]) for index in batch)
        shares = [
            [one for index in batch[worker::workers] for one in by_example[index]]
            for worker in range(workers)
        ]
        runs = [model.path.passes(share, budget) for share in shares]
        passes = [Pass(shares[rank][run], weight) for run in runs[rank]]
        # ZeRO reduces gradients in every backward pass, so all workers must make the same number.
        plan.append(passes + [Pass(shares[0][:1], 0.0) for _ in range(max(map(len, runs)) - len(passes))])
    return plan


def _needs_recomputing(model: LocalModel, job: TrainingJob, plan: list[list[Pass]]) -> bool:
    if job.resources.activation_checkpointing is not None:
        return job.resources.activation_checkpointing
    longest = max(model.path.cost(batch.exchanges) for passes in plan for batch in passes)
    trainable = model.adapter.get_nb_trainable_parameters()[0]
    # The estimate leaves the vision tower out. All workers must agree, as ZeRO-3 counts module calls.
    tight = torch.tensor(model.features.live or not activations_fit(model.model, longest, trainable)).int()
    tight = tight.to(model.model.device)
    dist.all_reduce(tight)
    return bool(tight)
