"""Runs training jobs in a process group of its own, without Ray: on the GPUs, if there are any."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from unittest import mock

import safetensors.torch
import torch
import torch.distributed as dist

from vsx_ray.errors import VsxError
from vsx_ray.evaluation.validation import ACCURACY, LOSS
from vsx_ray.models.adapters import WEIGHTS
from vsx_ray.models.local import LocalModel
from vsx_ray.training import workers
from vsx_ray.training.errors import PassTooLarge
from vsx_ray.training.job import TrainingJob
from vsx_ray.training.step import exchanges_of


def join_group(store, gpus, rank=0, size=1):
    """Call it before DeepSpeed is imported. Returns this worker's device."""
    device = torch.device("cuda", rank % gpus) if gpus else torch.device("cpu")
    os.environ.update(DS_ACCELERATOR=device.type, LOCAL_RANK=str(rank % gpus if gpus else rank))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    backend = "nccl" if gpus >= size else "gloo"  # NCCL does not let two workers share a GPU
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=size)
    return device


@dataclass
class Run:
    """A job, and what befalls it. Each rank writes what it saw to `seen-<rank>.json` in the job's output."""

    job: TrainingJob
    # The accuracy of each validation, in place of asking the model.
    accuracies: tuple = ()
    stop_from: int = 10**9
    keep_checkpoint: int = 2
    resume: TrainingJob | None = None
    # "forward", "backward" or "reference": where the last rank lacks the memory for more than `room` questions.
    out_of_memory: str | None = None
    room: int = 1
    # What the last rank may plan for, as a multiple of the bytes of its largest single question.
    memory: float | None = None


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights) if "lora_B" in name])


def adapter(job):
    return flat(safetensors.torch.load((job.adapter / WEIGHTS).read()))


def seen(job, rank=0):
    return (job.output / f"seen-{rank}.json").read_record()


def _watch_passes(model, run, notes, cleanup):
    logprobs, too_large = model.path.logprobs, False
    fails = run.out_of_memory if dist.get_rank() == dist.get_world_size() - 1 else None

    def counted(conversations):
        nonlocal too_large
        too_large = len({one.prompt.id for one in conversations}) > run.room
        notes["passes"] += torch.is_grad_enabled()
        return logprobs(conversations)

    def fail(*_):
        notes["failures"] += 1
        raise torch.OutOfMemoryError("injected")

    def after_first_layer(layer, inputs, output):
        if too_large and fails == ("forward" if torch.is_grad_enabled() else "reference"):
            fail()
        if too_large and fails == "backward" and output.requires_grad:
            output.register_hook(fail)  # by then, the later layers have their gradients

    if run.memory and dist.get_rank() == dist.get_world_size() - 1:
        alone = [[exchange] for exchange in exchanges_of(model, run.job.examples)]
        largest = max(model.training_bytes(one, run.job.recipe.train, True) for one in alone)
        cleanup.enter_context(mock.patch.object(model, "memory", run.memory * largest))
    cleanup.enter_context(mock.patch.object(model.path, "logprobs", counted))
    cleanup.enter_context(model.model.get_decoder().layers[0].register_forward_hook(after_first_layer))


def _train(model, run, notes):
    from vsx_ray.training.loop import train

    job = run.job
    accuracies = iter(run.accuracies)

    def report(step):
        notes["reported"].append([step["step"], len(job.steps_so_far())])
        if step["step"] == run.keep_checkpoint and job.checkpoint.exists():
            (job.output / "kept-checkpoint").write(job.checkpoint.read())
        return step["step"] < run.stop_from

    with ExitStack() as cleanup:
        _watch_passes(model, run, notes, cleanup)
        train(
            model,
            job,
            (lambda _: {ACCURACY: next(accuracies), LOSS: 1.0}) if run.accuracies else None,
            report,
        )


def _work(rank, size, store, runs):
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    device = join_group(store, torch.cuda.device_count(), rank, size)
    workers.PROMPTS_A_TURN = 5

    model = None
    for run in runs:
        job, splits = run.job, run.job.recipe.train.deepspeed.stage == 3
        if run.resume and rank == 0:
            job.checkpoint.write((run.resume.output / "kept-checkpoint").read())
        dist.barrier()
        notes = {"reported": [], "passes": 0, "failures": 0, "restarts": 0, "error": None}
        while True:
            if model is None or splits or model.source != job.source:
                model = LocalModel.load(job.source, job.cache, device, shardable=splits)
            try:
                _train(model, run, notes)
            except PassTooLarge as error:
                notes["restarts"] += 1
                run.job = replace(job, resources=job.resources.model_copy(update=error.changes))
                if notes["restarts"] < 9:
                    continue
            except VsxError as error:
                notes["error"] = f"{type(error).__name__}: {error}"
            break
        (job.output / f"seen-{rank}.json").write_record(notes)
        model = None if splits else model
        dist.barrier()


def train_in_workers(runs, size, store):
    runs = [run if isinstance(run, Run) else Run(run) for run in runs]
    torch.multiprocessing.spawn(_work, (size, str(store), runs), nprocs=size)
