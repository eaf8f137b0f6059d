"""The `report` and `mlflow` blocks."""

from pydantic import PositiveFloat

from vsx_ray.config.section import Section


class ReportSettings(Section):
    rgb_margin: PositiveFloat = 2.0


class MlflowSettings(Section):
    uri: str | None = None
