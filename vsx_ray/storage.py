"""Files on a local disk or any pyarrow filesystem, written whole or not at all."""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import pyarrow as pa
from pyarrow import fs

from vsx_ray.errors import VsxError

FORMAT_VERSION = 1
_NFS_CACHE_SECONDS = 70
# A pattern for what `digest` returns.
HASH = "[0-9a-f]{32}"
_CLOCK_TICK = 0.01


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def identity(value: Any) -> str:
    """A hash of JSON-like content, whatever the order of its keys."""
    return digest(json.dumps(value, sort_keys=True).encode())


def eventually(is_visible: Callable[[], object]) -> bool:
    """Waits for what another machine has written. NFS may go on denying a new file for a minute."""
    deadline = time.monotonic() + _NFS_CACHE_SECONDS
    while not (found := is_visible()) and time.monotonic() < deadline:
        time.sleep(1)
    return bool(found)


@cache
def _filesystem(bucket_uri: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(bucket_uri)[0]


@dataclass(frozen=True, slots=True)
class Location:
    """A file or folder: an absolute path or a URI. Make one from user input with `Location.of`."""

    uri: str

    @classmethod
    def of(cls, place: str | os.PathLike[str]) -> Location:
        text = os.fspath(place).removeprefix("file://")
        if "://" in text and urlsplit(text).password:
            raise VsxError(
                "A storage URI is written into results, so it may hold no secret. Use the environment."
            )
        return cls(text if "://" in text else os.path.abspath(Path(text).expanduser()))  # noqa: PTH100

    def __truediv__(self, name: str) -> Location:
        if self.is_local:
            return Location(str(Path(self.uri, name)))
        folder, mark, options = self.uri.partition("?")
        return Location(f"{folder.rstrip('/')}/{name}{mark}{options}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self._path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> Location:
        if self.is_local:
            return Location(str(Path(self.uri).parent))
        folder, mark, options = self.uri.partition("?")
        return Location(f"{folder.rstrip('/').rpartition('/')[0]}{mark}{options}")

    @property
    def _path(self) -> str:
        return self.uri if self.is_local else self.uri.partition("?")[0].partition("://")[2]

    @property
    def _fs(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        parts = urlsplit(self.uri)
        return _filesystem(urlunsplit((parts.scheme, parts.netloc, "", parts.query, "")))

    def exists(self) -> bool:
        return self._fs.get_file_info(self._path).type != fs.FileType.NotFound

    def is_file(self) -> bool:
        return self._fs.get_file_info(self._path).is_file

    def files_below(self) -> list[str]:
        """The path from this folder of each file below it, from one listing."""
        folder = self._path.rstrip("/")
        found = self._fs.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        return sorted(info.path.removeprefix(f"{folder}/") for info in found if info.is_file)

    def children(self) -> list[Location]:
        found = self._fs.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found) if not name.startswith(".")]

    def records(self) -> list[Location]:
        """This folder's JSON files that are named by a hash, and so none of the user's own."""
        return [self / name for name in sorted(self.sizes()) if re.fullmatch(rf"{HASH}\.json", name)]

    def sizes(self) -> dict[str, int]:
        """The bytes in each file of this folder, by name, from one listing."""
        found = self._fs.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return {info.base_name: info.size for info in found if info.is_file and info.base_name[0] != "."}

    def size(self) -> int:
        """Bytes in this file, or in all files below this folder."""
        info = self._fs.get_file_info(self._path)
        if info.is_file:
            return info.size
        below = self._fs.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=True))
        return sum(info.size for info in below if info.is_file)

    def modified(self) -> float | None:
        """When it was last written, in seconds since the epoch, or None if it is missing."""
        nanoseconds = self._fs.get_file_info(self._path).mtime_ns
        return None if nanoseconds is None else nanoseconds / 1e9

    def stamp(self) -> tuple[int, str]:
        """A file's size, and a mark that changes whenever its content does."""
        if self.is_local:
            # A copy can keep a file's mtime, but not its ctime.
            status = Path(self.uri).stat()
            # Two writes within one tick of the kernel's clock get the same time, so let the tick pass.
            if abs(time.time() - status.st_ctime) < _CLOCK_TICK:
                time.sleep(_CLOCK_TICK)
            return status.st_size, str(status.st_ctime_ns)
        # S3 keeps times to the second only, so the ETag counts too.
        with self.open() as file:
            return file.size(), f"{self.modified()} {file.metadata().get('ETag')}"

    def stamps(self) -> dict[str, tuple[int, int]]:
        """The size and the time of the last change of each file below this folder, by path, from one listing."""
        found = self._fs.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=True))
        stamps = {}
        for info in found:
            if info.is_file and info.base_name[0] != ".":
                with suppress(FileNotFoundError):  # another sweep's checkpoint
                    changed = Path(info.path).stat().st_ctime_ns if self.is_local else info.mtime_ns
                    stamps[info.path] = (info.size, changed)
        return stamps

    def open(self) -> pa.NativeFile:
        """A seekable binary file, for reading in parts."""
        return self._fs.open_input_file(self._path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: bytes) -> None:
        if not self.is_local:
            # Object stores show an object only once its upload is complete.
            with self._fs.open_output_stream(self._path, compression=None) as stream:
                stream.write(content)
            return
        target = Path(self.uri)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self) -> None:
        info = self._fs.get_file_info(self._path)
        with suppress(FileNotFoundError):
            (self._fs.delete_file if info.is_file else self._fs.delete_dir)(self._path)

    def read_record(self) -> dict[str, Any]:
        record = json.loads(self.read())
        version = record.pop("format_version")
        if version > FORMAT_VERSION:
            raise VsxError(f"{self} has format version {version}, from a newer vsx_ray. Upgrade to open it.")
        return record

    def read_cached_record(self) -> dict[str, Any] | None:
        """None where the record is missing or damaged, for work that can be done again."""
        try:
            return self.read_record()
        except FileNotFoundError, ValueError, KeyError, TypeError, AttributeError:
            return None

    def write_record(self, record: dict[str, Any]) -> None:
        """JSON that carries its format version."""
        self.write(json.dumps({"format_version": FORMAT_VERSION, **record}).encode())
