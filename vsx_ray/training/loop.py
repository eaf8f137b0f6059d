"""Training one adapter. Every worker of a process group runs this."""

import math
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np
import torch
import torch.distributed as dist

from vsx_ray.config.train import TrainSettings
from vsx_ray.evaluation.validation import LOSS, best_step
from vsx_ray.models.adapter_loading import read_adapter
from vsx_ray.models.adapters import new_adapter, write_adapter
from vsx_ray.models.fast import FastPath
from vsx_ray.models.interface import Model
from vsx_ray.models.local import LocalModel
from vsx_ray.models.provenance import Provenance
from vsx_ray.training.checkpoint import Checkpoint
from vsx_ray.training.engine import Engine
from vsx_ray.training.errors import Diverged
from vsx_ray.training.job import TrainingJob
from vsx_ray.training.memory import PassLimit
from vsx_ray.training.passes import needs_recomputing, plan_passes
from vsx_ray.training.reference import add_reference
from vsx_ray.training.step import MEASURES, Pass, PassLoss
from vsx_ray.training.workers import SharedModel, from_each

Step = dict[str, float]
Validate = Callable[[Model], dict[str, float]]
Report = Callable[[Step], bool]


def train(
    model: LocalModel, job: TrainingJob, validate: Validate | None = None, report: Report = lambda step: True
) -> None:
    """Writes the job's adapter and record, continuing from its checkpoint if it has one.

    Every worker calls `validate` at `job.validation_steps`; by default it measures `job.validation`. Rank 0
    calls `report` after each step. False after a validation abandons a run that would have gone on: it
    leaves no adapter and no checkpoint, and `job.steps_so_far()` has its curve.
    """
    started, leads = time.perf_counter(), dist.get_rank() == 0
    settings, validation_steps = job.recipe.train, set(job.validation_steps)
    validate = validate or (job.validation.measure if job.validation else None)

    with ExitStack() as cleanup:
        plan = plan_passes(model, job)
        engine = _start_engine(model, job, plan, cleanup)
        progress = _resume(engine, job, plan)
        resumed_at, saved = len(progress.steps), time.perf_counter()
        started -= progress.seconds

        for number in range(resumed_at + 1, job.steps + 1):
            step = _take_step(model, engine, settings, plan, number)
            progress.steps.append(step)

            if validate and number in validation_steps:
                with engine.whole_weights():
                    step |= from_each(validate(SharedModel(model)))[0]
                if settings.keep == "best" and best_step(progress.steps, settings.validation_metric) is step:
                    progress.best = engine.weights()
                if leads:
                    job.note_steps(progress.steps)

            progress.seconds = time.perf_counter() - started
            is_last = number == job.steps or out_of_patience(progress.steps, settings)
            if not is_last and from_each(time.perf_counter() - saved)[0] >= job.resources.checkpoint_seconds:
                state = engine.state()
                if leads:
                    progress.write(job.checkpoint, state)
                del state
                saved = time.perf_counter()

            go_on = not leads or report(step)
            if is_last:
                break
            if number in validation_steps and not from_each(go_on)[0]:
                if leads:
                    job.checkpoint.delete()
                return

        _finish(model, job, progress, progress.best or engine.weights(), resumed_at)


def learning_rate(train: TrainSettings, index: int, steps: int) -> float:
    """The language layers' rate at a step. The vision side's keeps its ratio to it."""
    peak, _ = train.learning_rates()
    if index < train.warmup_steps:
        return peak * (index + 1) / train.warmup_steps
    done = (index - train.warmup_steps) / (steps - train.warmup_steps)
    return (
        peak
        * {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[train.schedule]
    )


def out_of_patience(steps: list[Step], train: TrainSettings) -> bool:
    """It is read off the steps, so a checkpoint needs no count of its own."""
    if train.patience is None or not (best := best_step(steps, train.validation_metric)):
        return False
    return sum(LOSS in step and step["step"] > best["step"] for step in steps) >= train.patience


def _start_engine(model: LocalModel, job: TrainingJob, plan: list[list[Pass]], cleanup: ExitStack) -> Engine:
    settings = job.recipe.train
    limit = cleanup.enter_context(closing(PassLimit(model)))
    sharded = settings.deepspeed.stage == 3
    cleanup.callback(model.detach)
    # The reference is the model that training starts from, as in TRL. A checkpoint is restored only later.
    if job.init:
        model.attach(read_adapter(model.model, job.init.copy, settings), sharded)
    if job.recipe.objective.uses_reference:
        add_reference(model, job, [batch for passes in plan for batch in passes], limit)
    if not job.init:
        model.attach(new_adapter(model.family, settings), sharded)
    if sharded and isinstance(model.path, FastPath):
        model.path.vocabulary_rows = None  # ZeRO-3 needs the same number of module calls on every worker
    # All workers must agree, for the same reason.
    if any(from_each(limit.recomputes or needs_recomputing(model, job, plan))):
        limit.recompute()
    return cleanup.enter_context(closing(Engine(PassLoss(model, job.recipe), settings, limit)))


def _resume(engine: Engine, job: TrainingJob, plan: list[list[Pass]]) -> Checkpoint:
    progress, state = Checkpoint.read(job.checkpoint)
    # Another sweep on this output may replace the file between two workers' reads. Then all start afresh.
    if len(set(from_each(len(progress.steps)))) > 1:
        return Checkpoint()
    if progress.steps:
        engine.restore(state, len(progress.steps), plan[0][0].part(slice(1), weight=0.0))
    return progress


def _take_step(
    model: LocalModel, engine: Engine, train: TrainSettings, plan: list[list[Pass]], number: int
) -> Step:
    passes, lr = plan[number - 1], learning_rate(train, number - 1, len(plan))
    # Seeded for each step, so that a resumed run drops what the whole run would have.
    torch.manual_seed(np.random.SeedSequence([train.seed, number, dist.get_rank()]).generate_state(1)[0])
    with model.lora_dropout():
        grad_norm = engine.step(passes, lr)

    questions = sum(len(batch.exchanges) for batch in passes if batch.weight)
    totals = torch.cat([engine.loss.take_sums(), torch.tensor([questions], device=model.model.device)])
    dist.all_reduce(totals)
    *sums, all_questions = totals.tolist()
    means = {name: value / all_questions for name, value in zip(MEASURES, sums, strict=True)}
    if engine.loss.recipe.objective.loss:
        del means["preference_loss"]
    if not math.isfinite(loss := means["loss"]):
        raise Diverged(f"The loss is {loss} at step {number}. Lower train.lr, or set model.dtype: float32.")
    margin = means["positive_logprob"] - means["negative_logprob"]
    return {"step": number, **means, "margin": margin, "grad_norm": grad_norm, **engine.rates(lr)}


def _finish(
    model: LocalModel,
    job: TrainingJob,
    progress: Checkpoint,
    weights: dict[str, torch.Tensor],
    resumed_at: int,
) -> None:
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise Diverged("The adapter's weights are not finite after the last step. Lower train.lr.")
    nodes = from_each(socket.gethostname())
    # Another sweep on the same output may have finished this cell meanwhile, and be evaluating it.
    if dist.get_rank() or job.record():
        return
    write_adapter(model.adapter, weights, model.source, job.adapter)
    displays = {
        sensor: picture.display
        for example in job.examples
        for one in example
        for sensor, picture in zip(one.sensors, one.pictures, strict=True)
    }
    Provenance(model=job.source.pinned, displays=displays, plugin_family=job.source.plugin_family).write(
        job.adapter
    )
    best = best_step(progress.steps, job.recipe.train.validation_metric) if progress.best else None
    job.finish(
        {
            "steps": progress.steps,
            "kept_step": (best or progress.steps[-1])["step"],
            "stopped_early": len(progress.steps) < job.steps,
            "train_seconds": progress.seconds,
            "resumed_at_step": resumed_at,
            "device": model.arithmetic,
            "workers": len(nodes),
            "nodes": sorted(nodes),
            "plain_reason": model.plain_reason,
        }
    )
