"""The terminal shows progress and results, and may go away. Whatever the libraries print goes to a log file."""

import io
import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, Self, TextIO

from vsx_ray import progress
from vsx_ray.storage import Location


class _Output(io.FileIO):
    """A closed pipe or terminal loses the text, and does not end the sweep."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError:
            return len(content)


class Terminal(ExitStack):
    def __enter__(self) -> Self:
        output = sys.stdout
        if not _in_a_notebook():
            output = io.TextIOWrapper(io.BufferedWriter(_Output(os.dup(1), "w")), "utf-8", "replace")
            self.enter_context(output)
        self.console = progress.plain_console(output)
        self._progress = self.enter_context(ExitStack())
        self._progress.enter_context(progress.showing(self.console))
        return self

    def end_progress(self) -> None:
        self._progress.close()

    def send_libraries_to(self, log: Location) -> str:
        """Redirects this process's output, and so its workers'. Returns where to read it while the sweep runs."""
        if log.is_local:
            path = Path(log.uri)
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="vsx-log-")), log.name)
            self.callback(lambda: log.write(path.read_bytes()))
        file = self.enter_context(path.open("ab"))
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            saved = os.dup(descriptor)
            self.callback(os.close, saved)
            self.callback(os.dup2, saved, descriptor)
            self.callback(stream.flush)
            os.dup2(file.fileno(), descriptor)
        if _in_a_notebook():
            for redirect, stream, descriptor in (
                (redirect_stdout, sys.stdout, 1),
                (redirect_stderr, sys.stderr, 2),
            ):
                # Left open, since a library that is imported meanwhile may keep it.
                stand_in = open(descriptor, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115
                self.enter_context(redirect(stand_in))
                _move_handlers(stream, stand_in)
                self.callback(_move_handlers, stand_in, stream)
                self.callback(stand_in.flush)
        return str(path) if log.is_local else f"{path} (moved to {log} at the end)"


def _in_a_notebook() -> bool:
    """A kernel's streams lead to the notebook, and not through the descriptors 1 and 2."""
    return (
        getattr(getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)(), "kernel", None)
        is not None
    )


def _move_handlers(old: TextIO, new: TextIO) -> None:
    """A logging handler keeps the stream that it was made with."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is old:
                handler.setStream(new)


@contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """`ray job stop` (SIGTERM) and a closed terminal (SIGHUP) end a sweep as Ctrl-C does. `nohup` is respected."""

    def interrupt(number: int, _frame: Any) -> None:
        # The kernel and the shell each send a hangup, and the second must not cut the clean-up short.
        signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
