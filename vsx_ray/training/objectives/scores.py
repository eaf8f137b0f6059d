"""What every objective is a function of, and the terms that they share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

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
    def log_ratio(self) -> Tensor:
        """Policy over reference, for objectives with `uses_reference`."""
        assert self.reference is not None
        return self.logprob - self.reference


def margins(rewards: Tensor) -> Tensor:
    """The right answer's reward less each negative's: (questions, 1 + k) to (questions, k)."""
    return rewards[:, :1] - rewards[:, 1:]


def neg_log_sigmoid(x: Tensor) -> Tensor:
    return (-x).logaddexp(x.new_zeros(()))


def losses(scores: Scores, objective: Objective, settings: Section) -> tuple[Tensor, Tensor]:
    """Each question's SFT term and its preference term, averaged over its negatives. Both are (questions,)."""
    sft = -scores.per_token[:, 0]
    if objective.preference is None:
        return sft, sft.new_zeros(sft.shape)
    return sft, objective.preference(scores, settings).mean(dim=1)
