"""Runs a module that starts a Ray node, whose workers are then forked as those of a private cluster are.

A test that kills workers starts many, and each would take seconds to import torch. Arguments: the module, and its own.
"""

import runpy
import sys

from vsx_ray.cluster import fork_server, ray_compat
from vsx_ray.cluster.connection import WORKER_ENVIRONMENT
from vsx_ray.cluster.local_cluster import local_cluster_settings

if __name__ == "__main__":
    del sys.argv[0]
    with (
        local_cluster_settings(),
        fork_server.started(WORKER_ENVIRONMENT, for_workers=True) as server,
        ray_compat.workers_forked_by(server.address),
    ):
        runpy.run_module(sys.argv[0], run_name="__main__")
