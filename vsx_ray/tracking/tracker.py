"""Mirrors a sweep into MLflow: a parent run, and a child run for each cell.

The sweep's folder is the record. Every call here can be repeated, and sends only what MLflow lacks.
"""

import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from vsx_ray.config.report import MlflowSettings
from vsx_ray.report.formats import without_credentials
from vsx_ray.report.manifest import CellInfo, Manifest
from vsx_ray.report.results import Report
from vsx_ray.storage import Location, digest, identity
from vsx_ray.tracking import content
from vsx_ray.tracking.store import Store

if TYPE_CHECKING:
    from vsx_ray.tracking.runs import Runs

STATUSES = {"done": "FINISHED", "failed": "FAILED", "pending": "SCHEDULED"}
RESULT_TAGS = ("rgb_verdict", "partial_averages", "adapter", "error")
# A digest of all that a run was sent. It is set last, so an interrupted delivery is repeated.
DELIVERED, ADAPTER_COPIED = "vsx.delivered", "vsx.adapter_copied"
REPORT_SUFFIXES = (".csv", ".html", ".md", ".tex")
RETRY_SECONDS = 300


class Tracker:
    """Used by the driver alone. No method raises when MLflow fails: `problem` says what went wrong."""

    def __init__(self, manifest: Manifest, settings: MlflowSettings) -> None:
        self.problem: str | None = None
        self.store = Store.of(Location.of(manifest.output), settings)
        self._manifest, self._settings = manifest, settings
        self._runs: Runs | None = None
        self._retry_at = 0.0

    def run_id(self, cell: CellInfo) -> str | None:
        """The id of the cell's run, which is created if need be. None while MLflow is out of reach."""
        if time.monotonic() >= self._retry_at:
            with self._noting_failure():
                return self._connect().child(cell).info.run_id
        return None

    def log_steps(self, cell: CellInfo, steps: Sequence[Mapping[str, Any]]) -> None:
        if steps and time.monotonic() >= self._retry_at:
            with self._noting_failure():
                runs = self._connect()
                runs.log_steps(runs.child(cell), steps)

    def finish(self, manifest: Manifest, report: Report) -> None:
        self._manifest, self._runs, self.problem = manifest, None, None
        with self._noting_failure():
            runs = self._connect()
            runs.retire_all_but(manifest.cells)
            for cell in manifest.cells:
                self._finish_cell(runs, cell, report)
            self._finish_parent(runs, report)

    def stop(self) -> None:
        """For an interrupted sweep, whose runs would otherwise look as if they were still going."""
        if self._runs:
            with self._noting_failure():
                self._runs.mark_stopped()

    def _connect(self) -> "Runs":
        from vsx_ray.tracking.runs import Runs  # MLflow takes seconds to import.

        self._runs = self._runs or Runs(self.store, self._manifest)
        return self._runs

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow lets through the errors of HTTP, SQL and every artifact store.
            self._runs, self._retry_at = None, time.monotonic() + RETRY_SECONDS
            reason = without_credentials(str(error).strip().partition("\n")[0])[:300]
            self.problem = (
                f"MLflow at {self.store} did not get everything ({reason}). "
                "The results are saved; run the sweep again to send them."
            )

    def _finish_cell(self, runs: "Runs", cell: CellInfo, report: Report) -> None:
        run = runs.child(cell)
        metrics, tags = content.result_metrics(report, cell), content.result_tags(report, cell)
        steps = report.steps[report.steps["cell"] == cell.cell]
        predictions = report.predictions[report.predictions["cell"] == cell.cell]
        answers = pd.util.hash_pandas_object(predictions[["benchmark", "id", "predicted"]], index=False)
        copy_adapter = self._settings.copy_adapters and cell.status == "done"
        state = identity([metrics, tags, len(steps), int(answers.sum()), copy_adapter])
        if run.data.tags.get(DELIVERED) != state:
            runs.log_steps(run, steps.to_dict("records"))
            runs.update(run, metrics=metrics, tags=tags, stale_tags=RESULT_TAGS)
            files: dict[str, bytes | Location] = {}
            if len(predictions):
                files["predictions.parquet"] = predictions.to_parquet(index=False)
            if copy_adapter and cell.adapter and ADAPTER_COPIED not in run.data.tags:
                files |= {f"adapter/{file.name}": file for file in Location.of(cell.adapter).children()}
            _upload(runs, run.info.run_id, files)
            runs.update(run, tags={DELIVERED: state} | ({ADAPTER_COPIED: "true"} if copy_adapter else {}))
        runs.set_status(run, STATUSES[cell.status])

    def _finish_parent(self, runs: "Runs", report: Report) -> None:
        folder, manifest = report.folder, self._manifest
        files = {file.name: file.read() for file in folder.children() if file.name.endswith(REPORT_SUFFIXES)}
        plots = (folder / "plots").children()
        files |= {f"plots/{file.name}": file.read() for file in plots if file.name.endswith(".pdf")}
        files["settings.json"] = without_credentials(
            manifest.model_dump_json(indent=2, include={"settings"})
        ).encode()
        state = identity({name: digest(file) for name, file in files.items()})
        if runs.parent.data.tags.get(DELIVERED) != state:
            _upload(runs, runs.parent.info.run_id, files)
            runs.save_view(content.main_metrics(report))
            tags = {"command": content.text(manifest.command), "folder": content.text(folder.uri)}
            runs.update(
                runs.parent,
                tags=content.shared_tags(manifest) | tags | {DELIVERED: state},
                stale_tags=["data"],
            )
        statuses = {cell.status for cell in manifest.cells}
        status = "FAILED" if "failed" in statuses else "KILLED" if "pending" in statuses else "FINISHED"
        # Also when nothing changed: `vsx ui` opens the sweep that ended last.
        runs.client.set_terminated(runs.parent.info.run_id, status)


def _upload(runs: "Runs", run_id: str, files: Mapping[str, bytes | Location]) -> None:
    if files:
        with tempfile.TemporaryDirectory() as folder:
            for name, file in files.items():
                Location(str(Path(folder, name))).write(file if isinstance(file, bytes) else file.read())
            runs.client.log_artifacts(run_id, folder)


def ui_command(output: Location, settings: MlflowSettings) -> str:
    """What to type, or for a server what to open, to browse the runs."""
    store = Store.of(output, settings)
    if store.is_server:
        return str(store)
    # A URI with a password is not printed. `vsx ui` then takes it from MLFLOW_TRACKING_URI.
    command = shlex.join(
        ["vsx", "ui", output.uri, *(["--uri", store.uri] if str(store) == store.uri else [])]
    )
    return command if output.is_local or not store.file else f"{command}  # on this machine: {store}"
