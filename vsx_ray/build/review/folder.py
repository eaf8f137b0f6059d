"""The review folder: who has which file in it, and the options that it remembers."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


def file_of(reviewer: str, folder: Path) -> Path:
    name = reviewer.strip().casefold()
    if not re.fullmatch(r"\w[\w .@-]{0,63}", name):
        raise VsxError(f"--reviewer takes up to 64 letters, digits, spaces and . @ - _, not {reviewer!r}.")
    return folder / f"{name}.jsonl"


@contextmanager
def sole_writer(file: Path) -> Iterator[None]:
    """A second server under one name would not know what the first has saved."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(file.with_name(f".{file.stem}.lock")).acquire(blocking=False)
    except Timeout:
        raise VsxError(
            f"Another `vsx review` is already saving to {file}. Go on in its page, or stop it first. "
            "If you are someone else, give your own name with --reviewer."
        ) from None
    with held:
        yield


class Remembered:
    """A few values that outlast a run."""

    def __init__(self, file: Path) -> None:
        self.file = Location.of(file)

    @classmethod
    def of_reviewer(cls, file: Path) -> Remembered:
        # Hidden, since `vsx score` reads every other file in a quiz's folder.
        return cls(file.with_name(f".{file.stem}.json"))

    def get(self, name: str) -> Any:
        return self._values().get(name)

    def keep(self, **values: object) -> None:
        """None leaves a value as it was."""
        known = self._values()
        if (merged := known | {name: one for name, one in values.items() if one is not None}) != known:
            self.file.write_record(merged)

    def _values(self) -> dict[str, Any]:
        values = self.file.read_cached_record()
        if values is None and self.file.exists():
            raise VsxError(f"{self.file} is damaged. Delete it, and give the options that it held again.")
        return values or {}


class FolderOptions(Remembered):
    """Options that hold for everyone until they are given again.

    A run that forgot --sensors would see other pixels, so that every verdict would lapse.
    """

    _PATHS = ("sensors", "image_root")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "options.json")
        self._folder = folder.resolve()

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given` has None for each option that the user left out."""
        values = {name: self.get(name) if value is None else value for name, value in given.items()}
        for name in self._PATHS:
            if given[name] is None and values[name] and Location.of(values[name]).is_local:
                values[name] = path = os.path.normpath(self._folder / values[name])
                if not Path(path).exists():
                    option = name.replace("_", "-")
                    raise VsxError(
                        f"This review was made with --{option} {path}, which is gone. Pass it again."
                    )
        return values

    def remember(self, given: Mapping[str, Any]) -> None:
        """Paths are kept relative, so that a project can be moved."""
        places = {name: Location.of(given[name]) for name in self._PATHS if given[name]}
        paths = {
            name: os.path.relpath(Path(place.uri).resolve(), self._folder)
            for name, place in places.items()
            if place.is_local
        }
        self.keep(**{**given, **paths})
