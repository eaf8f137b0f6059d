"""The driver's handles on its worker groups and pools."""

import time
import uuid
from dataclasses import dataclass
from typing import Any

import ray

from vsx_ray.cluster import ray_compat

_SECONDS_TO_END = 15


@dataclass
class Actor:
    name: str
    handle: Any
    # The result of its `run`, which lasts as long as it has workers.
    run: Any = None


def has_come(result: Any) -> bool:
    return bool(ray.wait([result], timeout=0)[0])


class Actors:
    """Starts coordinating actors beside the driver, and makes sure that what they reserved is given back."""

    def __init__(self) -> None:
        self._prefix = ray_compat.placement_group_prefix() + uuid.uuid4().hex[:8]
        self._started = 0
        self._alive: dict[str, Actor] = {}
        self._deadlines: dict[str, float] = {}

    def new_name(self) -> str:
        self._started += 1
        return f"{self._prefix}-{self._started}"

    def start(self, kind: type, name: str, *arguments: Any, **options: Any) -> Actor:
        remote: Any = ray.remote(num_cpus=0, resources=ray_compat.beside_the_driver(), **options)(kind)
        self._alive[name] = Actor(name, remote.options(name=name).remote(*arguments))
        return self._alive[name]

    def release(self, actor: Actor) -> None:
        """Lets it end by itself, so that Train or Data withdraws what it asked of the autoscaler."""
        actor.handle.release.remote()
        self._deadlines[actor.name] = time.monotonic() + _SECONDS_TO_END

    def kill(self, actor: Actor) -> None:
        ray.kill(actor.handle)
        self._alive.pop(actor.name, None)
        self._deadlines.pop(actor.name, None)

    def tidy(self) -> None:
        for name, deadline in list(self._deadlines.items()):
            if has_come(self._alive[name].run) or time.monotonic() > deadline:
                self.kill(self._alive[name])
        ray_compat.remove_placement_groups(
            lambda name: name.startswith(self._prefix) and name not in self._alive
        )

    def close(self, wait: bool) -> None:
        """With `wait`, those that were released get their time to end."""
        if wait and (ending := [self._alive[name].run for name in self._deadlines]):
            ray.wait(ending, num_returns=len(ending), timeout=_SECONDS_TO_END)
        for actor in list(self._alive.values()):
            self.kill(actor)
        self.tidy()
