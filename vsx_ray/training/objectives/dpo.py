"""Direct Preference Optimization (Rafailov et al., 2023)."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from torch import Tensor


class DpoSettings(Section):
    beta: PositiveFloat = 0.1


def dpo(scores: Scores, settings: DpoSettings) -> Tensor:
    """-log sigmoid(beta * margin), on summed log-ratios: (questions, 1 + k) to (questions, k)."""
    return neg_log_sigmoid(settings.beta * margins(scores.log_ratio))


DPO = Objective("dpo", dpo, DpoSettings, uses_reference=True)
