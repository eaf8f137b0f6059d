"""The replies that a prediction has had so far, so that it can continue after any interruption."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from vsx_ray.data.image_store import THREADS
from vsx_ray.evaluation.protocols import Reply
from vsx_ray.identity import shard_key
from vsx_ray.progress import counted
from vsx_ray.storage import Location


class Journal:
    """One model's replies by request key, in a file for each batch. A damaged file's requests are asked again."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        # An empty name makes a temporary database on disk: the replies on 100,000 images stay out of memory.
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT)")
        files = folder.records()
        with ThreadPoolExecutor(THREADS) as pool:
            parts = (files[start : start + THREADS] for start in range(0, len(files), THREADS))
            records = (record for part in parts for record in pool.map(Location.read_cached_record, part))
            for record in counted(records, "Reading earlier answers", "files", len(files)):
                self._note((record or {}).get("replies", {}))

    def find(self, keys: Iterable[str]) -> dict[str, Reply]:
        query = "SELECT key, reply FROM replies WHERE key = ?"
        found = (row for key in keys for row in self._index.execute(query, (key,)))
        return {key: Reply(*json.loads(reply)) for key, reply in found}

    def add(self, replies: Mapping[str, Reply]) -> None:
        nameless = {key: reply._replace(id="") for key, reply in replies.items()}
        (self._folder / f"{shard_key(list(replies))}.json").write_record({"replies": nameless})
        self._note(nameless)

    def close(self) -> None:
        self._index.close()

    def _note(self, replies: Mapping[str, object]) -> None:
        rows = [(key, json.dumps(reply)) for key, reply in replies.items()]
        self._index.executemany("INSERT OR IGNORE INTO replies VALUES (?, ?)", rows)
