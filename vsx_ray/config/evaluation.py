"""The `eval` block."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from vsx_ray.config.section import Section
from vsx_ray.config.sources import DataSource
from vsx_ray.config.tolerance import Tolerance

ProtocolName = Literal["generate", "letter", "text"]
Order = Literal["image_first", "text_first"]
Reading = Literal["strict", "authors"]


class BenchmarkSource(DataSource):
    """Where a benchmark is. A bare path or URI stands for `{data: ...}`."""

    # Recognised from the columns unless given.
    layout: str | None = None
    # Questions to keep, drawn evenly over sensors and tasks.
    limit: PositiveInt | None = None
    # Decides the order of a question file's options, and which questions `limit` keeps.
    seed: NonNegativeInt = 0
    # These replace the `eval` block's values for this benchmark.
    protocol: ProtocolName | None = None
    circular: bool | None = None
    metric: str | None = None
    tolerance: Tolerance | None = None


class EvalSettings(Section):
    benchmarks: dict[str, BenchmarkSource] = Field(min_length=1)
    protocol: ProtocolName = "generate"
    max_new_tokens: PositiveInt = 32
    blind: bool = False
    circular: bool = False
    order: Order = "image_first"
    reading: Reading = "strict"
    # Adapters that were trained elsewhere, each evaluated as a cell of that name.
    adapters: dict[Annotated[str, Field(min_length=1)], Annotated[str, Field(min_length=1)]] = {}
    # Whether one of them may be given another system prompt, processor or display rule than it was trained with.
    allow_other_inputs: bool = False
    # How a question file's rows without negatives are scored. A published layout keeps its own rule.
    metric: str = "exact"
    tolerance: Tolerance = "0"

    def applied_to(self, source: BenchmarkSource) -> EvalSettings:
        """These settings with one benchmark's own values in place."""
        keys = {"protocol", "circular", "metric", "tolerance"}
        return self.model_copy(update=source.model_dump(include=keys, exclude_none=True))
