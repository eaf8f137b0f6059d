"""Activation checkpointing that runs a layer again as it first ran."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from torch.utils.checkpoint import checkpoint

Setup = Callable[[], AbstractContextManager[Any]]
_IN_FORCE: ContextVar[tuple[Setup, ...]] = ContextVar("setups", default=())


@contextmanager
def also_when_recomputed(setup: Setup) -> Iterator[None]:
    """Enters `setup()` now, and again in the backward pass for each layer that ran within it."""
    before = _IN_FORCE.set((*_IN_FORCE.get(), setup))
    try:
        with setup():
            yield
    finally:
        _IN_FORCE.reset(before)


def recomputed(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    contexts = nullcontext(), _entered(_IN_FORCE.get())
    return checkpoint(forward, *arguments, use_reentrant=False, context_fn=lambda: contexts, **options)


@contextmanager
def _entered(setups: tuple[Setup, ...]) -> Iterator[None]:
    with ExitStack() as stack:
        for setup in setups:
            stack.enter_context(setup())
        yield
