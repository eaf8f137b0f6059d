"""The `train` block."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from vsx_ray.config.section import Section
from vsx_ray.config.sources import DataSource, OnePath, SourceList, form_of, share_or_form_of, sources_of

LoraTarget = Literal["language", "projector", "vision"]
Metric = Literal["accuracy", "loss"]
_Share = Annotated[float, Tag("float")]


class DeepSpeedSettings(Section):
    stage: Annotated[int, Field(ge=0, le=3)] = 2
    offload: Literal["none", "cpu"] = "none"

    @model_validator(mode="after")
    def _offload_needs_zero(self) -> Self:
        if self.offload != "none" and self.stage == 0:
            raise ValueError("offload needs stage 1, 2 or 3")
        return self


class TrainSettings(Section):
    data: Annotated[OnePath | SourceList, Discriminator(form_of)]
    # `choices` trains on the lettered prompt that the `generate` and `letter` protocols ask.
    format: Literal["answer", "choices"] = "answer"
    objective: str = "dna"
    k: PositiveInt | None = None
    # Multiplies the SFT term of an objective that adds a preference term to it.
    sft_weight: NonNegativeFloat = 1.0
    n: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    lr: PositiveFloat = 2e-5
    # For the vision tower and the projector. By default `lr`.
    vision_lr: PositiveFloat | None = None
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: NonNegativeFloat = 1.0
    epochs: PositiveInt = 1
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = 4
    lora_rank: PositiveInt = 64
    lora_alpha: PositiveInt | None = None
    lora_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    lora_targets: list[LoraTarget] = Field(["language"], min_length=1)
    lora_tokens: Literal["all", "after_image"] = "all"
    init_adapter: str | None = Field(default=None, min_length=1)
    # A share of the training images, or sources as in `data`.
    validation: Annotated[_Share | OnePath | SourceList, Discriminator(share_or_form_of)] | None = None
    validate_every: PositiveInt | None = None
    # What makes one validation better than another. A search sets it to its own metric.
    validation_metric: Metric = "accuracy"
    patience: PositiveInt | None = None
    # Which adapter a run leaves. By default the best with `patience` or a search, and otherwise the last.
    keep: Literal["last", "best"] | None = None
    deepspeed: DeepSpeedSettings = DeepSpeedSettings()

    @property
    def sources(self) -> tuple[DataSource, ...]:
        return sources_of(self.data)

    @property
    def validation_sources(self) -> tuple[DataSource, ...]:
        return () if isinstance(self.validation, float | None) else sources_of(self.validation)

    def workers(self, wanted: int) -> int:
        """How many of `wanted` workers have work: a step's images are dealt out whole."""
        return min(wanted, self.batch_size)

    def learning_rates(self) -> tuple[float, float | None]:
        """`lr` and `vision_lr` as they act. Where all adapted layers learn at one rate, that is the first."""
        if self.vision_lr is None or set(self.lora_targets) == {"language"}:
            return self.lr, None
        if self.vision_lr == self.lr or "language" not in self.lora_targets:
            return self.vision_lr, None
        return self.lr, self.vision_lr

    @field_validator("validation", mode="before")
    @classmethod
    def _share_or_source(cls, value: Any) -> Any:
        if (
            value is None
            or (isinstance(value, str | list | dict) and value)
            or (isinstance(value, float) and 0 < value < 1)
        ):
            return value
        raise ValueError(
            "must be a share of the training images between 0 and 1, such as 0.15, or a question file"
        )

    @model_validator(mode="after")
    def _stopping_needs_validation(self) -> Self:
        asked = {
            "patience": self.patience,
            "validate_every": self.validate_every,
            "keep: best": self.keep == "best",
        }
        if self.validation is None and (keys := [key for key, value in asked.items() if value]):
            raise ValueError(
                f"{' and '.join(keys)} cannot work without train.validation. Add `validation: 0.15` to hold out "
                "that share of the training images, or name a question file"
            )
        return self

    @model_validator(mode="after")
    def _after_image_needs_frozen_vision(self) -> Self:
        if self.lora_tokens == "after_image" and set(self.lora_targets) != {"language"}:
            raise ValueError(
                "lora_tokens: after_image needs lora_targets: [language], because it leaves the image as the "
                "base reads it. In a grid, leave that pair out with `exclude`"
            )
        return self

    @model_validator(mode="after")
    def _stage_three_needs_frozen_vision(self) -> Self:
        # Workers hold different numbers of pictures, and ZeRO-3 needs the same module calls on each.
        if self.deepspeed.stage == 3 and set(self.lora_targets) != {"language"}:
            raise ValueError("deepspeed.stage 3 needs lora_targets: [language]; use stage 2")
        return self
