"""Objectives as pure tensor functions.

They use tensor methods only, so that checking a sweep file does not load torch.
"""

from dataclasses import replace

from vsx_ray.config.objectives import ADAPTER, BASE, OBJECTIVES, Objective
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError
from vsx_ray.identity import objective_code
from vsx_ray.training.objectives import dna, dpo, ipo, orpo, simpo

_BUILT_IN = (Objective("sft"), dpo.DPO, ipo.IPO, simpo.SIMPO, orpo.ORPO, dna.DNA)
OBJECTIVES.built_in.update({objective.name: objective for objective in _BUILT_IN})


def register_objective(objective: Objective) -> None:
    """Adds an objective of your own. Editing its code changes its cells' identities."""
    name = objective.name
    taken = name in (BASE, ADAPTER, *TrainSettings.model_fields) or hasattr(TrainSettings, name)
    if taken or not name.isidentifier() or name.startswith("_"):
        raise VsxError(f"{name!r} cannot name an objective: it has to serve as a key under train.")
    if required := [key for key, field in objective.settings.model_fields.items() if field.is_required()]:
        raise VsxError(f"The settings of the objective {name} need a default for {', '.join(required)}.")
    if objective.loss and objective.preference:
        raise VsxError(f"The objective {name} has both a loss and a preference term. Give one of them.")
    revision = f"{objective.revision}-{objective_code(objective.loss or objective.preference)}"
    OBJECTIVES.register(name, replace(objective, revision=revision))
