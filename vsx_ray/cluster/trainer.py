"""Where Ray Train's defaults do not suit a private, local cluster."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _set_torch_distributed_env_vars, _TorchBackend
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

from vsx_ray.cluster.quiet import PRIVATE_CLUSTER


class Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        if not os.environ.get(PRIVATE_CLUSTER):
            return callbacks
        # The cleaner needs the dashboard, which a sweep's own cluster lacks. See `leftovers.Lease`.
        return [callback for callback in callbacks if not isinstance(callback, PlacementGroupCleanerCallback)]


def _join(backend: str, file: str, rank: int, workers: int, timeout_s: int) -> None:
    dist.init_process_group(
        backend,
        init_method=f"file://{file}",
        rank=rank,
        world_size=workers,
        timeout=timedelta(seconds=timeout_s),
    )


class _FileBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_set_torch_distributed_env_vars)
        workers, config = len(worker_group), backend_config
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _join, config.backend, config.file, rank, workers, config.timeout_s
                )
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
