"""Passes that outgrow memory: they are halved, and their activations recomputed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from transformers.modeling_layers import GradientCheckpointingLayer

from vsx_ray.errors import VsxError
from vsx_ray.models.local import LocalModel
from vsx_ray.models.memory import is_out_of_memory, release_memory
from vsx_ray.models.recomputing import recomputed
from vsx_ray.training.step import Pass


class PassLimit:
    """What one worker has learnt from running out of memory. It holds for the rest of the run."""

    def __init__(self, model: LocalModel) -> None:
        self._model, self._cleanup = model, ExitStack()
        self._tokens: int | None = None
        self.recomputes = False

    def run[T](self, batch: Pass, work: Callable[[Pass], T]) -> Iterator[T]:
        """The results of `work` on the pass or on its parts, in order. Failed work must leave nothing behind."""
        waiting = [batch]
        while waiting:
            part = waiting.pop()
            if self._tokens and len(part.exchanges) > 1 and self._cost(part) > self._tokens:
                waiting += reversed(part.halves())
                continue
            try:
                yield work(part)
                continue
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self.shrink(part)
            # Out here, since the error's traceback holds the activations.
            release_memory()
            waiting.append(part)

    def shrink(self, failed: Pass) -> int:
        """Returns the new limit in tokens. Raises VsxError if nothing smaller is left to try."""
        if len(failed.exchanges) > 1:
            self._tokens = max(map(self._cost, failed.halves()))
        elif self.recomputes:
            raise VsxError(
                f"Training ran out of memory on the single question {failed.exchanges[0][0].prompt.id} "
                f"({self._cost(failed)} tokens). Use fewer image tokens through model.processor, lower train.k "
                "or train.lora_rank, set model.quantization: nf4, or use a device with more memory."
            )
        self.recompute()
        logging.getLogger(__name__).warning(
            "A training pass of %d tokens ran out of memory. Going on with less at once.", self._cost(failed)
        )
        return self._tokens or self._cost(failed)

    def recompute(self) -> None:
        self._cleanup.enter_context(recomputing(self._model.model, not self.recomputes))
        self.recomputes = True

    def close(self) -> None:
        self._cleanup.close()

    def _cost(self, batch: Pass) -> int:
        return self._model.path_for(batch.exchanges).cost(batch.exchanges)


@contextmanager
def recomputing(model: Any, enabled: bool) -> Iterator[None]:
    # transformers' own switch works only in training mode, which would turn dropout on.
    layers = [
        module for module in model.modules() if enabled and isinstance(module, GradientCheckpointingLayer)
    ]
    for layer in layers:
        layer.forward = partial(recomputed, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
