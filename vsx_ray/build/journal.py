"""Work saved one entry at a time, so that an interruption loses at most the entry in progress."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

JOURNAL_VERSION = 1


def append(file: Path, entry: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a+b") as stream:
        stream.seek(max(stream.tell() - 1, 0))
        if stream.read(1) not in (b"", b"\n"):
            _end_last_line(stream)
        stream.write(_line(entry))


def rewrite(file: Path, kept: Iterable[dict[str, Any]]) -> None:
    Location.of(file).write(b"".join(map(_line, kept)))


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": JOURNAL_VERSION, **entry}).encode() + b"\n"


def _end_last_line(stream: BinaryIO) -> None:
    """Keep an unended line that is whole, as an editor leaves it, and drop one that was cut short."""
    stream.seek(0)
    earlier, newline, last = stream.read().rpartition(b"\n")
    try:
        json.loads(last)
        stream.write(b"\n")
    except ValueError:
        stream.truncate(len(earlier + newline))


def entries(file: Path) -> Iterator[dict[str, Any]]:
    """In the order written. A last line that was cut short is passed over."""
    if not file.exists():
        return
    with file.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            try:
                entry = json.loads(line)
                version = entry.pop("format_version")
            except ValueError, KeyError, TypeError, AttributeError:
                if line.endswith(b"\n") and line.strip():
                    raise VsxError(f"{file}, line {number} is damaged. Repair or delete that line.") from None
                continue
            if version > JOURNAL_VERSION:
                raise VsxError(
                    f"{file} has format version {version}, from a newer vsx_ray. Upgrade to open it."
                )
            yield entry
