"""Settings that keep a local cluster on loopback and silent. Importing this does not import Ray."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

PRIVATE_CLUSTER = "VSX_PRIVATE_CLUSTER"
# For our own processes, on any cluster.
WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",  # DeepSpeed imports MLflow
    "TOKENIZERS_PARALLELISM": "false",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # glibc would hand each large tensor's memory back, and fault it in again: a third of a pass on a CPU.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_ARENA_MAX": "1",  # other arenas, such as that of Ray Train's thread, ignore the two above
}
_DRIVER_ENVIRONMENT = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would rebuild the environment
    # After Ctrl-C, a thread that is still in Tune or Data must not start a cluster of its own.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "TUNE_DISABLE_AUTO_INIT": "1",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
_LOOPBACK_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # `ray start` reports even an opt-out. This is the discard port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def prepare_driver() -> None:
    os.environ.update(_DRIVER_ENVIRONMENT | WORKER_ENVIRONMENT)


def prepare_loopback(private: bool) -> None:
    """Call before Ray is imported. A private cluster's token lives in this process tree only, not in ~/.ray."""
    os.environ.update(_LOOPBACK_ENVIRONMENT)
    if private:
        os.environ[PRIVATE_CLUSTER] = "1"
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    bind_to_loopback()


def bind_to_loopback() -> None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, it does this on Linux too
    if constants := sys.modules.get("ray._private.ray_constants"):
        constants.ENABLE_RAY_CLUSTER = False  # type: ignore[attr-defined]


@contextmanager
def without_cloud_lookup() -> Iterator[None]:
    """Ray's dashboard process asks three clouds' metadata services where it is, with usage stats off too.

    Only a ~/ray_bootstrap_config.yaml stops that, so this one process gets a home folder that has one.
    """
    from ray._private import services

    start = services.start_api_server

    def start_at_scratch_home(*arguments: Any, **options: Any) -> Any:
        real_home = os.path.expanduser("~")  # noqa: PTH111
        kept = {
            "RAY_AUTH_TOKEN_PATH": f"{real_home}/.ray/auth_token",
            "PYTHONUSERBASE": f"{real_home}/.local",
        }
        with patch.dict(os.environ, kept | dict(os.environ) | {"HOME": home}):
            return start(*arguments, **options)

    with tempfile.TemporaryDirectory(prefix="vsx-ray-") as home:
        with open(f"{home}/ray_bootstrap_config.yaml", "w") as file:  # noqa: PTH123
            file.write("{}")
        with patch.object(services, "start_api_server", start_at_scratch_home):
            yield
