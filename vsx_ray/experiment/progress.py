"""What a running sweep tells whoever watches it."""

from typing import Literal, Protocol

Stage = Literal["Encoding images", "Training", "Evaluating"]


class Watcher(Protocol):
    """Called from one thread only."""

    def expect(self, stage: Stage, total: int) -> None: ...

    def advance(self, stage: Stage, amount: int) -> None: ...

    def trained(self, training: str, steps: list[dict[str, float]]) -> None:
        """New optimiser steps of the training with this id."""

    def say(self, message: str) -> None: ...
