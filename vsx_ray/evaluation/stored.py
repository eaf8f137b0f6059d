"""Finding a model's stored replies request by request, whichever shards they were asked in."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vsx_ray.evaluation.protocols import Reply, Request
from vsx_ray.evaluation.shards import Shard
from vsx_ray.identity import labelled_requests_key
from vsx_ray.storage import Location

# These hide an object store's latency.
_THREADS = 16


class StoredReplies:
    """What `folder` holds of these shards' requests. `passes` has each benchmark pass's requests, by id."""

    def __init__(
        self, folder: Location, shards: Sequence[Shard], passes: Sequence[Mapping[str, Request]]
    ) -> None:
        self._shards = shards
        self._missing = {key for shard in shards for key in shard.request_keys}
        self._replies: dict[str, list[Any]] = {}
        # The records that replies came from, each with the share of it that was used.
        self.records: list[tuple[dict[str, Any], float]] = []

        files = set(folder.records())
        own = files & {shard.file(folder) for shard in shards}
        for record in _read(own).values():
            self._take(record)
        others = _read(files - own) if self._missing else {}
        for record in others.values():
            if "requests" in record:
                self._take(record)
        for file, record in others.items():
            if self._missing and "requests" not in record and (shard := _migrated(file, record, passes)):
                self._take(shard.stored(folder) or {"requests": [], "replies": []})

    def missing_shards(self) -> list[Shard]:
        rests = (shard.without(self._replies) for shard in self._shards) if self._missing else ()
        return [rest for rest in rests if rest.requests]

    def replies(self, keys: Mapping[str, str]) -> dict[str, Reply] | None:
        """The reply to each id, given its request's key. None unless all are stored."""
        if not self._missing.isdisjoint(keys.values()):
            return None
        return {name: Reply(name, *self._replies[key][1:]) for name, key in keys.items()}

    def _take(self, record: dict[str, Any]) -> None:
        pairs = zip(record["requests"], record["replies"], strict=True)
        if new := {key: reply for key, reply in pairs if key in self._missing}:
            self._replies |= new
            self._missing.difference_update(new)
            self.records.append((record, len(new) / len(record["replies"])))


def _read(files: Iterable[Location]) -> dict[Location, dict[str, Any]]:
    """In order of name, so that of two replies to one request the same is always taken."""
    ordered = sorted(files, key=str)
    with ThreadPoolExecutor(_THREADS) as pool:
        records = pool.map(Location.read_cached_record, ordered)
        return {file: record for file, record in zip(ordered, records, strict=True) if record}


def _migrated(
    file: Location, record: dict[str, Any], passes: Sequence[Mapping[str, Request]]
) -> Shard | None:
    """Stores a shard of version 0.2.0 again, with its requests' keys.

    It holds only their ids. Its name is a hash of all that they asked, which shows whether they still ask that.
    """
    replies = {reply[0]: reply for reply in record["replies"]}
    for by_id in passes:
        if replies.keys() <= by_id.keys():
            asked = [by_id[name] for name in replies]
            if file.name == f"{labelled_requests_key(asked)}.json":
                shard = Shard.of(asked)
                shard.store(file.parent, record | {"replies": [replies[one.id] for one in shard.requests]})
                return shard
    return None
