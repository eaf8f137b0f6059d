"""Evaluation in shards: the units that a worker asks and stores."""

import itertools
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from vsx_ray.evaluation.protocols import Reply, Request, answer
from vsx_ray.identity import request_key, shard_key
from vsx_ray.models.interface import Model
from vsx_ray.storage import Location
from vsx_ray.versions import library_versions

if TYPE_CHECKING:
    from vsx_ray.models.local import LocalModel

_SMALLEST, _LARGEST, _WANTED = 24, 256, 16


class Answerer(NamedTuple):
    """The base or one adapter, and the folder of its replies."""

    adapter: Location | None
    replies: Location


@dataclass(frozen=True)
class Shard:
    requests: list[Request]
    # One for each request, and all different.
    request_keys: list[str]

    @classmethod
    def of(cls, requests: Iterable[Request]) -> Shard:
        distinct: dict[str, Request] = {}
        for request in requests:
            distinct.setdefault(request_key(request), request)
        return cls(list(distinct.values()), list(distinct))

    @cached_property
    def key(self) -> str:
        return shard_key(self.request_keys)

    def without(self, keys: Container[str]) -> Shard:
        kept = [index for index, key in enumerate(self.request_keys) if key not in keys]
        return Shard([self.requests[index] for index in kept], [self.request_keys[index] for index in kept])

    def file(self, folder: Location) -> Location:
        return folder / f"{self.key}.json"

    def stored(self, folder: Location) -> dict[str, Any] | None:
        return self.file(folder).read_cached_record()

    def store(self, folder: Location, record: Mapping[str, Any]) -> None:
        """`record["replies"]` follows the requests. Another worker's or sweep's copy is left as it is."""
        if not self.stored(folder):
            self.file(folder).write_record({**record, "requests": self.request_keys})

    def run(self, model: Model, folder: Location) -> None:
        """Does nothing for a stored shard, since Ray repeats a task whose worker died before reporting."""
        if self.stored(folder):
            return
        started = time.perf_counter()
        replies = answer(model, self.requests)
        self._store_replies(model, folder, replies, time.perf_counter() - started)

    def run_each(
        self, model: LocalModel, answerers: Sequence[Answerer], together: bool
    ) -> list[Exception | None]:
        """What each one failed with. With `together`, they share one reading of each picture.

        That is for the base and for adapters that start after the image. It gives each the same replies
        whichever others there are.
        """
        from vsx_ray.models.together import Together

        errors: dict[Answerer, Exception] = {}

        @contextmanager
        def failing_alone(one: Answerer) -> Iterator[None]:
            try:
                yield
            except Exception as error:
                errors[one] = error

        pictures = [picture for request in self.requests for picture in request.prompt.pictures]
        waiting, members = [one for one in answerers if not self.stored(one.replies)], {}
        if together and waiting:
            group = Together(model, [one.adapter for one in answerers])
            for one in waiting:
                with failing_alone(one):
                    members[one] = group.join(one.adapter)
            model.detach()
            model.prepare(pictures)
        for one in [one for one in waiting if one not in errors]:
            with failing_alone(one):
                if member := members.get(one):
                    replies = answer(member, self.requests)
                    self._store_replies(model, one.replies, replies, member.seconds)
                else:
                    model.use_adapter(one.adapter)
                    model.prepare(pictures)
                    self.run(model, one.replies)
        return [errors.get(one) for one in answerers]

    def _store_replies(self, model: Model, folder: Location, replies: list[Reply], seconds: float) -> None:
        record: dict[str, Any] = {"replies": replies, "seconds": seconds}
        # What a served model runs on is not known.
        if device := getattr(model, "arithmetic", None):
            plain_reason = getattr(model, "plain_reason", None)
            record |= {"device": device, "versions": library_versions(), "plain_reason": plain_reason}
        self.store(folder, record)


def cut(requests: Sequence[Request]) -> list[list[Request]]:
    """Groups of a shard's size that keep a picture's requests together.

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
    return groups


def shards_of(requests: Sequence[Request]) -> list[Shard]:
    return disjoint(map(Shard.of, cut(requests)))


def disjoint(shards: Iterable[Shard]) -> list[Shard]:
    """Leaves each request in its first shard. Then what is left of a shard does not depend on which have run."""
    taken: set[str] = set()
    kept = []
    for shard in shards:
        if (rest := shard.without(taken)).requests:
            kept.append(rest)
            taken.update(rest.request_keys)
    return kept


def _text(request: Request) -> list[str]:
    return [*(part for part in request.prompt.parts if isinstance(part, str)), *request.candidates]
