"""A second Ray node on loopback, which `ray start --address` refuses to make. Arguments: address, CPUs."""

import signal
import sys

from vsx_ray.cluster.local_cluster import local_cluster_settings


def join():
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    settings = RayParams(
        gcs_address=sys.argv[1],
        node_ip_address="127.0.0.1",
        num_cpus=int(sys.argv[2]),
        object_store_memory=10**8,
        **ports,
    )
    node = Node(settings, head=False)
    print("joined", flush=True)
    signal.pause()
    return node


if __name__ == "__main__":
    with local_cluster_settings():
        join()
