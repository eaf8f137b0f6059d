"""The `model` block."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from vsx_ray.config.endpoint import Endpoint
from vsx_ray.config.section import Section


class ModelSettings(Section):
    name: str = Field(min_length=1)
    revision: str | None = None
    quantization: Literal["nf4", "none"] = "nf4"
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    processor: dict[str, Any] = {}
    trust_remote_code: bool = False
    fast_path: bool = True
    max_tokens: PositiveInt = 16384
    endpoint: Endpoint | None = None
