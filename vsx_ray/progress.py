"""Progress of slow work. Any layer may count its work; nothing shows unless an entry point asks for it."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

# Work that ends sooner than this shows nothing.
_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 20
_shown: ContextVar[Progress | None] = ContextVar("progress", default=None)
# Takes a counter's stage and unit, what is done and the total.
Relay = Callable[[tuple[str, str, int, int | None]], None]
_relay: ContextVar[Relay | None] = ContextVar("relay", default=None)


def plain_console(file: TextIO | None = None) -> Console:
    """Users' names and messages are never read as markup, and paths stay on one line."""
    file = file or sys.stdout
    return Console(
        file=file,
        markup=False,
        emoji=False,
        highlight=False,
        width=None if file.isatty() else 120,
        # In a notebook, rich would pass over `file` and display each line as a page of its own.
        force_jupyter=False,
        # A notebook's kernel sets FORCE_COLOR, but cannot redraw bars: each refresh would add lines.
        force_terminal=None if file.isatty() else False,
    )


@contextmanager
def showing(console: Console) -> Iterator[None]:
    """Shows this thread's work as bars or, without a terminal, as a line now and then."""
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}", markup=False),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=2,
        speed_estimate_period=600,
    )
    token = _shown.set(bars)
    try:
        yield
    finally:
        _shown.reset(token)
        if bars.live.is_started:
            bars.stop()


def showing_unless_shown() -> AbstractContextManager[None]:
    """On standard error, unless the caller shows progress already."""
    return nullcontext() if _shown.get() else showing(plain_console(sys.stderr))


@contextmanager
def relayed(relay: Relay) -> Iterator[None]:
    """For work that another process is to show."""
    token = _relay.set(relay)
    try:
        yield
    finally:
        _relay.reset(token)


class Counter:
    """One stage's work. With `always`, its end is shown however quick it was."""

    def __init__(self, stage: str, unit: str, total: int | None = None, always: bool = False) -> None:
        self._stage, self._unit, self._always = stage, unit, always
        self._bars, self._done, self._total = _shown.get(), 0, total
        self._task = self._bars.add_task(stage, total=total, visible=False, count="") if self._bars else None
        self._due, self._seen = time.monotonic() + _QUIET_SECONDS, False

    def advance(self, amount: int = 1) -> None:
        self.update(self._done + amount, self._total)

    def update(self, done: int, total: int | None) -> None:
        if (done, total) == (self._done, self._total):
            return
        self._done, self._total = done, total
        if relay := _relay.get():
            relay((self._stage, self._unit, done, total))
        if self._bars is None or self._task is None:
            return
        count = f"{done}{'' if total is None else f'/{total}'} {self._unit}"
        due = time.monotonic() >= self._due or (done == total and (self._seen or self._always))
        self._seen |= due
        self._bars.update(self._task, completed=done, total=total, count=count, visible=self._seen)
        if due and self._bars.console.is_terminal:
            self._bars.start()
        elif due:
            seconds = next(task for task in self._bars.tasks if task.id == self._task).time_remaining
            left = f", {timedelta(seconds=seconds)} left" if seconds else ""
            self._bars.console.print(f"{self._stage}: {count}{left}", soft_wrap=True)
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def finish(self) -> None:
        self.update(self._done, self._done)


def counted[T](items: Iterable[T], stage: str, unit: str, total: int | None = None) -> Iterator[T]:
    counter = Counter(stage, unit, len(items) if isinstance(items, Sized) else total)
    for item in items:
        yield item
        counter.advance()
    counter.finish()


def say(message: str) -> None:
    if bars := _shown.get():
        bars.console.print(message, soft_wrap=True)
