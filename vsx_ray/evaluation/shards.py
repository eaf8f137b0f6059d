"""Evaluation in shards, each stored under a hash of the model, the adapter and what it asks."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vsx_ray.evaluation.protocols import Reply, Request, answer
from vsx_ray.models.interface import Model
from vsx_ray.storage import Location, identity

# Raise this when a change to the code changes what a model replies, so that no stale reply is reused.
METHOD_VERSION = 1
_SMALLEST, _LARGEST, _WANTED = 24, 256, 16


@dataclass(frozen=True)
class Shard:
    requests: list[Request]
    key: str

    def file(self, folder: Location) -> Location:
        return folder / f"{self.key}.json"

    def stored(self, folder: Location) -> dict[str, Any] | None:
        return self.file(folder).read_cached_record()

    def run(self, model: Model, folder: Location) -> None:
        started = time.perf_counter()
        replies = answer(model, self.requests)
        self.file(folder).write_record({"replies": replies, "seconds": time.perf_counter() - started})


def replies_in(records: Sequence[dict[str, Any]]) -> dict[str, Reply]:
    return {reply[0]: Reply(*reply) for record in records for reply in record["replies"]}


def shards_of(requests: Sequence[Request]) -> list[Shard]:
    """Keeps a picture's requests together.

    The cut depends on the requests alone, so that even in bf16 the number of workers changes no reply.
    """
    size = min(max(len(requests) // _WANTED, _SMALLEST), _LARGEST)
    groups: list[list[Request]] = []
    for _, same in itertools.groupby(requests, lambda request: request.prompt.pictures):
        # A blind pass has one picture for all. Sorting puts equal questions in one shard, to be asked once.
        together = sorted(same, key=_text)
        for start in range(0, len(together), _LARGEST):
            if not groups or len(groups[-1]) >= size:
                groups.append([])
            groups[-1] += together[start : start + _LARGEST]
    return [Shard(group, identity([METHOD_VERSION, [one.content() for one in group]])) for group in groups]


def _text(request: Request) -> list[str]:
    return [*(part for part in request.prompt.parts if isinstance(part, str)), *request.candidates]
