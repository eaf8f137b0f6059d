"""The `report` and `mlflow` blocks."""

from pydantic import PositiveFloat

from vsx_ray.config.section import Section


class ReportSettings(Section):
    # The largest loss of RGB accuracy, in percentage points, that still counts as preserved.
    rgb_margin: PositiveFloat = 2.0


class MlflowSettings(Section):
    # A tracking server or database. Default: MLFLOW_TRACKING_URI, else <output>/mlflow.db.
    uri: str | None = None
    # Whether each run gets a copy of its adapter. It always gets the adapter's address.
    copy_adapters: bool = True
