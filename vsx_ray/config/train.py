"""The `train` block."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from vsx_ray.config.section import Section

LoraTarget = Literal["language", "projector", "vision"]
Metric = Literal["accuracy", "loss"]


class DeepSpeedSettings(Section):
    stage: Annotated[int, Field(ge=0, le=3)] = 2
    offload: Literal["none", "cpu"] = "none"

    @model_validator(mode="after")
    def _offload_needs_zero(self) -> Self:
        if self.offload != "none" and self.stage == 0:
            raise ValueError("offload needs stage 1, 2 or 3")
        return self


class TrainSettings(Section):
    data: str = Field(min_length=1)
    objective: str = "dna"
    k: PositiveInt | None = None
    n: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    lr: PositiveFloat = 2e-5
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
    # A share of the training images, or a question source.
    validation: Annotated[float, Field(gt=0, lt=1)] | Annotated[str, Field(min_length=1)] | None = None
    validate_every: PositiveInt | None = None
    # What makes one validation better than another. A search sets it to its own metric.
    validation_metric: Metric = "accuracy"
    patience: PositiveInt | None = None
    # Which adapter a run leaves. By default the best with `patience` or a search, and otherwise the last.
    keep: Literal["last", "best"] | None = None
    deepspeed: DeepSpeedSettings = DeepSpeedSettings()

    @model_validator(mode="after")
    def _stage_three_needs_frozen_vision(self) -> Self:
        # Workers hold different numbers of pictures, and ZeRO-3 needs the same module calls on each.
        if self.deepspeed.stage == 3 and set(self.lora_targets) != {"language"}:
            raise ValueError("deepspeed.stage 3 needs lora_targets: [language]; use stage 2")
        return self
