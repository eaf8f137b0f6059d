"""Gathering what the cells stored into the files that a report is built from."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from vsx_ray import progress
from vsx_ray.config.objectives import ADAPTER, BASE
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.grading import grade
from vsx_ray.evaluation.layout import accuracy
from vsx_ray.evaluation.protocols import Reply
from vsx_ray.experiment.plan import CellPlan, Evaluation, Plan
from vsx_ray.identity import cell_key
from vsx_ray.prediction.card import update_card
from vsx_ray.report.manifest import BenchmarkInfo, CellInfo, Manifest
from vsx_ray.storage import Location
from vsx_ray.versions import library_versions

# What the run notes on a cell, which is in no stored record.
_SET_BY_THE_RUN = ("mlflow_run_id", "chosen")
_UNKNOWN = "unknown"


class Record:
    """A sweep's manifest, predictions and training steps. Each cell is pending until it is updated."""

    def __init__(self, plan: Plan, command: str = "") -> None:
        file, self._plan = plan.sweep.file, plan
        self.manifest = Manifest(
            name=file.name,
            output=plan.inputs.output.uri,
            command=command,
            working_folder=str(Path.cwd()),
            settings=plan.sweep.document,
            report=file.report,
            versions=library_versions(),
            synthetic=plan.inputs.synthetic,
            notes=list(plan.inputs.notes),
            benchmarks=_benchmarks(plan.cells),
            cells=[_describe(planned) for planned in plan.cells],
        )
        self._cells = {info.cell: info for info in self.manifest.cells}
        self._predictions: dict[str, pd.DataFrame] = {}
        self._steps: dict[str, pd.DataFrame] = {}
        # The cells that are done and have an adapter of their own training.
        self._trained: dict[str, CellPlan] = {}

    def update(self, planned: CellPlan, error: str | None = None) -> CellInfo:
        """Describes one cell afresh from what is stored. With `error`, it has failed unless it is complete."""
        info = self._cells[planned.cell.name]
        for name, value in _describe(planned):
            if name not in _SET_BY_THE_RUN:
                setattr(info, name, value)
        self._predictions.pop(info.cell, None)
        self._steps.pop(info.cell, None)
        self._trained.pop(info.cell, None)
        # A cell that still has a search stands in for its winner.
        if not planned.cell.search:
            self._gather(planned, info)
        if error and info.status != "done":
            info.status, info.error = "failed", error
        return info

    def predictions(self, name: str) -> pd.DataFrame:
        """One cell's rows of predictions.parquet, which it has only once it is done."""
        return self._predictions.get(name, pd.DataFrame(columns=["cell", "benchmark"]))

    def steps(self, name: str) -> pd.DataFrame:
        """One cell's rows of steps.parquet, which it has only once it is trained."""
        return self._steps.get(name, pd.DataFrame(columns=["cell"]))

    def write(self) -> None:
        folder = self._plan.folder
        self._write(folder / "predictions.parquet", self._predictions, ["cell", "benchmark"])
        self._write(folder / "steps.parquet", self._steps, ["cell"])
        self.manifest.write(folder)
        for name in self._trained:
            self.write_card(name)

    def write_card(self, name: str) -> None:
        """Brings the model card of a cell's adapter up to date. A card that cannot be written ends no sweep."""
        if planned := self._trained.get(name):
            try:
                update_card(self.manifest, self._cells[name], planned.source, planned.replies.name)
            except (VsxError, OSError) as error:
                progress.say(f"The model card of {name} was not written: {error}")

    def _gather(self, planned: CellPlan, info: CellInfo) -> None:
        records = []
        if planned.training:
            if not (trained := planned.training.record()):
                return
            info.adapter, info.train_seconds = planned.training.adapter.uri, trained["train_seconds"]
            self._steps[info.cell] = pd.DataFrame(trained["steps"]).assign(cell=info.cell)
            records.append(trained)
        stored = planned.stored_replies()
        records += [record for record, _ in stored.records]
        info.versions, info.devices = _versions(records), _devices(records, planned)
        self._note_plain_path(planned, records)

        frames = []
        for evaluation in planned.evaluations:
            if (replies := stored.replies(evaluation.request_keys)) is None:
                return
            frames.append((evaluation, replies))
        info.status = "done"
        if planned.training:
            self._trained[info.cell] = planned
        info.eval_seconds = sum(record["seconds"] * share for record, share in stored.records)
        graded = {evaluation: self._graded(planned, evaluation, replies) for evaluation, replies in frames}
        self._predictions[info.cell] = pd.concat(graded.values(), ignore_index=True)
        info.accuracies = {one.name: accuracy(rows)["score"] for one, rows in graded.items() if not one.blind}
        info.accuracy = next(iter(info.accuracies.values()))

    def _graded(
        self, planned: CellPlan, evaluation: Evaluation, replies: Mapping[str, Reply]
    ) -> pd.DataFrame:
        inputs, benchmark = self._plan.inputs, evaluation.benchmark
        graded, near = grade(benchmark, planned.cell.eval, replies), inputs.near_training(benchmark)
        near_units = {item.unit for item in benchmark.items if any(one.key in near for one in item.pictures)}
        groups = inputs.lookalikes(benchmark)
        return graded.assign(
            cell=planned.cell.name,
            benchmark=evaluation.name,
            lookalikes=[groups.get(image, image) for image in graded["image"]],
            near_training=graded["unit"].isin(near_units),
        )

    def _note_plain_path(self, planned: CellPlan, records: Sequence[dict[str, Any]]) -> None:
        for record in records:
            if planned.source.settings.fast_path and (why := record.get("plain_reason")):
                note = f"{planned.source.name} ran on the slower, plain path: {why}."
                if note not in self.manifest.notes:
                    self.manifest.notes.append(note)

    def _write(self, file: Location, by_cell: Mapping[str, pd.DataFrame], first: list[str]) -> None:
        frames = [by_cell[name] for name in self._cells if name in by_cell]
        table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=first)
        buffer = io.BytesIO()
        table[[*first, *table.columns.drop(first)]].to_parquet(buffer, index=False)
        file.write(buffer.getvalue())


def _benchmarks(cells: Sequence[CellPlan]) -> list[BenchmarkInfo]:
    """A name comes once for each file that it stands for, with the cells that were asked that file."""
    asked: dict[tuple[str, str, str, str | None], list[str]] = defaultdict(list)
    for planned in cells:
        for one in planned.evaluations:
            blind_of = one.benchmark.name if one.blind else None
            asked[one.name, one.benchmark.layout, one.benchmark.source.data, blind_of].append(
                planned.cell.name
            )
    return [
        BenchmarkInfo(
            name=name,
            layout=layout,
            source=source,
            blind_of=blind_of,
            cells=names if len(names) < len(cells) else [],
        )
        for (name, layout, source, blind_of), names in asked.items()
    ]


def _describe(planned: CellPlan) -> CellInfo:
    cell, training = planned.cell, planned.training
    train, settings = cell.recipe.train if cell.recipe else None, cell.settings()
    hashes = {f"data_hash.{one.name}": one.graded_key for one in planned.evaluations}
    if training:
        hashes |= {"data_hash.train": training.data_hash, "training_id": training.id}
    if given := planned.given_adapter:
        hashes["adapter_hash"] = given.key
    return CellInfo(
        cell=cell.name,
        key=cell_key(planned.answerer, cell.eval.reading, hashes),
        model=cell.model.name,
        objective=train.objective if train else ADAPTER if planned.outside else BASE,
        k=settings.get("train.k"),
        n=settings.get("train.n"),
        seed=train.seed if train else None,
        protocol=cell.eval.protocol,
        swept=cell.swept,
        base=cell.base,
        adapter=str(planned.outside) if planned.outside else None,
        params=settings | {"model.revision": planned.source.revision or None} | hashes,
    )


def _versions(records: Sequence[dict[str, Any]]) -> dict[str, str]:
    """A cell that was made in several sittings can have several versions of a library."""
    stamps = [record.get("versions", {}) for record in records]
    names = dict.fromkeys(name for stamp in stamps for name in stamp)
    return {name: ", ".join(sorted({stamp.get(name, _UNKNOWN) for stamp in stamps})) for name in names}


def _devices(records: Sequence[dict[str, Any]], planned: CellPlan) -> list[str]:
    # Version 0.2.0 noted the device of training alone, and always computed in the weights' own type.
    suffix = f", {planned.source.settings.weight_dtype}"
    return sorted(
        {one["device"] + ("" if "versions" in one else suffix) for one in records if "device" in one}
    )
