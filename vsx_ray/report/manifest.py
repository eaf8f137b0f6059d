"""`sweep.json`: what a sweep ran. With the predictions and steps beside it, it is all that a report needs."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ValidationError, model_validator

from vsx_ray.config.report import ReportSettings
from vsx_ray.config.search import SearchSettings
from vsx_ray.errors import VsxError
from vsx_ray.report.secrets import command_without_secrets, settings_without_secrets, without_secrets
from vsx_ray.storage import Location

MANIFEST_FILE = "sweep.json"
# Secrets are dropped as a manifest is made or read, so nothing that is made from one can show them.
Settings = Annotated[dict[str, Any], AfterValidator(settings_without_secrets)]
Message = Annotated[str, AfterValidator(lambda text: without_secrets(text))]


class BenchmarkInfo(BaseModel):
    name: str
    layout: str
    source: Message
    # Set on a blind pass: the benchmark whose pictures were blanked.
    blind_of: str | None = None
    # Where the file is swept, one name has an entry for each file, with the cells that were asked it.
    cells: list[str] = []

    def covers(self, cell: str) -> bool:
        return not self.cells or cell in self.cells


class CellInfo(BaseModel, validate_assignment=True):
    cell: str
    # A content hash of the cell's training and evaluations.
    key: str
    status: Literal["done", "failed", "pending"] = "pending"
    error: Message | None = None
    model: str
    objective: str
    k: int | None = None
    n: int | None = None
    seed: int | None = None
    protocol: str
    # The other swept keys that apply to this cell, dotted.
    swept: Settings = {}
    # The name of this cell's untrained base cell.
    base: str
    params: Settings = {}
    adapter: str | None = None
    mlflow_run_id: str | None = None
    train_seconds: float | None = None
    eval_seconds: float | None = None
    # The percentage of questions answered right, by benchmark, once the cell is done. Blind passes are left out.
    accuracies: dict[str, float] = {}
    # That of its first benchmark.
    accuracy: float | None = None
    # The libraries and the devices that made this cell. Empty where its records do not say.
    versions: dict[str, str] = {}
    devices: list[str] = []
    # The searched keys, dotted, with the values of the winning trial.
    chosen: dict[str, Any] = {}
    # In a comparison of sweeps: the one that this cell comes from, unless it is a base that several share.
    sweep: str | None = None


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
    error: Message | None = None

    @property
    def point(self) -> str:
        return without_seed(self.cells[0]) if self.cells else self.objective


def without_seed(cell: str) -> str:
    return re.sub(r" seed=\S+", "", cell)


class Manifest(BaseModel, hide_input_in_errors=True):
    name: str
    output: str
    command: str = ""
    # What the relative paths in `settings` start from.
    working_folder: str | None = None
    settings: dict[str, Any] = {}
    report: ReportSettings = ReportSettings()
    versions: dict[str, str] = {}
    synthetic: bool = False
    notes: list[Message] = []
    benchmarks: list[BenchmarkInfo] = []
    cells: list[CellInfo] = []
    search: SearchSettings | None = None
    trials: list[TrialInfo] = []
    # In a comparison of sweeps: their folders.
    compared: list[str] = []

    @model_validator(mode="after")
    def _drop_secrets(self) -> Self:
        self.command = command_without_secrets(self.command, self.settings)
        for cell in self.cells:
            if cell.error:
                cell.error = without_secrets(cell.error, self.settings)
        self.settings = settings_without_secrets(self.settings)
        return self

    @property
    def title(self) -> str:
        return self.labelled(self.name)

    def labelled(self, title: str) -> str:
        return f"{title} (synthetic data)" if self.synthetic else title

    @classmethod
    def read(cls, folder: Location) -> Manifest:
        """With its addresses pointing to where the output is now, if that has moved."""
        manifest, _ = cls._read(folder)
        before, now = manifest.output.partition("?")[0].rstrip("/") + "/", folder.parent
        if manifest.output != now.uri:
            manifest.output = now.uri
            for cell in manifest.cells:
                if cell.adapter and cell.adapter.startswith(before):
                    moved = now / cell.adapter.partition("?")[0].removeprefix(before)
                    # A sweep's folder can also be copied alone, which leaves its adapters where they were.
                    cell.adapter = moved.uri if moved.exists() else cell.adapter
        return manifest

    @classmethod
    def remove_stored_secrets(cls, folder: Location) -> None:
        """Version 0.2.0 wrote them down. A file that has none is left alone, as its sweep may be running."""
        manifest, stored = cls._read(folder)
        clean = manifest.model_dump(mode="json", exclude_unset=True)
        if clean != stored:
            (folder / MANIFEST_FILE).write_record(clean)

    @classmethod
    def _read(cls, folder: Location) -> tuple[Manifest, dict[str, Any]]:
        file = folder / MANIFEST_FILE
        if not file.exists():
            raise VsxError(f"{folder} has no {MANIFEST_FILE}. Name a sweep's folder: <output>/<name>.")
        try:
            stored = file.read_record()
            return cls.model_validate(stored), stored
        except (ValidationError, ValueError, KeyError) as error:
            raise VsxError(f"{file} is damaged. Run the sweep again to rewrite it.\n{error}") from None

    def write(self, folder: Location) -> None:
        # Validated again, for what was changed since the manifest was made.
        (folder / MANIFEST_FILE).write_record(self.model_validate(self.model_dump()).model_dump(mode="json"))
