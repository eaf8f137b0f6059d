"""Ray Data spreads evaluation over a pool of actors that keep the base loaded and swap adapters."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray

from vsx_ray.cluster import worker
from vsx_ray.cluster.capacity import Demand
from vsx_ray.evaluation.shards import Shard
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.job import training_record

if TYPE_CHECKING:
    from vsx_ray.models.local import LocalModel


# About what it costs to start a new pool for a cell that was not quite trained.
_SECONDS_TO_WAIT = 20
NOT_TRAINED_YET = "not trained yet"


@dataclass(frozen=True)
class Task:
    source: Source
    adapter: Location | None
    shard: Shard
    replies: Location
    pass_tokens: int | None

    def run(self, model: "LocalModel") -> None:
        model.use_adapter(self.adapter)
        model.pass_tokens = self.pass_tokens or model.default_pass_tokens
        model.prepare(picture for request in self.shard.requests for picture in request.prompt.pictures)
        self.shard.run(model, self.replies)


class _Actor:
    def __init__(self, tasks: Sequence[Task], demand: Demand, cache: Location, mark: Location) -> None:
        self._tasks, self._demand, self._cache, self._mark = tasks, demand, cache, mark
        self._waited = 0.0
        self._source: Source | None = None
        # The model of `_source`, or why it would not load: that is not tried again for every shard.
        self._model: LocalModel | Exception | None = None

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        task = self._tasks[int(row["id"])]
        try:
            model = self._loaded(task.source)
            if task.adapter and not self._has_arrived(task.adapter):
                return {"id": row["id"], "error": NOT_TRAINED_YET}
            task.run(model)
        except Exception as error:
            logging.getLogger(__name__).exception("A shard failed")
            return {"id": row["id"], "error": worker.describe(error)}
        return {"id": row["id"], "error": ""}

    def _has_arrived(self, adapter: Location) -> bool:
        """An actor waits only so long in all: it may hold a worker that the cell needs for a second attempt."""
        while not training_record(adapter):
            if self._waited >= _SECONDS_TO_WAIT:
                return False
            time.sleep(0.5)
            self._waited += 0.5
        return True

    def _loaded(self, source: Source) -> "LocalModel":
        device = worker.start(self._demand)
        from vsx_ray.models.local import LocalModel

        if source != self._source:
            replaces, self._source, self._model = self._source is not None, source, None
            try:
                worker.require_visible(self._mark)
                if replaces:
                    worker.release_memory()
                self._model = LocalModel.for_inference(source, self._cache, device)
            except Exception as error:
                self._model = error
        if not isinstance(self._model, LocalModel):
            raise self._model or RuntimeError
        return self._model


def run_tasks(
    tasks: Sequence[Task], demand: Demand, actors: int, cache: Location, mark: Location
) -> Iterator[tuple[Task, str]]:
    """Yields each task as it ends, with its error or an empty string. A lost actor's task is run again."""
    actors = min(actors, len(tasks))
    # A block for each task, or one actor would take them all. Reading them needs no CPU that an actor holds.
    rows = ray.data.from_items([{"id": index} for index in range(len(tasks))], override_num_blocks=len(tasks))
    results = rows.map(
        _Actor,
        fn_constructor_args=(tasks, demand, cache, mark),
        # With a minimum of one, the pool never holds some workers while it waits for others.
        compute=ray.data.ActorPoolStrategy(
            min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=1
        ),
        num_cpus=demand.cpus,
        num_gpus=int(demand.gpu),
    )
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        for index, error in zip(batch["id"], batch["error"], strict=True):
            yield tasks[int(index)], str(error)
