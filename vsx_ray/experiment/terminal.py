"""The terminal shows progress and results. Whatever the libraries print goes to a log file."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from vsx_ray.experiment.progress import Stage
from vsx_ray.storage import Location

_UNITS = {"Encoding images": "images", "Training": "steps", "Evaluating": "questions"}
_SECONDS_BETWEEN_LINES = 20


def plain_console(file: TextIO | None = None) -> Console:
    """Users' names and messages are never read as markup, and paths stay on one line."""
    file = file or sys.stdout
    width = None if file.isatty() else 120
    return Console(file=file, markup=False, emoji=False, highlight=False, width=width)


@contextmanager
def logging_to(log: Location) -> Iterator[Console]:
    """Sends this process's output, and so its workers', to `log`. Yields a console on the real output."""
    with ExitStack() as stack:
        if log.is_local:
            path = Path(log.uri)
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), log.name)
            stack.callback(lambda: log.write(path.read_bytes()))
        real = stack.enter_context(os.fdopen(os.dup(1), "w", encoding="utf-8"))
        file = stack.enter_context(path.open("ab"))
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            stack.callback(stream.flush)
            os.dup2(file.fileno(), descriptor)
        yield plain_console(real)


class Bars:
    """A bar for each stage with the time left. Without a terminal, as under `ray job submit`, a line now and then."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.completed}/{task.total} {task.fields[unit]}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=console,
            disable=not console.is_terminal,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=2,
            speed_estimate_period=600,
        )
        self._tasks: dict[Stage, TaskID] = {}
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def expect(self, stage: Stage, total: int) -> None:
        if total:
            self._tasks[stage] = self._progress.add_task(stage, total=total, start=False, unit=_UNITS[stage])

    def advance(self, stage: Stage, amount: int) -> None:
        task = next((task for task in self._progress.tasks if task.id == self._tasks.get(stage)), None)
        if task is None or task.finished or not amount:
            return
        self._progress.start_task(task.id)
        self._progress.advance(task.id, min(amount, int(task.remaining or 0)))
        done = task.completed == task.total
        if not self._console.is_terminal and (
            done or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        ):
            left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            self.say(f"{stage}: {task.completed}/{task.total} {_UNITS[stage]}{left}")
            self._last_line = time.monotonic()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)
