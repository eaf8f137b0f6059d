"""The hashes of weight files, which are too large to read on every run."""

import hashlib
from collections.abc import Mapping

from vsx_ray.identity import file_memo_key
from vsx_ray.progress import Counter
from vsx_ray.storage import Location

_CHUNK = 2**24
_in_memory: dict[str, dict[str, str]] = {}


def file_hashes(files: Mapping[str, Location], cache: Location | None, stage: str) -> dict[str, str]:
    """Each file's SHA-256, by the name given. They are read again only after one has been written to."""
    stamps = {name: file.stamp() for name, file in files.items()}
    key = file_memo_key([[name, file.uri, stamps[name]] for name, file in files.items()])
    memo = cache / "models" / f"{key}.json" if cache else None
    if key not in _in_memory and memo and (known := memo.read_cached_record()):
        _in_memory[key] = known["hashes"]
    if key not in _in_memory:
        counter = Counter(stage, "MB", sum(size for size, _ in stamps.values()) // 10**6)
        hashes = {name: _sha256(file, counter) for name, file in files.items()}
        counter.finish()
        if memo:
            memo.write_record({"hashes": hashes})
        _in_memory[key] = hashes
    return _in_memory[key]


def _sha256(file: Location, counter: Counter) -> str:
    state = hashlib.sha256()
    with file.open() as stream:
        while chunk := stream.read(_CHUNK):
            state.update(chunk)
            counter.advance(len(chunk) // 10**6)
    return state.hexdigest()
