"""Joining the current Ray cluster, or starting a private one for the length of a sweep."""

import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from unittest.mock import patch

from vsx_ray.cluster import fork_server, ray_compat
from vsx_ray.cluster.local_cluster import LOCAL_ENVIRONMENT, local_cluster_settings

# For our own processes, on any cluster.
WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",  # DeepSpeed imports MLflow
    "TOKENIZERS_PARALLELISM": "false",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0",  # a worker group's trainer blocks only a thread of its own
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    # glibc would hand each large tensor's memory back, and fault it in again: a third of a pass on a CPU.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_ARENA_MAX": "1",  # other arenas, such as that of Ray Train's thread, ignore the two above
}
_DRIVER_ENVIRONMENT = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would rebuild the environment
    "RAY_SCHEDULER_EVENTS": "0",  # they call a demand impossible while on-prem workers are being set up
    "TUNE_DISABLE_AUTO_INIT": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
# Ray would reserve 30% of memory, and only descriptions of work pass through its object store.
_OBJECT_STORE_BYTES = 512 * 2**20


class _Preparation(ExitStack):
    """Starts nothing until it is asked, since a sweep may turn out to need no cluster."""

    def __init__(self, meanwhile: Callable[[], None]) -> None:
        super().__init__()
        self.meanwhile = meanwhile

    @cached_property
    def server(self) -> fork_server.ForkServer | None:
        is_private = not _is_callers_own() and current_address() is None
        return self.enter_context(fork_server.started(LOCAL_ENVIRONMENT, for_workers=is_private))


_preparation: ContextVar[_Preparation | None] = ContextVar("preparation", default=None)


@contextmanager
def preparing(meanwhile: Callable[[], None] = lambda: None) -> Iterator[_Preparation]:
    """Within it, `call_with_torch` and a private cluster's workers share one import of the libraries.

    The driver calls `meanwhile` when it has to wait for that. Ray reads some settings as it is imported, so
    enter this first. The environment is left as it was found.
    """
    if outer := _preparation.get():
        yield outer
        return
    with patch.dict(os.environ, _DRIVER_ENVIRONMENT | WORKER_ENVIRONMENT), _Preparation(meanwhile) as new:
        new.callback(_preparation.reset, _preparation.set(new))
        yield new


def call_with_torch(function: Callable[[], None]) -> None:
    """On this machine, and if possible without loading torch and transformers into the driver."""
    preparation = _preparation.get()
    if preparation and "transformers.modeling_utils" not in sys.modules and preparation.server:
        preparation.server.call(function, preparation.meanwhile)
    else:
        function()


@contextmanager
def connected() -> Iterator[bool]:
    """Yields whether the cluster is a private one. The environment is left as it was found."""
    with preparing() as preparation, patch.dict(os.environ), ExitStack() as stack:
        address = None
        is_callers_own = _is_callers_own()
        if not is_callers_own:
            address = current_address()
            _connect(address, None if address else preparation.server, stack)
        ray_compat.free_what_dead_sweeps_hold()
        yield not is_callers_own and address is None


def is_one_machine() -> bool:
    """Whether no other node has joined or can join."""
    import ray

    alive = [node for node in ray.nodes() if node["Alive"]]
    return [node["NodeManagerAddress"] for node in alive] == ["127.0.0.1"]


def current_address() -> str | None:
    """As `ray.init` finds it, except that the leftover note of a dead head counts for nothing."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    address = ray_compat.noted_address() or ""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except OSError, ValueError:
        return None
    return address


def _is_callers_own() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _connect(address: str | None, server: fork_server.ForkServer | None, stack: ExitStack) -> None:
    if address is None:
        # The token lives in this process tree only, not in ~/.ray.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        ray_compat.forget_token()
        stack.callback(ray_compat.forget_token)
        stack.enter_context(local_cluster_settings())
        stack.enter_context(ray_compat.without_dashboard())
        if server:
            stack.enter_context(ray_compat.workers_forked_by(server.address))
    elif address.startswith("127.0.0.1:") and "RAY_ADDRESS" not in os.environ:
        stack.enter_context(ray_compat.bound_to_loopback())  # the head noted this address, so it has no other
    import ray

    stack.callback(ray.shutdown)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # A closed terminal signals Ray's processes too. They inherit this mask, and are then ended in order.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        if address is None:
            ray.init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES)
        else:
            # Ray refuses a variable that both `ray job submit` and the driver set.
            ours = {key: one for key, one in WORKER_ENVIRONMENT.items() if not ray_compat.set_by_the_job(key)}
            ray.init(address, runtime_env={"env_vars": ours})
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
