"""A sweep never waits in silence, nor for what cannot come. Loads no Ray."""

import time
from collections.abc import Iterable

from vsx_ray import progress
from vsx_ray.cluster.capacity import Capacity
from vsx_ray.cluster.scheduler import GroupShape, State
from vsx_ray.errors import VsxError

_SECONDS_BETWEEN_NOTICES = 60


def needs_of(state: State) -> set[GroupShape]:
    """The least that each piece of waiting work needs at once."""
    return {*state.trainings.values(), *(GroupShape(kind, 1) for kind in state.shards)}


def refuse_what_never_fits(
    shapes: Iterable[GroupShape], capacity: Capacity, launch_error: str | None
) -> None:
    if capacity.awaited:
        return
    for shape in shapes:
        resources, room = shape.kind.resources, capacity.room(shape.kind.resources)
        if shape.workers <= room:
            continue
        needs = f"a cell needs {shape.workers} worker{'s' * (shape.workers > 1)} with {resources} each"
        if launch_error:
            raise VsxError(
                f"The cluster cannot add a node, and {needs}. The autoscaler says: {launch_error}\n"
                "Mend that and run the same command again."
            )
        raise VsxError(
            f"This sweep can never fit: {needs}, and the cluster has room for {room} at most. Change "
            "resources.train_workers, resources.cpus_per_worker or resources.gpu, or use a larger cluster."
        )


class WaitingNotice:
    """A line each minute for as long as a sweep has fewer workers than it wants, or they have no model yet."""

    def __init__(self) -> None:
        self._due: float | None = None
        self._loading_due: float | None = None
        self._last_error: str | None = None

    def give_for_loading(self, workers: int) -> None:
        now = time.monotonic()
        if workers and self._loading_due is not None and now >= self._loading_due:
            progress.say(f"Workers that are still downloading or loading the model: {workers}.")
            self._loading_due = None
        self._loading_due = (self._loading_due or now + _SECONDS_BETWEEN_NOTICES) if workers else None

    def give_for(self, state: State, evaluating: int, capacity: Capacity, launch_error: str | None) -> None:
        placed = evaluating + sum(group.shape.workers for group in state.groups if group.ready)
        asked = sum(group.shape.workers for group in state.groups) + sum(pool.workers for pool in state.pools)
        # Workers are asked of Ray only on nodes whose size is known.
        unasked = sum(shape.workers for shape in needs_of(state)) if capacity.awaited or not asked else 0
        self.give(asked + unasked, placed, capacity, launch_error)

    def give(self, wanted: int, placed: int, capacity: Capacity, launch_error: str | None) -> None:
        now = time.monotonic()
        if placed >= wanted:
            self._due = None
            return
        if self._due is None:
            self._due = now + _SECONDS_BETWEEN_NOTICES
        is_first_error = launch_error and not self._last_error
        if now < self._due and not is_first_error:
            return
        self._due, self._last_error = now + _SECONDS_BETWEEN_NOTICES, launch_error
        sentences = [f"Waiting for workers: {wanted} wanted, {placed} running."]
        if capacity.awaited:
            sentences.append(f"Machines that are still being set up: {capacity.awaited}.")
        if launch_error:
            sentences.append(f"The autoscaler's last error: {launch_error}")
        progress.say(" ".join(sentences))
