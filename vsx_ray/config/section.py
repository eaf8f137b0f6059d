"""The base of every block in a sweep file."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    # Strict, so that `k: true` or `epochs: 1.5` is refused rather than turned into a number.
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, validate_default=True
    )
