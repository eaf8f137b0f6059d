"""What the workers of one process group do together, other than reducing gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist

from vsx_ray.errors import VsxError
from vsx_ray.models.interface import Completion, Continuations, Likelihood, Prompt
from vsx_ray.models.local import LocalModel
from vsx_ray.storage import Location
from vsx_ray.training.errors import Diverged

# The cut does not depend on the number of workers, so that neither does the rounding.
PROMPTS_A_TURN = 64


def from_each[T](value: T) -> list[T]:
    """Every worker's value, by rank. All of them must call this."""
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class SharedModel:
    """The model under training. All workers make the same calls, do a part each, and get every reply."""

    def __init__(self, model: LocalModel) -> None:
        self._model = model

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        return _in_turns(prompts, lambda part: self._model.generate(part, max_new_tokens))

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        found = _in_turns(batch, self._model.likelihoods)
        if not all(math.isfinite(one.logprob) for answers in found for one in answers):
            raise Diverged("The validation loss is not finite. Lower train.lr, or set model.dtype: float32.")
        return found

    def use_adapter(self, folder: Location | None) -> None:
        raise TypeError("A model under training keeps its adapter.")


def _in_turns[T, R](items: Sequence[T], ask: Callable[[Sequence[T]], list[R]]) -> list[R]:
    workers = dist.get_world_size()
    turns = [items[start : start + PROMPTS_A_TURN] for start in range(0, len(items), PROMPTS_A_TURN)]
    own: Any
    try:
        own = [ask(turn) for turn in turns[dist.get_rank() :: workers]]
    except VsxError as error:  # the others would wait for this worker for ever
        own = error
    parts = from_each(own)
    for part in parts:
        if isinstance(part, VsxError):
            raise part
    return [reply for turn in range(len(turns)) for reply in parts[turn % workers][turn // workers]]
