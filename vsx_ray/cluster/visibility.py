"""Refusing an output that only some nodes can see."""

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vsx_ray.cluster.worker import require_visible
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


def refuse_private_output(mark: Location) -> None:
    """Asks every other node that is up. One that joins later checks for itself before it does any work."""
    here = ray.get_runtime_context().get_node_id()
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    check = ray.remote(num_cpus=0)(require_visible)
    for asked in [
        check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True)).remote(mark)
        for node in others
    ]:
        try:
            ray.get(asked)
        except VsxError as error:
            raise getattr(error, "cause", error) from None
