"""Runs training jobs in a process group of its own, without Ray: on the GPUs, if there are any."""

import os

import torch
import torch.distributed as dist


def join_group(store, gpus, rank=0, size=1):
    """Call it before DeepSpeed is imported. Returns this worker's device."""
    device = torch.device("cuda", rank % gpus) if gpus else torch.device("cpu")
    os.environ.update(DS_ACCELERATOR=device.type, LOCAL_RANK=str(rank % gpus if gpus else rank))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    backend = "nccl" if gpus >= size else "gloo"  # NCCL does not let two workers share a GPU
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=size)
    return device


def _work(rank, size, store, jobs):
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    device = join_group(store, torch.cuda.device_count(), rank, size)
    from vsx_ray.models.local import LocalModel

    model = None
    for job in jobs:
        splits = job.recipe.train.deepspeed.stage == 3
        if model is None or splits or model.source != job.source:
            model = LocalModel.load(job.source, job.cache, device, shardable=splits)
        from vsx_ray.training.loop import train

        kept = job.output / "kept-checkpoint"

        def keep_second_checkpoint(step, job=job, kept=kept):
            if step["step"] == 2 and job.checkpoint.exists():
                kept.write(job.checkpoint.read())

        train(model, job, keep_second_checkpoint)
        model = None if splits else model
        dist.barrier()


def train_in_workers(jobs, size, store):
    torch.multiprocessing.spawn(_work, (size, str(store), list(jobs)), nprocs=size)
