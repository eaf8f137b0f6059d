"""The keys of a sweep file."""

import os
import re

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.report import MlflowSettings, ReportSettings
from vsx_ray.config.search import SearchSettings
from vsx_ray.config.section import Section
from vsx_ray.config.sensors import Sensor
from vsx_ray.config.train import TrainSettings


def default_output() -> str:
    """A cluster sets VSX_OUTPUT to its shared storage, so that sweep files run on it unchanged."""
    return os.environ.get("VSX_OUTPUT") or "~/vsx-runs"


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

    name: str = Field(min_length=1, max_length=200)
    output: str = Field(default_factory=default_output, min_length=1)
    plugins: list[str] = []
    sensors: dict[str, Sensor] = {}
    model: ModelSettings
    train: TrainSettings | None = None
    search: SearchSettings | None = None
    eval: EvalSettings
    resources: Resources = Resources()
    report: ReportSettings = ReportSettings()
    mlflow: MlflowSettings = MlflowSettings()

    @field_validator("name")
    @classmethod
    def _names_one_folder(cls, name: str) -> str:
        if re.search(r"^\.|[/\\?\x00-\x1f]", name):
            raise ValueError(
                "it names a folder, so it cannot start with a dot or hold /, \\, ? or a control code"
            )
        if len(name.encode()) > 255 - len("-eval"):
            raise ValueError("it is too long for a folder's name")
        return name
