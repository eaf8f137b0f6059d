"""Objectives as pure tensor functions.

They use tensor methods only, so that checking a sweep file does not load torch.
"""

from vsx_ray.config.objectives import BASE, OBJECTIVES, Objective
from vsx_ray.config.schema import TrainSettings
from vsx_ray.errors import VsxError
from vsx_ray.training.objectives import dna, dpo, ipo, simpo


def register_objective(objective: Objective) -> None:
    if objective.name in (BASE, *TrainSettings.model_fields) or not objective.name.isidentifier():
        raise VsxError(f"{objective.name!r} cannot name an objective: it has to serve as a key under train.")
    OBJECTIVES[objective.name] = objective


for _objective in (Objective("sft"), dpo.DPO, ipo.IPO, simpo.SIMPO, dna.DNA):
    register_objective(_objective)
