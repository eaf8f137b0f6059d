"""The `search` block."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from vsx_ray.config.section import Section
from vsx_ray.config.train import Metric


class Uniform(Section):
    uniform: list[float] = Field(min_length=2, max_length=2)


class LogUniform(Section):
    loguniform: list[float] = Field(min_length=2, max_length=2)


class SearchSettings(Section):
    space: dict[str, Uniform | LogUniform | list[Any]] = Field(min_length=1)
    # For each point of the grid. By default 16, or the whole space under `algorithm: grid`.
    trials: PositiveInt | None = None
    algorithm: Literal["optuna", "random", "grid"] = "optuna"
    scheduler: Literal["asha", "none"] = "asha"
    metric: Metric = "accuracy"
    seed: NonNegativeInt = 0
