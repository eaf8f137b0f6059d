"""Gathering what the cells stored into the files that a report is built from."""

import io
import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd

from vsx_ray.config.objectives import BASE
from vsx_ray.evaluation.grading import grade
from vsx_ray.evaluation.shards import replies_in
from vsx_ray.experiment.plan import Evaluation, Plan, Work
from vsx_ray.models.source import probe_file
from vsx_ray.report.manifest import BenchmarkInfo, CellInfo, Manifest
from vsx_ray.storage import Location, identity

_LIBRARIES = ("vsx_ray", "torch", "transformers", "peft", "bitsandbytes", "deepspeed", "ray", "mlflow")


def manifest_of(plan: Plan, command: str) -> Manifest:
    """The sweep as planned, with every cell pending."""
    file = plan.sweep.file
    evaluations = {one.name: one for work in plan.work for one in work.evaluations}
    return Manifest(
        name=file.name,
        output=plan.inputs.output.uri,
        command=command,
        settings=plan.sweep.document,
        report=file.report,
        versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        synthetic=plan.inputs.synthetic,
        notes=list(plan.inputs.notes),
        benchmarks=[
            BenchmarkInfo(
                name=name,
                layout=one.benchmark.layout,
                source=one.benchmark.source.data,
                blind_of=one.benchmark.name if one.blind else None,
            )
            for name, one in evaluations.items()
        ],
        cells=[_describe(work) for work in plan.work],
    )


def _describe(work: Work) -> CellInfo:
    cell, training = work.cell, work.training
    train = cell.recipe.train if cell.recipe else None
    hashes: dict[str, Any] = {f"data_hash.{one.name}": _graded_hash(one) for one in work.evaluations}
    if training:
        hashes |= {"data_hash.train": training.data_hash, "training_id": training.id}
    params = cell.settings() | {"model.revision": work.source.revision or None} | hashes
    return CellInfo(
        cell=cell.name,
        key=identity([work.replies.name, cell.eval.reading, hashes]),
        model=cell.model.name,
        objective=train.objective if train else BASE,
        k=train.k if train else None,
        n=train.n if train else None,
        seed=train.seed if train else None,
        protocol=cell.eval.protocol,
        swept=cell.swept,
        base=cell.base,
        params=params,
    )


def _graded_hash(evaluation: Evaluation) -> str:
    """Covers the answer key and the labels too, which change a score but not what the model is asked."""
    items = sorted((item.id, item.sensor, item.task, str(item.answer)) for item in evaluation.benchmark.items)
    return identity([evaluation.key, items])


def gather(plan: Plan, manifest: Manifest, errors: Mapping[str, str]) -> None:
    """Fills in the manifest's cells, and writes it with the predictions and the training steps."""
    predictions, steps = [], []
    for work, info in zip(plan.work, manifest.cells, strict=True):
        record = work.training.record() if work.training else None
        if work.training and record:
            info.adapter, info.train_seconds = work.training.adapter.uri, record["train_seconds"]
            steps.append(pd.DataFrame(record["steps"]).assign(cell=info.cell))
        stored = {shard.key: found for shard in work.shards if (found := shard.stored(work.replies))}
        if all(shard.key in stored for shard in work.shards) and (record or not work.training):
            info.status, info.eval_seconds = "done", sum(found["seconds"] for found in stored.values())
            for one in work.evaluations:
                replies = replies_in([stored[shard.key] for shard in one.shards])
                graded = grade(one.benchmark, work.cell.eval, replies)
                predictions.append(graded.assign(cell=info.cell, benchmark=one.name))
        elif info.cell in errors:
            info.status, info.error = "failed", errors[info.cell]
    manifest.notes = [*plan.inputs.notes, *_plain_path_notes(plan)]
    _write(plan.folder / "predictions.parquet", predictions, ["cell", "benchmark"])
    _write(plan.folder / "steps.parquet", steps, ["cell"])
    manifest.write(plan.folder)


def _plain_path_notes(plan: Plan) -> list[str]:
    notes = {}
    for work in plan.work:
        if work.source.is_local and work.source.settings.fast_path and work.source.name not in notes:
            verdict = probe_file(work.source.features(plan.inputs.cache)).read_cached_record()
            notes[work.source.name] = verdict and verdict["objection"]
    return [f"{name} ran on the slower, plain path: {why}." for name, why in notes.items() if why]


def _write(file: Location, frames: list[pd.DataFrame], first: list[str]) -> None:
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=first)
    buffer = io.BytesIO()
    table[[*first, *table.columns.drop(first)]].to_parquet(buffer, index=False)
    file.write(buffer.getvalue())
