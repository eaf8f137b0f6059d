"""The base and adapters that start after the image, answering the same prompts with one reading of each picture."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from peft.tuners.lora import LoraLayer
from torch import nn

from vsx_ray.models.interface import Completion, Continuations, Likelihood, Prompt
from vsx_ray.models.local import LocalModel
from vsx_ray.models.path import Turn
from vsx_ray.models.transfer import to_device
from vsx_ray.storage import Location


class _ParkedAdapter:
    """An adapter's layers, taken off the model again, with their weights in the host's memory.

    A GPU holds one adapter at a time, so passes are cut, and results rounded, alike for any number of them.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._device = device
        self._places: list[tuple[nn.Module, str, Any]] = [
            (parent, name, layer)
            for parent in model.modules()
            for name, layer in parent.named_children()
            if isinstance(layer, LoraLayer)
        ]
        self._weights = [
            (weight, weight.data.cpu().pin_memory() if device.type == "cuda" else weight.data)
            for *_, layer in self._places
            for weight in (*layer.lora_A.parameters(), *layer.lora_B.parameters())
        ]

    def leave_device(self) -> None:
        for weight, on_host in self._weights:
            weight.data = on_host

    @contextmanager
    def in_place(self) -> Iterator[None]:
        try:
            for weight, on_host in self._weights:
                weight.data = to_device(on_host, self._device)
            for parent, name, layer in self._places:
                setattr(parent, name, layer)
            yield
        finally:
            for parent, name, layer in self._places:
                setattr(parent, name, layer.base_layer)
            self.leave_device()


# They stay loaded from one shard to the next.
_parked: WeakKeyDictionary[LocalModel, dict[Location, _ParkedAdapter]] = WeakKeyDictionary()


class Together:
    """Each member is a `Model`. What one is asked is worked out for all, so ask them all the same."""

    def __init__(self, model: LocalModel, adapters: Sequence[Location | None]) -> None:
        """`adapters` are those that will join. Others make way for them."""
        self._model, self._expected = model, set(adapters)
        self._invocation = model.family.invocation_tokens()
        self._members: list[Member] = []
        self._answers: dict[Hashable, list[Any]] = {}
        model.prefix_cache.make_way()

    def join(self, adapter: Location | None) -> Member | None:
        """None for an adapter that starts anywhere else. All must join before any is asked."""
        model, parked = self._model, _parked.setdefault(self._model, {})
        if adapter and adapter not in parked:
            for other in parked.keys() - self._expected:
                del parked[other]
            model.use_adapter(adapter)
            if not self._invocation or model.plain.invocation != self._invocation:
                return None
            parked[adapter] = _ParkedAdapter(model.model, model.model.device)
            model.detach()
            parked[adapter].leave_device()
        self._members.append(Member(self, model, parked[adapter].in_place if adapter else nullcontext))
        return self._members[-1]

    def answer(self, member: Member, asked: Hashable, work: Callable[[Sequence[Turn]], list[Any]]) -> Any:
        """`work` gives a result for each turn. Its time outside the turns is divided among the members."""
        members = self._members
        if asked not in self._answers:
            self._model.detach()
            self._model.start_at(self._invocation)
            started, before = time.perf_counter(), sum(one.seconds for one in members)
            try:
                self._answers[asked] = work([one.turn for one in members])
            finally:
                self._model.detach()
            shared = time.perf_counter() - started - (sum(one.seconds for one in members) - before)
            for one in members:
                one.seconds += shared / len(members)
        return self._answers[asked][members.index(member)]

    def clock(self) -> float:
        """Waits for the GPU, unless there is only one member for its time to belong to."""
        if len(self._members) > 1 and self._model.model.device.type == "cuda":
            torch.cuda.synchronize(self._model.model.device)
        return time.perf_counter()


class Member:
    def __init__(self, together: Together, model: LocalModel, in_place: Turn) -> None:
        self._together, self._model, self._in_place = together, model, in_place
        self.seconds = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        started = self._together.clock()
        with self._in_place():
            yield
        self.seconds += self._together.clock() - started

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        work = partial(self._model.generate_in_turns, prompts, max_new_tokens)
        return self._together.answer(self, (*prompts, max_new_tokens), work)

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        return self._together.answer(self, tuple(batch), partial(self._model.likelihoods_in_turns, batch))

    def use_adapter(self, folder: Location | None) -> None:
        raise TypeError("A member keeps its adapter.")
