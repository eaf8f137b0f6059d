"""What evaluation and question writing need of a model, local or served. Loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from vsx_ray.data.record import Part, Picture
from vsx_ray.storage import Location

# How APIs say that the token limit ended a reply.
OUT_OF_TOKENS = ("length", "max_tokens", "model_length")


@dataclass(frozen=True, slots=True)
class Prompt:
    """A conversation that ends with the user's turn. `id` names it in error messages."""

    id: str
    parts: tuple[Part, ...]

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(part for part in self.parts if isinstance(part, Picture))


@dataclass(frozen=True, slots=True)
class Continuations:
    """Replies to one prompt whose likelihood is wanted."""

    prompt: Prompt
    answers: tuple[str, ...]
    # Whether the end-of-turn token is part of each answer.
    ends_turn: bool = True


class Completion(NamedTuple):
    text: str
    # Whether `max_new_tokens` ended it, and not the model.
    cut_off: bool = False
    # Whether it was drawn at random, by a server that would not decode greedily.
    sampled: bool = False


class Likelihood(NamedTuple):
    logprob: float
    tokens: int


class Model(Protocol):
    """A model batches its own work and keeps the order given. Put one picture's prompts side by side.

    `backends.open_model` gives one. What a kind of model cannot do raises VsxError.
    """

    def use_adapter(self, folder: Location | None) -> None:
        """Answers with this adapter from now on, or with the base alone."""

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        """The reply to each prompt, untrimmed, and greedy unless it says otherwise."""

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        """The summed log-prob and the token count of each answer."""
