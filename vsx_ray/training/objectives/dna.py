"""Diverse Negative Attributes (Chung et al., Eq. 5). With the SFT term it is SAFT (Eq. 6)."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveFloat

from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from torch import Tensor


class DnaSettings(Section):
    alpha: PositiveFloat = 2.0
    beta: NonNegativeFloat = 0.2


def dna(scores: Scores, settings: DnaSettings) -> Tensor:
    """-log sigmoid(alpha * margin - beta), on per-token log-probs: (questions, 1 + k) to (questions, k)."""
    return neg_log_sigmoid(settings.alpha * margins(scores.per_token) - settings.beta)


DNA = Objective("dna", dna, DnaSettings, default_k=3)
