"""What the fast and the plain path have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError, some
from vsx_ray.models.chat import Chat, Conversation, Exchange
from vsx_ray.models.families.base import Family
from vsx_ray.models.footprint import PassSize

Fits = Callable[[Sequence[Exchange]], bool]
# Entering one puts its adapter in place, for that adapter's own share of the work.
Turn = Callable[[], AbstractContextManager[Any]]


class ModelPath(ABC):
    """A way to run conversations through the model."""

    def __init__(self, family: Family, chat: Chat) -> None:
        self.family, self.chat, self.model = family, chat, family.model

    @abstractmethod
    def length(self, conversation: Conversation) -> int:
        """Its token count, pictures included."""

    @abstractmethod
    def size(self, exchanges: Sequence[Exchange], train: TrainSettings | None = None) -> PassSize:
        """What decides the memory of one pass over these: as the model is now, or as `train` will have it."""

    @abstractmethod
    def cut(self, exchanges: Sequence[Exchange], budget: int) -> list[slice]:
        """Runs of exchanges of about `budget` tokens each."""

    @abstractmethod
    def logprobs(self, conversations: Sequence[Conversation]) -> Tensor:
        """The summed log-prob of each conversation's scored tokens, in one pass."""

    @abstractmethod
    def generate(self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int) -> list[list[int]]:
        """The greedy tokens after each opening, all decoded together. What follows a stop token has no meaning."""

    def logprobs_in_turns(self, conversations: Sequence[Conversation], turns: Sequence[Turn]) -> list[Tensor]:
        return in_turns(turns, lambda: self.logprobs(conversations))

    def generate_in_turns(
        self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int, turns: Sequence[Turn]
    ) -> list[list[list[int]]]:
        return in_turns(turns, lambda: self.generate(passes, max_new_tokens))

    def decodes_together(self, passes: Sequence[PassSize], budget: int) -> bool:
        """Whether `generate` may take these at once, if there is the memory."""
        return len(passes) == 1

    def cost(self, exchanges: Sequence[Exchange]) -> int:
        return self.size(exchanges).tokens

    def passes(self, exchanges: Sequence[Exchange], budget: int, fits: Fits = lambda _: True) -> list[slice]:
        """Runs of about `budget` tokens, each halved until it fits. An exchange is never split."""

        def fitting(run: slice) -> list[slice]:
            middle = (run.start + run.stop) // 2
            if middle == run.start or fits(exchanges[run]):
                return [run]
            return fitting(slice(run.start, middle)) + fitting(slice(middle, run.stop))

        return [part for run in self.cut(exchanges, budget) for part in fitting(run)]

    def refuse_overlong(self, exchanges: Iterable[Exchange], max_tokens: int, reply_tokens: int = 0) -> None:
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", max_tokens)
        limit = min(max_tokens, context)
        lengths = [(exchange[0].prompt.id, max(map(self.length, exchange))) for exchange in exchanges]
        if overlong := [
            f"{name} ({size + reply_tokens})" for name, size in lengths if size + reply_tokens > limit
        ]:
            cause = "the model's context" if limit == context else "model.max_tokens"
            raise VsxError(
                f"These rows need more than {limit} tokens, which is {cause}: {some(overlong)}. Nothing is "
                "truncated: shorten them, or use fewer image tokens through model.processor."
            )


def in_turns[T](turns: Sequence[Turn], work: Callable[[], T]) -> list[T]:
    results = []
    for turn in turns:
        with turn():
            results.append(work())
    return results


def runs(costs: Sequence[int], budget: int) -> list[slice]:
    """Consecutive runs whose costs stay within the budget. A larger item has a run to itself."""
    starts: list[int] = []
    spent = 0
    for index, cost in enumerate(costs):
        if not starts or spent + cost > budget:
            starts.append(index)
            spent = 0
        spent += cost
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(costs)], strict=False)]


def answer_sums(token_logprobs: Tensor, conversations: Sequence[Conversation]) -> Tensor:
    """Sums the log-probs of all scored tokens by conversation, in the same order on every device."""
    pieces = token_logprobs.split([conversation.scored for conversation in conversations])
    return torch.nn.utils.rnn.pad_sequence(list(pieces), batch_first=True).sum(dim=1)
