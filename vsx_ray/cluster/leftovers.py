"""Train's placement groups outlive a process that is killed, and later work would wait for them for ever."""

from dataclasses import dataclass

import ray
from ray.experimental.internal_kv import _internal_kv_exists, _internal_kv_put
from ray.util.placement_group import PlacementGroup

_JOB_MARK = b"vsx_ray/job/"


def free_what_dead_sweeps_hold() -> None:
    """Also marks this job as a sweep. Other programs' groups are never touched."""
    _internal_kv_put(_JOB_MARK + ray.get_runtime_context().get_job_id().encode(), b"")
    ended = [job["JobID"] for job in ray._private.state.jobs() if job["IsDead"]]
    ours = tuple(job for job in ended if _internal_kv_exists(_JOB_MARK + job.encode()))
    for group, details in ray.util.placement_group_table().items():
        # A placement group's id ends in that of the job that made it.
        if details["state"] != "REMOVED" and group.endswith(ours):
            _remove(group)


@dataclass(frozen=True)
class Lease:
    """A crew's placement group, and one of its workers."""

    group: str
    worker: str

    @classmethod
    def of_this_worker(cls) -> "Lease":
        context = ray.get_runtime_context()
        return cls(str(context.get_placement_group_id()), str(context.get_actor_id()))

    def free(self) -> None:
        """Ends the crew's workers too."""
        _remove(self.group)

    def free_if_abandoned(self) -> bool:
        abandoned = ray._private.state.actors(self.worker).get("State") == "DEAD"
        if abandoned:
            self.free()
        return abandoned


def _remove(group: str) -> None:
    ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))
