"""Runs training jobs in a gloo process group of its own, without Ray."""

import os

import torch
import torch.distributed as dist


def _work(rank, size, store, jobs):
    os.environ.update(DS_ACCELERATOR="cpu", LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    from vsx_ray.models.local import LocalModel

    model = None
    for job in jobs:
        splits = job.recipe.train.deepspeed.stage == 3
        if model is None or splits or model.source != job.source:
            model = LocalModel.load(job.source, job.cache, torch.device("cpu"), shardable=splits)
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
