"""The `eval` block."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from vsx_ray.config.section import Section

ProtocolName = Literal["generate", "letter", "text"]
Reading = Literal["strict", "authors"]


class BenchmarkSource(Section):
    """Where a benchmark is. A bare path or URI stands for `{data: ...}`."""

    data: str
    # Recognised from the columns unless given.
    layout: str | None = None
    split: str | None = None
    # Questions to keep, drawn evenly over sensors and tasks.
    limit: PositiveInt | None = None
    # Decides the order of a question file's options, and which questions `limit` keeps.
    seed: NonNegativeInt = 0
    # These two replace the `eval` block's values for this benchmark.
    protocol: ProtocolName | None = None
    circular: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, str) else value


class EvalSettings(Section):
    benchmarks: dict[str, BenchmarkSource] = Field(min_length=1)
    protocol: ProtocolName = "generate"
    max_new_tokens: PositiveInt = 32
    blind: bool = False
    circular: bool = False
    order: Literal["image_first", "text_first"] = "image_first"
    reading: Reading = "strict"

    def applied_to(self, source: BenchmarkSource) -> "EvalSettings":
        """These settings with one benchmark's own values in place."""
        return self.model_copy(update=source.model_dump(include={"protocol", "circular"}, exclude_none=True))
