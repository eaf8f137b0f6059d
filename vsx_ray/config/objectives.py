"""The register of training objectives. Each one's name is also its block in the sweep file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vsx_ray.config.plugins import Registry
from vsx_ray.config.section import Section

BASE = "base"
# Stands for the objective of a cell whose adapter was trained elsewhere, and is only evaluated.
ADAPTER = "adapter"


@dataclass(frozen=True)
class Objective:
    """What is added to the SFT term.

    `preference(scores, settings)` returns one loss per question and negative. `revision` is part of a
    cell's identity: change it whenever what the function returns changes.
    """

    name: str
    preference: Callable[[Any, Any], Any] | None = None
    settings: type[Section] = Section
    default_k: int = 1
    uses_reference: bool = False
    revision: str = "1"


OBJECTIVES: Registry[Objective] = Registry("objective")
