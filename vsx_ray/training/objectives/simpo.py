"""Simple Preference Optimization (Meng et al., 2024)."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveFloat

from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from torch import Tensor


class SimpoSettings(Section):
    beta: PositiveFloat = 2.0
    gamma: NonNegativeFloat = 1.0


def simpo(scores: Scores, settings: SimpoSettings) -> Tensor:
    """-log sigmoid(beta * margin - gamma), on per-token log-probs: (questions, 1 + k) to (questions, k)."""
    return neg_log_sigmoid(settings.beta * margins(scores.per_token) - settings.gamma)


SIMPO = Objective("simpo", simpo, SimpoSettings)
