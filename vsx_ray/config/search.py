"""The `search` block."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from vsx_ray.config.keys import flattened
from vsx_ray.config.section import Section
from vsx_ray.config.train import Metric

MAX_TRIALS = 5000
DEFAULT_TRIALS = 16
RANGES = ("uniform", "loguniform")
FORMS = "a list of values, {uniform: [low, high]} or {loguniform: [low, high]}"


class Range(Section):
    """The numbers from `low` to `high`, both included."""

    log: ClassVar[bool]
    # Whether only whole numbers are drawn. Loading sets it for a key that takes no others.
    integer: bool = False

    @property
    def bounds(self) -> list[float]:
        raise NotImplementedError

    @property
    def low(self) -> float:
        return int(self.bounds[0]) if self.integer else self.bounds[0]

    @property
    def high(self) -> float:
        return int(self.bounds[1]) if self.integer else self.bounds[1]

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        low, high = self.bounds
        if low >= high:
            raise ValueError("a range is [low, high], with low below high")
        if self.log and low <= 0:
            raise ValueError("loguniform needs bounds above 0; use uniform for a range from 0")
        if self.integer and not (low.is_integer() and high.is_integer()):
            raise ValueError("a range of whole numbers needs whole bounds")
        return self


class Uniform(Range):
    log = False
    uniform: list[float] = Field(min_length=2, max_length=2)

    @property
    def bounds(self) -> list[float]:
        return self.uniform


class LogUniform(Range):
    log = True
    loguniform: list[float] = Field(min_length=2, max_length=2)

    @property
    def bounds(self) -> list[float]:
        return self.loguniform


def _form(domain: Any) -> str | None:
    """Tagged with brackets like pydantic's own union members, so that messages leave the tag out."""
    if isinstance(domain, list):
        return "list[]"
    keys = domain.model_dump() if isinstance(domain, Range) else domain if isinstance(domain, Mapping) else {}
    return next((f"{name}[]" for name in RANGES if name in keys), None)


Domain = Annotated[
    Annotated[Uniform, Tag("uniform[]")]
    | Annotated[LogUniform, Tag("loguniform[]")]
    | Annotated[list[Any], Field(min_length=1), Tag("list[]")],
    Discriminator(_form, custom_error_type="domain", custom_error_message=f"it takes {FORMS}"),
]


def dotted_space(space: Mapping[str, Any]) -> dict[str, Any]:
    """One entry for each searched key, however the keys were nested. Null stands for a key not searched."""
    return {key: domain for key, domain in flattened(space, leaves=RANGES).items() if domain is not None}


class SearchSettings(Section):
    space: dict[str, Domain] = Field(min_length=1)
    # For each point of the grid. By default 16, or the whole space under `algorithm: grid`.
    trials: Annotated[int, Field(gt=0, le=MAX_TRIALS)] | None = None
    algorithm: Literal["optuna", "random", "grid"] = "optuna"
    scheduler: Literal["asha", "none"] = "asha"
    metric: Metric = "accuracy"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, space: Any) -> Any:
        return dotted_space(space) if isinstance(space, Mapping) else space

    @model_validator(mode="after")
    def _grid_needs_lists(self) -> Self:
        if self.algorithm != "grid":
            return self
        if ranges := [key for key, domain in self.space.items() if isinstance(domain, Range)]:
            raise ValueError(f"`algorithm: grid` needs a list of values for {', '.join(ranges)}, not a range")
        if self.size > MAX_TRIALS:
            raise ValueError(f"the space has {self.size:,} settings; the limit for a grid is {MAX_TRIALS:,}")
        return self

    @property
    def size(self) -> float:
        """How many different settings the space holds. A range of real numbers makes it infinite."""
        return math.prod(map(_size, self.space.values()))

    @property
    def budget(self) -> int:
        """The most trials for one point of the grid."""
        return int(min(self.size, self.trials or (self.size if self.algorithm == "grid" else DEFAULT_TRIALS)))

    def largest(self) -> dict[str, Any]:
        """The setting that asks the most of the data and the memory: the largest k, n, rank and so on."""
        return {
            key: domain.high if isinstance(domain, Range) else max(domain, key=_magnitude)
            for key, domain in self.space.items()
        }


def _size(domain: Range | list[Any]) -> float:
    if isinstance(domain, Range):
        return domain.high - domain.low + 1 if domain.integer else math.inf
    return len({json.dumps(value, sort_keys=True) for value in domain})


def _magnitude(value: Any) -> float:
    return value if isinstance(value, int | float) else len(value) if isinstance(value, list) else 0
