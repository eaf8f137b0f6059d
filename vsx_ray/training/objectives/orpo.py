"""Odds Ratio Preference Optimization (Hong et al., 2024), on per-token log-probs as in TRL."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from torch import Tensor

# In fp32 a learnt answer's log-prob rounds to 0, where its odds are infinite.
_LEAST_DOUBT = 1e-6


class OrpoSettings(Section):
    beta: PositiveFloat = 0.1


def orpo(scores: Scores, settings: OrpoSettings) -> Tensor:
    """-beta log sigmoid(margin), on log(p / (1 - p)) per token: (questions, 1 + k) to (questions, k)."""
    doubt = -scores.per_token.clamp(max=-_LEAST_DOUBT).expm1()
    return settings.beta * neg_log_sigmoid(margins(scores.per_token - doubt.log()))


ORPO = Objective("orpo", orpo, OrpoSettings)
