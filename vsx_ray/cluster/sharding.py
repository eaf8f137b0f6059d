"""Ray Data spreads evaluation over a pool of actors that keep the base loaded and swap adapters."""

import logging
import time
from typing import TYPE_CHECKING, Any

import ray

from vsx_ray.cluster import worker
from vsx_ray.cluster.scheduler import WorkerKind
from vsx_ray.cluster.shard_queue import Outcome
from vsx_ray.evaluation.shards import Answerer
from vsx_ray.models.source import Source

if TYPE_CHECKING:
    from vsx_ray.models.local import LocalModel

_PAUSE_SECONDS = 0.1


class _Evaluator:
    def __init__(
        self, pool: str, kind: WorkerKind, source: Source, queue: Any, run: worker.RunContext
    ) -> None:
        self._pool, self._kind, self._queue = pool, kind, queue
        self._owner = ray.get_actor(pool)
        queue.note_placed.remote(pool)
        # The model, or why it would not load: that then fails each shard, and is not tried again.
        self._model: LocalModel | Exception
        try:
            device = worker.start(kind.resources, run)
            from vsx_ray.models import local

            self._model = local.LocalModel.for_inference(source, run.cache, device)
        except Exception as error:
            self._model = error

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        ticket = int(row["id"])
        while not (task := ray.get(self._queue.take.remote(self._pool, ticket, self._kind))):
            if ray.get(self._owner.is_released.remote()):
                return row
            time.sleep(_PAUSE_SECONDS)
        ray.get(self._queue.finish.remote(self._pool, ticket, self._answer(*task)))
        return row

    def _answer(
        self, shard_ref: Any, answerers: list[Answerer], together: bool, tokens: int | None
    ) -> Outcome:
        model, shard = self._model, ray.get(shard_ref)
        try:
            if isinstance(model, Exception):
                raise model
            model.pass_tokens = tokens or model.default_pass_tokens
            errors = shard.run_each(model, answerers, together)
        except Exception as error:
            errors = [error] * len(answerers)
        for failure in filter(None, dict.fromkeys(errors)):
            logging.getLogger(__name__).error("A shard failed", exc_info=failure)
        return [None if error is None else worker.describe(error) for error in errors]


class EvaluationPool:
    """One Ray Data run. It is an actor so that the driver needs no thread for it, and can end it at any time."""

    def __init__(self) -> None:
        self._released = False

    def release(self) -> None:
        self._released = True

    def is_released(self) -> bool:
        return self._released

    def run(
        self,
        name: str,
        kind: WorkerKind,
        source: Source,
        actors: int,
        tickets: int,
        queue: Any,
        run: worker.RunContext,
    ) -> None:
        import ray.data

        # A block for each ticket, or one actor would take them all. Reading them needs no CPU that an actor holds.
        rows = ray.data.from_items([{"id": ticket} for ticket in range(tickets)], override_num_blocks=tickets)
        answered = rows.map(
            _Evaluator,
            fn_constructor_args=(name, kind, source, queue, run),
            # With a minimum of one, the pool never holds some workers while it waits for others.
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=actors, max_size=actors, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=kind.resources.cpus,
            num_gpus=int(kind.resources.gpu),
        )
        for _ in answered.iter_batches(batch_size=None, prefetch_batches=0):
            if self._released:
                return
