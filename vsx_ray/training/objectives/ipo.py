"""Identity Preference Optimization (Azar et al., 2023), on per-token log-ratios as in TRL."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives.scores import Scores, margins

if TYPE_CHECKING:
    from torch import Tensor


class IpoSettings(Section):
    beta: PositiveFloat = 0.1


def ipo(scores: Scores, settings: IpoSettings) -> Tensor:
    """(margin - 1 / (2 beta))², on per-token log-ratios: (questions, 1 + k) to (questions, k)."""
    return (margins(scores.log_ratio / scores.tokens) - 1 / (2 * settings.beta)) ** 2


IPO = Objective("ipo", ipo, IpoSettings, uses_reference=True)
