"""The keys and values of training images, kept in the host's memory from one epoch, validation or run to the next."""

from collections.abc import Hashable

import torch

from vsx_ray.models.footprint import PREFIX_CACHE
from vsx_ray.models.key_values import Past
from vsx_ray.models.memory import has_free, usable_memory

_HOST = torch.device("cpu")


class PrefixCache:
    """A run goes round its images, so dropping the least recently used would drop each just before it is needed.

    When it is full, only what the present run has not used makes way.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.budget = PREFIX_CACHE[device.type] * usable_memory(_HOST)
        self.nbytes = 0
        self._used: dict[Hashable, Past] = {}
        self._unused: dict[Hashable, Past] = {}

    def start_run(self) -> None:
        self._unused, self._used = self._unused | self._used, {}

    def make_way(self) -> None:
        """For other work, which on a CPU is planned into the same memory."""
        if self._device.type == "cpu":
            self._unused, self._used, self.nbytes = {}, {}, 0

    def get(self, key: Hashable) -> Past | None:
        if key in self._unused:
            self._used[key] = self._unused.pop(key)
        return self._used[key].on(self._device) if key in self._used else None

    def keep(self, key: Hashable, past: Past) -> Past:
        while self._unused and self.nbytes + past.nbytes > self.budget:
            self.nbytes -= self._unused.pop(next(iter(self._unused))).nbytes
        # Other workers of the node have the same budget, so half of it must still be free afterwards.
        if self.nbytes + past.nbytes <= self.budget and has_free(_HOST, past.nbytes + self.budget / 2):
            self._used[key] = past.on_host()
            self.nbytes += past.nbytes
        return past
