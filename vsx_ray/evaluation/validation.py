"""Held-out questions, asked during training."""

from dataclasses import dataclass

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.data.record import Question


@dataclass(frozen=True)
class Validation:
    questions: list[Question]
    settings: EvalSettings
