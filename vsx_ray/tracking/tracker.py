"""Mirrors a sweep into MLflow: a parent run, and a child run for each cell and trial.

The sweep's folder is the record. Every call here can be repeated, and sends only what MLflow lacks.
"""

import shlex
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from vsx_ray import __version__
from vsx_ray.config.objectives import ADAPTER
from vsx_ray.config.report import MlflowSettings
from vsx_ray.progress import counted
from vsx_ray.report.analysis import plain_results
from vsx_ray.report.manifest import MANIFEST_FILE, CellInfo, Manifest, TrialInfo
from vsx_ray.report.report import Report
from vsx_ray.report.results import PREDICTION_COLUMNS, load_report, official_scores
from vsx_ray.report.rows import BASE
from vsx_ray.storage import Location, digest, identity
from vsx_ray.tracking import content
from vsx_ray.tracking.environment import mlflow_environment
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.view import final_view

if TYPE_CHECKING:
    from vsx_ray.tracking.runs import Runs

STATUSES = {"done": "FINISHED", "failed": "FAILED", "pending": "SCHEDULED"}
RESULT_TAGS = ("rgb_verdict", "partial_averages", "adapter", "error", "devices")
# A digest of the steps and files that a run was sent. It is set last, so an interrupted delivery is repeated.
DELIVERED, ADAPTER_COPIED = "vsx.delivered", "vsx.adapter_copied"
# On a parent run: the state of the folder that it was last sent from.
RECORD = "vsx.record"
REPORT_SUFFIXES = (".csv", ".html", ".md", ".tex")
RETRY_SECONDS = 300
Steps = Sequence[Mapping[str, Any]]


class Tracker:
    """The driver's methods do not raise when MLflow fails: `problem` says what went wrong."""

    def __init__(self, manifest: Manifest, settings: MlflowSettings, store: Store | None = None) -> None:
        self.problem: str | None = None
        self.store = store or Store.of(Location.of(manifest.output), settings)
        self._manifest, self._settings = manifest, settings
        self._runs: Runs | None = None
        self._retry_at, self._has_connected = 0.0, False

    def run_id(self, cell: CellInfo) -> str | None:
        """The id of the cell's run, which is created if need be. None while MLflow is out of reach."""
        return self._attempt(lambda runs: runs.child(cell).info.run_id)

    def log_steps(self, cell: CellInfo, steps: Steps) -> None:
        if steps:
            self._attempt(lambda runs: runs.log_steps(runs.child(cell), steps))

    def log_trial(self, trial: TrialInfo, steps: Steps) -> None:
        """A trial that has ended."""
        self._attempt(lambda runs: _send_trial(runs, trial, steps))

    def finish_cell(
        self,
        cell: CellInfo,
        predictions: pd.DataFrame | None,
        steps: pd.DataFrame | Steps | None,
        base_predictions: pd.DataFrame | None,
    ) -> None:
        """A cell that is done or has failed. Its intervals and RGB verdict follow in `finish`."""

        def send(runs: Runs) -> None:
            tables = {cell.base: base_predictions, cell.cell: predictions}
            found = [one.assign(cell=name) for name, one in tables.items() if one is not None and len(one)]
            both = pd.concat(found) if found else pd.DataFrame(columns=PREDICTION_COLUMNS)
            # Only the base's name is looked at.
            base = cell.model_copy(update={"cell": cell.base, "objective": BASE})
            pair = self._manifest.model_copy(
                update={"cells": [cell] if cell.cell == cell.base else [base, cell]}
            )
            results = plain_results(pair, cell, both)
            run = runs.child(cell)
            metrics = content.result_metrics(cell, results, official_scores(pair, both))
            tags = content.result_tags(cell, results, run.data.tags.get("rgb_verdict"))
            self._send_cell(runs, cell, metrics, tags, both[both["cell"] == cell.cell], pd.DataFrame(steps))

        self._attempt(send)

    def finish(self, manifest: Manifest, report: Report) -> None:
        self._manifest, self._runs, self.problem = manifest, None, None
        with self._noting_failure():
            self._send_all(self._connect(), report, record_state(report.folder), ended=time.time())
        self._runs = None

    def catch_up(self, folder: Location) -> None:
        """Sends the record in `folder`, unless the store has it already or a driver on this machine is sending it."""
        with mlflow_environment(), suppress(BlockingIOError):
            from vsx_ray.tracking.runs import Runs

            runs, state = Runs(self.store, self._manifest, alone=True), record_state(folder)
            if runs.parent.data.tags.get(RECORD) != state:
                report = load_report(folder)
                self._manifest = report.manifest
                self._send_all(runs, report, state, ended=(folder / MANIFEST_FILE).modified() or time.time())

    def stop(self) -> None:
        """For an interrupted sweep, whose runs would otherwise look as if they were still going."""
        if self._has_connected:
            # The store is asked afresh, since the interruption may have come in the middle of a request.
            self._runs = None
            with self._noting_failure():
                self._connect().mark_stopped()

    def _attempt[T](self, send: Callable[[Runs], T]) -> T | None:
        if time.monotonic() >= self._retry_at:
            with self._noting_failure():
                return send(self._connect())
        return None

    def _connect(self) -> Runs:
        from vsx_ray.tracking.runs import Runs  # MLflow takes seconds to import.

        self._runs = self._runs or Runs(self.store, self._manifest)
        self._has_connected = True
        return self._runs

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            with mlflow_environment():
                yield
        except Exception as error:  # MLflow lets through the errors of HTTP, SQL and every artifact store.
            self._runs, self._retry_at = None, time.monotonic() + RETRY_SECONDS
            reason = self.store.explain(error).strip().partition("\n")[0][:300]
            self.problem = (
                f"MLflow at {self.store} did not get everything ({reason}). "
                "The results are saved; run the sweep again to send them."
            )

    def _send_all(self, runs: Runs, report: Report, state: str, ended: float) -> None:
        manifest = self._manifest
        runs.retire_all_but(manifest.cells, manifest.trials)
        for trial in counted(manifest.trials, "Sending trials to MLflow", "trials"):
            _send_trial(runs, trial, trial.validations)
        verdicts = report.cells.set_index("cell")["rgb_verdict"]
        # A pending cell gets no run: under a search, its settings are not known yet.
        over = [cell for cell in manifest.cells if cell.status != "pending"]
        for cell in counted(over, "Sending cells to MLflow", "cells"):
            metrics = content.result_metrics(cell, report.results, report.scores)
            tags = content.result_tags(cell, report.results, verdicts[cell.cell])
            own = [table[table["cell"] == cell.cell] for table in (report.predictions, report.steps)]
            self._send_cell(runs, cell, metrics, tags, *own)
        self._send_parent(runs, report)
        runs.mark_stopped()
        statuses = {cell.status for cell in manifest.cells}
        status = "FAILED" if "failed" in statuses else "KILLED" if "pending" in statuses else "FINISHED"
        # Also when nothing changed: `vsx ui` opens the sweep that ended last.
        runs.client.set_terminated(runs.parent.info.run_id, status, int(1000 * ended))
        runs.update(runs.parent, tags={RECORD: state})

    def _send_cell(
        self,
        runs: Runs,
        cell: CellInfo,
        metrics: dict[str, float],
        tags: dict[str, str],
        predictions: pd.DataFrame,
        steps: pd.DataFrame,
    ) -> None:
        run = runs.child(cell)
        answers = pd.util.hash_pandas_object(predictions[["benchmark", "id", "predicted"]], index=False)
        sent = {DELIVERED: identity([len(steps), int(answers.sum())])}
        if run.data.tags.get(DELIVERED) != sent[DELIVERED]:
            runs.log_steps(run, steps.to_dict("records"))
            if len(predictions):
                _upload(runs, run.info.run_id, {"predictions.parquet": predictions.to_parquet(index=False)})
        # An outside adapter's folder is the user's own, and may hold a trainer's checkpoints too.
        wanted = self._settings.copy_adapters and cell.status == "done" and cell.objective != ADAPTER
        if wanted and cell.adapter and ADAPTER_COPIED not in run.data.tags:
            if (adapter := Location.of(cell.adapter)).is_local:
                runs.client.log_artifacts(run.info.run_id, adapter.uri, "adapter")
            else:
                _upload(
                    runs,
                    run.info.run_id,
                    {f"adapter/{name}": adapter / name for name in adapter.files_below()},
                )
            sent[ADAPTER_COPIED] = "true"
        runs.update(run, metrics=metrics, tags=tags | sent, stale_tags=RESULT_TAGS)
        runs.set_status(run, STATUSES[cell.status])

    def _send_parent(self, runs: Runs, report: Report) -> None:
        folder, manifest = report.folder, self._manifest
        files = {file.name: file.read() for file in folder.children() if file.name.endswith(REPORT_SUFFIXES)}
        plots = (folder / "plots").children()
        files |= {f"plots/{file.name}": file.read() for file in plots if file.name.endswith(".pdf")}
        files["settings.json"] = manifest.model_dump_json(indent=2, include={"settings"}).encode()
        view = final_view(report)
        state = identity([{name: digest(file) for name, file in files.items()}, view])
        if runs.parent.data.tags.get(DELIVERED) != state:
            _upload(runs, runs.parent.info.run_id, files)
            runs.save_view(view)
            runs.link_to_report()
        tags = {
            "command": content.text(manifest.command),
            "folder": content.text(folder.uri),
            DELIVERED: state,
        }
        tags |= content.shared_tags(manifest) | content.version_tags(manifest.versions)
        runs.update(runs.parent, tags=tags, stale_tags=["data"])


def record_state(folder: Location) -> str:
    """Changes when the sweep's record or its report does, or when the folder moves."""
    files = (MANIFEST_FILE, "predictions.parquet", "steps.parquet", "report.html")
    times = [(folder / one).modified() for one in files]
    # With the version, so that the runs of an earlier one get this one's view.
    return identity([__version__, folder.uri, digest((folder / MANIFEST_FILE).read()), times])


def _send_trial(runs: Runs, trial: TrialInfo, steps: Steps) -> None:
    run = runs.trial(trial)
    runs.log_steps(run, steps)
    runs.update(
        run, metrics=content.trial_metrics(trial), tags=content.trial_tags(trial), stale_tags=["error"]
    )
    runs.set_status(run, "FAILED" if trial.error else "FINISHED")


def _upload(runs: Runs, run_id: str, files: Mapping[str, bytes | Location]) -> None:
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
    # A URI with a password is not printed. `vsx ui` then takes MLFLOW_TRACKING_URI, or else the sweep's record.
    return shlex.join(["vsx", "ui", output.uri, *(["--uri", store.uri] if str(store) == store.uri else [])])


def check_store(output: Location, settings: MlflowSettings) -> str:
    """Makes one request, and returns the store's name."""
    store = Store.of(output, settings)
    with store.opened() as client:
        client.search_experiments(max_results=1)
    return str(store)
