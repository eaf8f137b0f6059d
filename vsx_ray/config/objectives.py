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
    """A loss, given whole or as the term that is added to SFT. With neither function, it is SFT alone.

    `loss(scores, settings)` returns each question's whole loss, of shape (questions,); with `default_k=0`
    it uses no negatives. `preference(scores, settings)` returns one loss per question and negative, of
    shape (questions, k), whose mean is added to `train.sft_weight` times the SFT term.

    `revision` is part of a cell's identity: change it whenever what the function returns changes.
    """

    name: str
    preference: Callable[[Any, Any], Any] | None = None
    settings: type[Section] = Section
    default_k: int = 1
    uses_reference: bool = False
    revision: str = "1"
    loss: Callable[[Any, Any], Any] | None = None

    @property
    def uses_negatives(self) -> bool:
        return bool(self.preference or (self.loss and self.default_k))


OBJECTIVES: Registry[Objective] = Registry("objective")
