"""What every objective is a function of, and the terms that they share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from vsx_ray.errors import VsxError

if TYPE_CHECKING:
    from torch import Tensor

    from vsx_ray.config.objectives import Objective
    from vsx_ray.config.section import Section


@dataclass(frozen=True)
class Scores:
    """Every tensor is (questions, 1 + k): column 0 is the right answer, and the rest are the negatives."""

    logprob: Tensor
    tokens: Tensor
    reference: Tensor | None = None

    @property
    def per_token(self) -> Tensor:
        return self.logprob / self.tokens

    @property
    def sft(self) -> Tensor:
        """The SFT term, of shape (questions,): the right answer's negative log-prob per token."""
        return -self.per_token[:, 0]

    @property
    def log_ratio(self) -> Tensor:
        """Policy over reference, for objectives with `uses_reference`."""
        if self.reference is None:
            raise VsxError("An objective that reads scores.log_ratio needs uses_reference=True.")
        return self.logprob - self.reference


def margins(rewards: Tensor) -> Tensor:
    """The right answer's reward less each negative's: (questions, 1 + k) to (questions, k)."""
    return rewards[:, :1] - rewards[:, 1:]


def neg_log_sigmoid(x: Tensor) -> Tensor:
    return (-x).logaddexp(x.new_zeros(()))


class Losses(NamedTuple):
    """Each is (questions,)."""

    whole: Tensor
    # Averaged over the negatives. Zero for an objective that has no such term of its own.
    preference: Tensor


def losses(scores: Scores, objective: Objective, settings: Section, sft_weight: float = 1.0) -> Losses:
    sft = scores.sft
    if objective.preference:
        preference = _checked(objective.preference(scores, settings), objective, len(sft)).mean(dim=1)
        return Losses(sft_weight * sft + preference, preference)
    if not objective.loss:
        return Losses(sft, sft.new_zeros(sft.shape))
    if not objective.uses_negatives:  # one may have been scored, to be watched
        reference = None if scores.reference is None else scores.reference[:, :1]
        scores = Scores(scores.logprob[:, :1], scores.tokens[:, :1], reference)
    return Losses(_checked(objective.loss(scores, settings), objective, len(sft)), sft.new_zeros(sft.shape))


def _checked(result: Any, objective: Objective, questions: int) -> Tensor:
    """A mean over a pass, or a sum that broadcast, would weigh a question by what shares its pass."""
    shape = tuple(getattr(result, "shape", ()))
    if len(shape) == (1 if objective.loss else 2) and shape[0] == questions:
        return result
    found = f"the shape {shape}" if hasattr(result, "shape") else f"a {type(result).__name__}"
    raise VsxError(
        f"The objective {objective.name} returned {found} for {questions} questions. A function given as `loss` "
        "returns a tensor of shape (questions,), and one given as `preference` (questions, k)."
    )
