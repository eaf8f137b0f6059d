"""The keys of a sweep file."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from vsx_ray.config.endpoint import Endpoint
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.report import MlflowSettings, ReportSettings
from vsx_ray.config.section import Section
from vsx_ray.config.sensors import Sensor

LoraTarget = Literal["language", "projector", "vision"]


def default_output() -> str:
    """A cluster sets VSX_OUTPUT to its shared storage, so that sweep files run on it unchanged."""
    return os.environ.get("VSX_OUTPUT") or "~/vsx-runs"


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
    batch_size: PositiveInt = 4
    lora_rank: PositiveInt = 64
    lora_alpha: PositiveInt | None = None
    lora_targets: list[LoraTarget] = Field(["language"], min_length=1)
    deepspeed: DeepSpeedSettings = DeepSpeedSettings()

    @model_validator(mode="after")
    def _stage_three_needs_frozen_vision(self) -> Self:
        # Workers hold different numbers of pictures, and ZeRO-3 needs the same module calls on each.
        if self.deepspeed.stage == 3 and set(self.lora_targets) != {"language"}:
            raise ValueError("deepspeed.stage 3 needs lora_targets: [language]; use stage 2")
        return self


class Resources(Section):
    """How the work is spread. None of it is part of a cell's identity."""

    train_workers: PositiveInt = 1
    eval_workers: PositiveInt | None = None
    cpus_per_worker: PositiveInt = 1
    gpu: bool | None = None
    max_cells: PositiveInt | None = None
    pass_tokens: PositiveInt | None = None
    activation_checkpointing: bool | None = None
    checkpoint_seconds: NonNegativeFloat = 300.0


class SweepFile(Section):
    """A sweep file with one value for each swept key."""

    name: str = Field(pattern=r"^[^/\\.\x00-\x1f][^/\\?\x00-\x1f]*$", max_length=200)
    output: str = Field(default_factory=default_output, min_length=1)
    plugins: list[str] = []
    sensors: dict[str, Sensor] = {}
    model: ModelSettings
    train: TrainSettings | None = None
    eval: EvalSettings
    resources: Resources = Resources()
    report: ReportSettings = ReportSettings()
    mlflow: MlflowSettings = MlflowSettings()
