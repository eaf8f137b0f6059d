"""The `model` block."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from vsx_ray.config.endpoint import Endpoint
from vsx_ray.config.section import Section


class ModelSettings(Section):
    name: str = Field(min_length=1)
    revision: str | None = None
    # Other names under which adapters may know this model: a copy of it, or a 4-bit mirror.
    same_as: Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)] = []
    quantization: Literal["nf4", "none"] = "nf4"
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    processor: dict[str, Any] = {}
    system_prompt: str | None = Field(default=None, min_length=1)
    trust_remote_code: bool = False
    fast_path: bool = True
    max_tokens: PositiveInt = 16384
    endpoint: Endpoint | None = None

    @property
    def weight_dtype(self) -> str:
        """`auto` has the weights of `bfloat16`, and computes in fp32 where bf16 is slow."""
        return "bfloat16" if self.dtype == "auto" else self.dtype
