"""Registers of objectives, layouts and model families, and the plugins that add to them for one sweep only."""

import inspect
import runpy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from vsx_ray.errors import VsxError


class Plugins:
    """What one sweep's plugin files registered. It is visible only inside `with plugins.active()`."""

    # Not a context variable, because the sweep's threads have to see it too.
    current: ClassVar[Plugins | None] = None

    def __init__(self) -> None:
        self.registered: dict[str, dict[str, Any]] = {}

    @classmethod
    def run(cls, files: Iterable[str]) -> Plugins:
        plugins = cls()
        with plugins.active():
            for path, file in {Path(file).expanduser().resolve(): file for file in files}.items():
                if not path.is_file():
                    raise VsxError(f"plugins: {file} is not a file.")
                # Run rather than imported, so that what it registers reaches workers by value.
                runpy.run_path(str(path))
        return plugins

    @contextmanager
    def active(self) -> Iterator[None]:
        outer, Plugins.current = Plugins.current, self
        try:
            yield
        finally:
            Plugins.current = outer


class Registry[T](Mapping[str, T]):
    """The built-in entries, then the program's own, then those of the active sweep's plugins."""

    def __init__(self, kind: str, built_in: Mapping[str, T] | None = None) -> None:
        self.kind = kind
        self.built_in = dict(built_in or {})
        self._of_program: dict[str, T] = {}

    def register(self, name: str, entry: T) -> None:
        """A program may register a name again, as a notebook does. One sweep's plugins may not."""
        if name in self.built_in:
            raise VsxError(f"{name} is a built-in {self.kind}, and cannot be replaced. Choose another name.")
        # Python runs an imported module only once, so what it registers has to outlive this sweep.
        if Plugins.current is None or _plugin_is_importing():
            self._of_program[name] = entry
            return
        own = Plugins.current.registered.setdefault(self.kind, {})
        if name in own:
            raise VsxError(f"The plugins register the {self.kind} {name} twice. Give each its own name.")
        own[name] = entry

    def _entries(self) -> dict[str, T]:
        of_sweep = Plugins.current.registered.get(self.kind, {}) if Plugins.current else {}
        return self.built_in | self._of_program | of_sweep

    def __getitem__(self, name: str) -> T:
        return self._entries()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())


def _plugin_is_importing() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_code is not runpy.run_path.__code__:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            return True
        frame = frame.f_back
    return False
