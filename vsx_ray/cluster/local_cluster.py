"""Settings that keep a cluster on this machine on loopback, and silent. Importing this does not import Ray."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from vsx_ray.cluster import ray_compat

LOCAL_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # `ray start` reports even an opt-out. This is the discard port.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    **ray_compat.LOOPBACK_ONLY,
}


@contextmanager
def local_cluster_settings() -> Iterator[None]:
    with (
        patch.dict(os.environ, LOCAL_ENVIRONMENT),
        ray_compat.bound_to_loopback(),
        ray_compat.without_cloud_lookup(),
    ):
        yield
