"""Telling the files that sweeps wrote under an output from the user's own, by exact name and by format."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vsx_ray.storage import HASH, Location

_HEAD_BYTES = 512
# These hide an object store's latency.
_THREADS = 16


class _Kind(NamedTuple):
    # A pattern for each part of the path below the folder.
    path: tuple[str, ...]
    # A pattern for the file's first bytes.
    head: bytes


def _record(first_key: str) -> bytes:
    return rb'\{"format_version": \d+, "%b": ' % first_key.encode()


_KINDS = {
    "cache/features": [
        _Kind((HASH, rf"{HASH}\.safetensors"), rb'(?s).{8}\{"__metadata__":\{"format_version":"\d+"\}'),
        _Kind((HASH, rf"probe-({HASH}|\d+\.\d+\.\d+)\.json"), _record(r"\w+")),
    ],
    "cache/reference": [_Kind((rf"{HASH}\.json",), _record("logprobs"))],
    "cache/pixels": [_Kind((rf"{HASH}\.json",), _record("facts"))],
    "cache/adapters": [_Kind((HASH, r"adapter_(config\.json|model\.(safetensors|bin))"), b"")],
    "cache/models": [_Kind((rf"{HASH}\.json",), _record("hash(es)?"))],
}
# The folders whose files a sweep makes again with no change to any result.
PRUNABLE = tuple(_KINDS)
_RESULTS = {
    "evaluations": [_Kind((HASH, rf"{HASH}\.json"), _record("replies"))],
    "cells": [_Kind((HASH, r"training\.json"), _record(r"\w+"))],
}


def is_output(root: Location) -> bool:
    return any(
        _has_head(file, kind)
        for folder, kinds in (_KINDS | _RESULTS).items()
        for kind in kinds
        for file, _ in _named(root / folder, kind.path)
    )


def our_files(root: Location, folder: str) -> dict[Location, int]:
    """The bytes in each file that a sweep wrote in one of the PRUNABLE folders. None is reached by a link."""
    files: dict[Location, int] = {}
    with ThreadPoolExecutor(_THREADS) as pool:
        for kind in _KINDS[folder]:
            named = {file: size for file, size in _named(root / folder, kind.path) if not _linked(file, root)}
            ours = pool.map(_has_head, named, [kind] * len(named))
            files |= {
                file: size for (file, size), is_ours in zip(named.items(), ours, strict=True) if is_ours
            }
    return files


def delete(files: Sequence[Location], folder: Location) -> None:
    """Deletes these files of `folder`, and the folders that this leaves empty."""
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(Location.delete, files))
    if files and folder.is_local:
        for emptied in [*{file.parent for file in files}, folder]:
            with suppress(OSError):  # it holds something else
                Path(emptied.uri).rmdir()


def _named(folder: Location, path: Sequence[str]) -> Iterator[tuple[Location, int]]:
    if folder.is_local and not Path(folder.uri).is_dir():
        return
    if len(path) == 1:
        yield from (
            (folder / name, size) for name, size in folder.sizes().items() if re.fullmatch(path[0], name)
        )
        return
    for child in folder.children():
        if re.fullmatch(path[0], child.name):
            yield from _named(child, path[1:])


def _linked(file: Location, root: Location) -> bool:
    if not root.is_local:
        return False
    path, top = Path(file.uri), Path(root.uri)
    return path.resolve() != top.resolve() / path.relative_to(top)


def _has_head(file: Location, kind: _Kind) -> bool:
    try:
        with file.open() as stream:
            return re.match(kind.head, stream.read(_HEAD_BYTES)) is not None
    except OSError:
        return False
