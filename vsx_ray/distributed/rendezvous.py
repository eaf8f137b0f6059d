"""How a cell's workers find each other."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from ray.train.torch import TorchConfig
from ray.train.torch.config import _TorchBackend


def _join(backend: str, file: str, rank: int, workers: int, timeout_s: int) -> None:
    dist.init_process_group(
        backend, init_method=f"file://{file}", rank=rank, world_size=workers, timeout=timedelta(seconds=timeout_s)
    )


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        import ray
        from ray.train.torch.config import _set_torch_distributed_env_vars

        worker_group.execute(_set_torch_distributed_env_vars)
        workers, config = len(worker_group), backend_config
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, config.backend, config.file, rank, workers, config.timeout_s)
                for rank in range(workers)
            ]
        )


@dataclass
class _FileConfig(TorchConfig):
    file: str = ""

    @property
    def backend_cls(self) -> type[_FileBackend]:
        return _FileBackend


def torch_config(file: str | None) -> TorchConfig:
    """On one machine they meet through a file, because torch's TCP store listens on every interface."""
    # Ray's fake nodes have logical GPUs, which NCCL cannot use. Otherwise Train picks NCCL or gloo.
    backend = "gloo" if os.environ.get("RAY_FAKE_CLUSTER") else None
    return _FileConfig(backend=backend, file=file) if file else TorchConfig(backend=backend)
