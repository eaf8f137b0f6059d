"""One sweep's runs in an MLflow store."""

import json
import math
import re
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from vsx_ray.identity import run_key
from vsx_ray.report.manifest import CellInfo, Manifest, TrialInfo
from vsx_ray.tracking import content
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.view import TRAINING_MODE, opening_view, run_colour

SWEEP, ROLE, KEY = "vsx.sweep", "vsx.role", "vsx.key"
# Without this tag the UI shows an experiment as a GenAI application, with no runs table.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
STEPS_PER_REQUEST = 50
OPEN = ("RUNNING", "SCHEDULED")
DESCRIPTION, _LINK = "mlflow.note.content", "[Open the report]"


class Runs:
    def __init__(self, store: Store, manifest: Manifest, alone: bool = False) -> None:
        self.client = store.open()
        self._manifest = manifest
        # Sweeps of one name in different folders may share a server, and leave each other's runs alone.
        self._sweep = run_key(manifest.name, None if store.file else manifest.output)
        if claim := store.claim(self._sweep, alone=alone):
            weakref.finalize(self, claim.close)
        self._logged_steps: dict[str, set[int]] = {}
        self._statuses: dict[str, str] = {}
        with store.lock():
            self._experiment = self._open_experiment(store)
            self._runs = {run.data.tags[KEY]: run for run in self._search()}
            is_new = "parent" not in self._runs
            self.parent = self._open("parent", manifest.title, {ROLE: "sweep"})
        if is_new:
            self.save_view(opening_view())

    def save_view(self, state: Mapping[str, Any]) -> None:
        view = {"name": "Cells and accuracies", "createdAt": _now(), "state": json.dumps(state)}
        self.client.set_experiment_tag(
            self._experiment, f"mlflow.sharedViewState.{self._sweep}", json.dumps(view)
        )

    def link_to_report(self) -> None:
        """In the descriptions of the experiment, which stands above the runs table, and of the parent run."""
        run = f"#/experiments/{self._experiment}/runs/{self.parent.info.run_id}"
        link = f"{_LINK}({run}/artifacts/report.html?{TRAINING_MODE})"
        if _is_ours(self.client.get_experiment(self._experiment).tags):
            self.client.set_experiment_tag(self._experiment, DESCRIPTION, link)
        if _is_ours(self.parent.data.tags):
            self.update(self.parent, tags={DESCRIPTION: link})

    def child(self, cell: CellInfo) -> Run:
        key = _key(cell)
        seconds = self._runs[key].data.metrics.get("train_seconds") if key in self._runs else None
        if seconds is not None and cell.train_seconds is not None and not _same(seconds, cell.train_seconds):
            # The adapter was trained again, and a run's curves cannot be replaced.
            old = self._nested(key, cell.cell, "cell", {})
            self.update(old, tags={KEY: old.info.run_id})
            self._retire(key)
        return self._nested(key, cell.cell, "cell", content.params(cell))

    def trial(self, trial: TrialInfo) -> Run:
        return self._nested(_trial_key(trial), trial.trial, "trial", content.trial_params(trial))

    def _nested(self, key: str, name: str, role: str, params: dict[str, str]) -> Run:
        tags = {ROLE: role, MLFLOW_PARENT_RUN_ID: self.parent.info.run_id}
        run = self._open(key, content.run_name(self._manifest, name), tags)
        # A param cannot change. Those that could differ under one key have no effect on the result.
        if new := {key: one for key, one in params.items() if key not in run.data.params}:
            self.client.log_batch(run.info.run_id, params=[Param(*param) for param in new.items()])
            run.data.params.update(new)
        return run

    def retire_all_but(self, cells: Sequence[CellInfo], trials: Sequence[TrialInfo]) -> None:
        """Other runs move to MLflow's deleted runs, from where any that is needed again is restored."""
        current = {"parent", *map(_key, cells), *map(_trial_key, trials)}
        for key in self._runs.keys() - current:
            self._retire(key)

    def _retire(self, key: str) -> None:
        if (run := self._runs.pop(key)).info.lifecycle_stage == "active":
            self._close(run)
            self.client.delete_run(run.info.run_id)

    def log_steps(self, run: Run, steps: Sequence[Mapping[str, Any]]) -> None:
        run_id = run.info.run_id
        if run_id not in self._logged_steps:
            history = self.client.get_metric_history(run_id, content.LOSS) if run.data.metrics else []
            self._logged_steps[run_id] = {metric.step for metric in history}
        logged = self._logged_steps[run_id]
        new = list({int(step["step"]): step for step in steps if int(step["step"]) not in logged}.items())
        if new:
            self.set_status(self.parent, "RUNNING")
            self.set_status(run, "RUNNING")
        # A request holds whole steps, so a step that has its loss has everything.
        for start in range(0, len(new), STEPS_PER_REQUEST):
            batch = dict(new[start : start + STEPS_PER_REQUEST])
            metrics = [
                Metric(key, value, _now(), number)
                for number, step in batch.items()
                for key, value in content.step_metrics(step).items()
            ]
            self.client.log_batch(run_id, metrics=metrics)
            logged.update(batch)

    def update(
        self,
        run: Run,
        *,
        tags: Mapping[str, str],
        metrics: Mapping[str, float] | None = None,
        stale_tags: Collection[str] = (),
    ) -> None:
        """Sends the values that differ from the run's, and removes those of `stale_tags` not in `tags`."""
        now = _now()
        new_tags = {key: value for key, value in tags.items() if run.data.tags.get(key) != value}
        new_metrics = {
            key: value
            for key, value in (metrics or {}).items()
            if not _same(run.data.metrics.get(key, math.nan), value)
        }
        if new_tags or new_metrics:
            self.client.log_batch(
                run.info.run_id,
                metrics=[Metric(key, value, now, 0) for key, value in new_metrics.items()],
                tags=[RunTag(*tag) for tag in new_tags.items()],
            )
            run.data.tags.update(new_tags)
            run.data.metrics.update(new_metrics)
        for key in (run.data.tags.keys() & set(stale_tags)) - tags.keys():
            self.client.delete_tag(run.info.run_id, key)
            del run.data.tags[key]

    def set_status(self, run: Run, status: str) -> None:
        if self._statuses.get(run.info.run_id, run.info.status) != status:
            if status in OPEN:
                self.client.update_run(run.info.run_id, status)
            else:
                self.client.set_terminated(run.info.run_id, status)
            self._statuses[run.info.run_id] = status

    def mark_stopped(self) -> None:
        for run in self._runs.values():
            if run.info.lifecycle_stage == "active":
                self._close(run)

    def _close(self, run: Run) -> None:
        if self._statuses.get(run.info.run_id, run.info.status) in OPEN:
            self.set_status(run, "KILLED")

    def _open_experiment(self, store: Store) -> str:
        experiment = self.client.get_experiment_by_name(self._manifest.name)
        if experiment is None:
            artifacts = store.artifacts and f"{store.artifacts}/{self._sweep[:12]}"
            return self.client.create_experiment(self._manifest.name, artifacts, EXPERIMENT_TAGS)
        if experiment.lifecycle_stage != "active":
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _search(self) -> list[Run]:
        query = [self._experiment], f"tags.`{SWEEP}` = '{self._sweep}'", ViewType.ALL
        page = self.client.search_runs(*query)
        found = list(page)
        while page.token:
            found += (page := self.client.search_runs(*query, page_token=page.token))
        return found

    def _open(self, key: str, name: str, tags: dict[str, str]) -> Run:
        run = self._runs.get(key)
        tags = tags | content.shared_tags(self._manifest) | {SWEEP: self._sweep, KEY: key}
        if run is None:
            tags["mlflow.runColor"] = run_colour(len(self._runs))
            run = self.client.create_run(self._experiment, run_name=name, tags=tags)
        elif run.info.lifecycle_stage != "active":
            self.client.restore_run(run.info.run_id)
            run = self.client.get_run(run.info.run_id)
        if run.info.run_name != name:
            # The same folder can hold synthetic results one day and real ones the next.
            self.client.update_run(run.info.run_id, name=name)
            run = self.client.get_run(run.info.run_id)
        self._runs[key] = run
        return run


def _is_ours(tags: Mapping[str, str]) -> bool:
    """Whether the description is empty or our link alone. One that the user wrote is left as it is."""
    return re.fullmatch(rf"({re.escape(_LINK)}\S+)?", tags.get(DESCRIPTION, "")) is not None


def _key(cell: CellInfo) -> str:
    return run_key(cell.cell, cell.key)


def _trial_key(trial: TrialInfo) -> str:
    return run_key(trial.point, trial.trial, trial.key)


def _same(sent: float, value: float) -> bool:
    return math.isclose(sent, value, rel_tol=1e-7, abs_tol=1e-6)


def _now() -> int:
    return int(time.time() * 1000)
