"""Objectives as pure tensor functions.

They use tensor methods only, so that checking a sweep file does not load torch.
"""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle

from vsx_ray.config.objectives import BASE, OBJECTIVES, Objective
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError
from vsx_ray.training.objectives import dna, dpo, ipo, simpo

OBJECTIVES.built_in.update(
    {one.name: one for one in (Objective("sft"), dpo.DPO, ipo.IPO, simpo.SIMPO, dna.DNA)}
)


def register_objective(objective: Objective) -> None:
    """Adds an objective of your own. Editing its code changes its cells' identities."""
    if (
        objective.name in (BASE, *TrainSettings.model_fields, *dir(TrainSettings))
        or not objective.name.isidentifier()
    ):
        raise VsxError(f"{objective.name!r} cannot name an objective: it has to serve as a key under train.")
    code = hashlib.sha256(_code_of(objective.preference)).hexdigest()
    OBJECTIVES.register(objective.name, replace(objective, revision=f"{objective.revision}-{code}"))


def _code_of(function: Any) -> bytes:
    """The whole file that defines it, helpers and constants included. A notebook's cell has none."""
    code = getattr(function, "__code__", None)
    file = Path(code.co_filename if code else "")
    return file.read_bytes() if file.is_file() else cloudpickle.dumps(function)
