"""`sweep.json`: what a sweep ran. With the predictions and steps beside it, it is all that a report needs."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from vsx_ray.config.report import ReportSettings
from vsx_ray.config.search import SearchSettings
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

MANIFEST_FILE = "sweep.json"


class BenchmarkInfo(BaseModel):
    name: str
    layout: str
    source: str
    # Set on a blind pass: the benchmark whose pictures were blanked.
    blind_of: str | None = None
    # Where the file is swept, one name has an entry for each file, with the cells that were asked it.
    cells: list[str] = []

    def covers(self, cell: str) -> bool:
        return not self.cells or cell in self.cells


class CellInfo(BaseModel):
    cell: str
    # A content hash of the cell's training and evaluations.
    key: str
    status: Literal["done", "failed", "pending"] = "pending"
    error: str | None = None
    model: str
    objective: str
    k: int | None = None
    n: int | None = None
    seed: int | None = None
    protocol: str
    # The other swept keys that apply to this cell, dotted.
    swept: dict[str, Any] = {}
    # The name of this cell's untrained base cell.
    base: str
    params: dict[str, Any] = {}
    adapter: str | None = None
    mlflow_run_id: str | None = None
    train_seconds: float | None = None
    eval_seconds: float | None = None
    # The libraries and the devices that made this cell. Empty where its records do not say.
    versions: dict[str, str] = {}
    devices: list[str] = []
    # The searched keys, dotted, with the values of the winning trial.
    chosen: dict[str, Any] = {}


class TrialInfo(BaseModel):
    """One setting that a search tried for one point of the grid."""

    trial: str
    # The cells of that point, one for each seed.
    cells: list[str]
    objective: str
    # The searched keys, dotted.
    settings: dict[str, Any]
    # Its training's id.
    key: str
    steps: int = 0
    # The best value of the search's metric, and each validation's step record.
    validation: float | None = None
    validations: list[dict[str, float]] = []
    stopped_early: bool = False
    chosen: bool = False
    error: str | None = None

    @property
    def point(self) -> str:
        return without_seed(self.cells[0]) if self.cells else self.objective


def without_seed(cell: str) -> str:
    return re.sub(r" seed=\S+", "", cell)


class Manifest(BaseModel):
    name: str
    output: str
    command: str = ""
    settings: dict[str, Any] = {}
    report: ReportSettings = ReportSettings()
    versions: dict[str, str] = {}
    synthetic: bool = False
    notes: list[str] = []
    benchmarks: list[BenchmarkInfo] = []
    cells: list[CellInfo] = []
    search: SearchSettings | None = None
    trials: list[TrialInfo] = []

    @property
    def title(self) -> str:
        return self.labelled(self.name)

    def labelled(self, title: str) -> str:
        return f"{title} (synthetic data)" if self.synthetic else title

    @classmethod
    def read(cls, folder: Location) -> "Manifest":
        file = folder / MANIFEST_FILE
        if not file.exists():
            raise VsxError(f"{folder} has no {MANIFEST_FILE}. Name a sweep's folder: <output>/<name>.")
        try:
            return cls.model_validate(file.read_record())
        except (ValidationError, ValueError, KeyError) as error:
            raise VsxError(f"{file} is damaged. Run the sweep again to rewrite it.\n{error}") from error

    def write(self, folder: Location) -> None:
        (folder / MANIFEST_FILE).write_record(self.model_dump(mode="json"))
