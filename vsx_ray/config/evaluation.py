"""The `eval` block."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, model_validator

from vsx_ray.config.section import Section


class BenchmarkSource(Section):
    """Where a benchmark is. A bare path or URI stands for `{data: ...}`."""

    data: str

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, str) else value


class EvalSettings(Section):
    benchmarks: dict[str, BenchmarkSource] = Field(min_length=1)
    protocol: Literal["generate", "letter", "text"] = "generate"
    max_new_tokens: PositiveInt = 32
    blind: bool = False
