"""The `report` and `mlflow` blocks."""

from typing import Annotated

from pydantic import PositiveFloat, StringConstraints

from vsx_ray.config.section import Section


class ReportSettings(Section):
    # The largest loss of RGB accuracy, in percentage points, that still counts as preserved.
    rgb_margin: PositiveFloat = 2.0
    # What tables and plots call a row, or a word in rows' names: {"dna k=3 n=200": Ours, sft: SFT}.
    names: dict[str, Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = {}
    # Whether the report shows the benchmarks' pictures. Without them it can be shared where they may not be.
    pictures: bool = True


class MlflowSettings(Section):
    # A tracking server or database. Default: MLFLOW_TRACKING_URI, else <output>/mlflow.db.
    uri: str | None = None
    # Whether each run gets a copy of its adapter. It always gets the adapter's address.
    copy_adapters: bool = True
