"""`make cluster`: a head on this machine that takes `ray job submit`, on loopback and with token authentication.

Arguments go to `ray start`. Ctrl-C stops this head and nothing else.
"""

import sys

from vsx_ray.cluster import ray_compat
from vsx_ray.cluster.local_cluster import local_cluster_settings

if __name__ == "__main__":
    with local_cluster_settings():
        ray_compat.start_head(
            ["--head", "--block", "--disable-usage-stats", "--dashboard-host=127.0.0.1", *sys.argv[1:]]
        )
