"""Joining the current Ray cluster, or starting a local one for the length of a sweep."""

import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vsx_ray.cluster import quiet

# Ray would reserve 30% of memory, and only small descriptions of work pass through its object store.
_OBJECT_STORE_BYTES = 512 * 2**20


@contextmanager
def connected() -> Iterator[None]:
    quiet.prepare_driver()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    address = _current_address()
    if address is None:
        quiet.prepare_loopback(private=True)
    elif address.startswith("127.0.0.1:") and "RAY_ADDRESS" not in os.environ:
        quiet.bind_to_loopback()  # the head noted this address itself, so it has no other
    import ray

    from vsx_ray.cluster.leftovers import free_what_dead_sweeps_hold

    with ExitStack() as stack:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if address is None:
            stack.enter_context(quiet.without_cloud_lookup())
            ray.init("local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES)
        else:
            ray.init(address, runtime_env={"env_vars": _unset_by_the_job(quiet.WORKER_ENVIRONMENT)})
        stack.callback(ray.shutdown)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
        free_what_dead_sweeps_hold()
        yield


def _unset_by_the_job(variables: dict[str, str]) -> dict[str, str]:
    """Ray refuses a variable that both `ray job submit` and the driver set."""
    job_config = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
    return {name: value for name, value in variables.items() if f'"{name}"' not in job_config}


def _current_address() -> str | None:
    """As `ray.init` finds it, except that the leftover note of a dead head counts for nothing."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    note = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray", "ray_current_cluster")
    try:
        address = note.read_text().strip()
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
    except (OSError, ValueError):
        return None
    return address
