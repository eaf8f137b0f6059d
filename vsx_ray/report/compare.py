"""Several sweeps as one record, so that one report covers them all.

Names count for nothing here. Benchmarks are one where they asked the same, and bases where they are the same model.
"""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from vsx_ray.config.objectives import BASE
from vsx_ray.errors import VsxError, some
from vsx_ray.report.analysis import passes_of
from vsx_ray.report.build import build_report
from vsx_ray.report.manifest import MANIFEST_FILE, BenchmarkInfo, CellInfo, Manifest
from vsx_ray.report.report import Report
from vsx_ray.report.results import read_saved
from vsx_ray.storage import Location
from vsx_ray.versions import library_versions

# Settings of the model that cannot change its replies. Its revision, not its name, says which weights it has.
_NOT_OF_THE_MODEL = ("model.max_tokens", "model.trust_remote_code", "model.same_as")
_CONNECTION = tuple(f"model.endpoint.{key}" for key in ("concurrency", "retries", "timeout", "key_env"))
# A row shows these by itself, or they cannot change a result.
_NOT_A_DIFFERENCE = (
    "train.objective",
    "train.k",
    "train.n",
    "train.seed",
    "train.deepspeed",
    "train.adapter",
)


@dataclass(eq=False)
class _Sweep:
    label: str
    manifest: Manifest
    predictions: pd.DataFrame
    steps: pd.DataFrame
    # What each of its cells is called in the comparison.
    names: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class _Benchmark:
    """A benchmark of the comparison, with each sweep's own entries for it."""

    entries: list[tuple[_Sweep, BenchmarkInfo]]
    # Hashes of the requests, their pictures' pixels and the right answers. A sweep over protocols has several.
    hashes: set[str]
    name: str = ""


@dataclass(eq=False)
class _Base:
    cells: list[tuple[_Sweep, CellInfo]]
    # The hash of what it was asked, by benchmark.
    asked: dict[_Benchmark, str]


def compare(folders: Sequence[Location], output: Location) -> Report:
    _refuse_a_used_folder(output, folders)
    sweeps = _read(folders)
    benchmarks = _benchmarks(sweeps)
    cells = _cells(sweeps, benchmarks)
    predictions, infos, notes = _predictions(sweeps, benchmarks)
    notes += _notes_on_pairing(sweeps, benchmarks)
    manifest = Manifest(
        name=output.name,
        output=output.parent.uri,
        versions=library_versions(),
        synthetic=any(one.manifest.synthetic for one in sweeps),
        notes=[*notes, *(f"{one.label}: {note}" for one in sweeps for note in one.manifest.notes)],
        benchmarks=infos,
        cells=cells,
        compared=[folder.uri for folder in folders],
    )
    steps = [one.steps.assign(cell=one.steps["cell"].map(one.names)) for one in sweeps if len(one.steps)]
    # The manifest first: it is what lets an interrupted comparison be written again.
    manifest.write(output)
    for name, table in (("predictions", predictions), ("steps", pd.concat(steps or [sweeps[0].steps]))):
        buffer = io.BytesIO()
        table.to_parquet(buffer, index=False)
        (output / f"{name}.parquet").write(buffer.getvalue())
    return build_report(output)


def _refuse_a_used_folder(output: Location, folders: Sequence[Location]) -> None:
    if (output / MANIFEST_FILE).exists():
        if not Manifest.read(output).compared or output in folders:
            raise VsxError(
                f"{output} holds a sweep, which the comparison would overwrite. Name a new folder."
            )
    elif output.exists() and (output.name in output.parent.sizes() or output.children()):
        raise VsxError(f"{output} is not empty. Name a new folder for the comparison.")


def _read(folders: Sequence[Location]) -> list[_Sweep]:
    if len(set(folders)) != len(folders) or len(folders) < 2:
        raise VsxError("Name two or more sweeps' folders to compare, each once.")
    paths = [folder.uri.partition("?")[0].strip("/").split("/") for folder in folders]
    # As many of the last parts of their paths as tell them apart.
    for depth in range(1, max(map(len, paths)) + 1):
        if len(set(labels := ["/".join(path[-depth:]) for path in paths])) == len(paths):
            break
    sweeps = [_Sweep(label, *read_saved(folder)) for label, folder in zip(labels, folders, strict=True)]
    for sweep, folder in zip(sweeps, folders, strict=True):
        if sweep.manifest.compared:
            raise VsxError(f"{folder} is a comparison. Name its sweeps: {some(sweep.manifest.compared)}.")
        if sweep.predictions.empty:
            raise VsxError(f"{folder} has no finished cell yet.")
    return sweeps


def _hash(cell: CellInfo, entry: BenchmarkInfo) -> str | None:
    return cell.params.get(f"data_hash.{entry.name}") if entry.covers(cell.cell) else None


def _benchmarks(sweeps: Sequence[_Sweep]) -> list[_Benchmark]:
    found: list[_Benchmark] = []
    for sweep in sweeps:
        for entry in (one for one in sweep.manifest.benchmarks if not one.blind_of):
            hashes = {value for cell in sweep.manifest.cells if (value := _hash(cell, entry))}
            # What a sweep keeps apart stays apart, or one cell would answer a benchmark twice.
            others = (one for one in found if all(own is not sweep for own, _ in one.entries))
            if not (same := next((one for one in others if one.hashes & hashes), None)):
                found.append(same := _Benchmark([], set()))
            same.entries.append((sweep, entry))
            same.hashes |= hashes
    uses = Counter(one.entries[0][1].name for one in found)
    for one in found:
        sweep, entry = one.entries[0]
        is_swept = [own.name for own in sweep.manifest.benchmarks].count(entry.name) > 1
        where = f"{sweep.label}, {entry.source}" if is_swept else sweep.label
        one.name = entry.name if uses[entry.name] == 1 else f"{entry.name} ({where})"
    return found


def _model(cell: CellInfo) -> dict[str, Any]:
    """What decides a base's answers, besides the questions."""
    is_served = bool(cell.params.get("model.endpoint.url"))
    left_out = (*_NOT_OF_THE_MODEL, *_CONNECTION, *(() if is_served else ("model.name",)))
    return {
        key: value
        for key, value in cell.params.items()
        if key.startswith(("model.", "eval.reading")) and key not in left_out and value is not None
    }


def _bases(sweeps: Sequence[_Sweep], benchmarks: Sequence[_Benchmark]) -> list[_Base]:
    found: list[_Base] = []
    for sweep in sweeps:
        entries = [(one, entry) for one in benchmarks for own, entry in one.entries if own is sweep]
        for cell in (one for one in sweep.manifest.cells if one.objective == BASE):
            asked = {one: value for one, entry in entries if (value := _hash(cell, entry))}
            for base in found:
                shared, (last, other) = asked.keys() & base.asked.keys(), base.cells[-1]
                if (
                    last is not sweep
                    and (_model(other), other.protocol) == (_model(cell), cell.protocol)
                    and {asked[one] == base.asked[one] for one in shared} == {True}
                ):
                    break
            else:
                found.append(base := _Base([], {}))
            base.cells.append((sweep, cell))
            base.asked |= asked
    return found


def _cells(sweeps: Sequence[_Sweep], benchmarks: Sequence[_Benchmark]) -> list[CellInfo]:
    """Each with a name of its own, which is also noted in its sweep's `names`."""
    for sweep in sweeps:
        sweep.names = {cell.cell: f"{sweep.label}: {cell.cell}" for cell in sweep.manifest.cells}
    bases, kept = _bases(sweeps, benchmarks), []
    for base in bases:
        sweep, cell = max(base.cells, key=lambda one: one[1].status == "done")
        labels = " + ".join(own.label for own, _ in base.cells)
        name = BASE if len(bases) == 1 else f"{labels}: {cell.cell}"
        for own, one in base.cells:
            own.names[one.cell] = name
        kept.append((sweep, cell, sweep.label if len(base.cells) == 1 else None))
    kept += [
        (one, cell, one.label) for one in sweeps for cell in one.manifest.cells if cell.objective != BASE
    ]

    differing = _differing([(sweep, cell) for sweep, cell, _ in kept])
    return [
        cell.model_copy(
            update={
                "cell": sweep.names[cell.cell],
                "base": sweep.names[cell.base],
                "sweep": label,
                "swept": cell.swept | {key: one for key, one in _settings(cell).items() if key in differing},
                "mlflow_run_id": None,
            }
        )
        for sweep, cell, label in kept
    ]


def _settings(cell: CellInfo) -> dict[str, Any]:
    """Its training's settings. What a search chose is an outcome, and the bases tell models apart."""
    return {
        key: value
        for key, value in cell.params.items()
        if key.startswith("train.")
        and key not in cell.chosen
        and not any(key == other or key.startswith(f"{other}.") for other in _NOT_A_DIFFERENCE)
    }


def _differing(cells: Sequence[tuple[_Sweep, CellInfo]]) -> set[str]:
    values = defaultdict(set)
    for _, cell in cells:
        for key, value in _settings(cell).items():
            values[key].add(json.dumps(value, sort_keys=True))
    return {key for key, seen in values.items() if len(seen) > 1}


def _predictions(
    sweeps: Sequence[_Sweep], benchmarks: Sequence[_Benchmark]
) -> tuple[pd.DataFrame, list[BenchmarkInfo], list[str]]:
    """All replies under their new names, the benchmarks that they are to, and notes on the shared bases."""
    tables: dict[tuple[str, str], pd.DataFrame] = {}
    infos: dict[str, BenchmarkInfo] = {}
    notes = []
    for sweep in sweeps:
        sighted = {
            (entry.name, entry.source): one
            for one in benchmarks
            for own, entry in one.entries
            if own is sweep
        }
        for entry, cell, replies in passes_of(sweep.manifest, sweep.predictions):
            benchmark = sighted[entry.blind_of or entry.name, entry.source]
            name, cell = f"{benchmark.name}-blind" if entry.blind_of else benchmark.name, sweep.names[cell]
            # The analysis pairs only cells whose benchmark has one source.
            renamed = {"name": name, "source": benchmark.entries[0][1].source, "cells": []}
            renamed["blind_of"] = benchmark.name if entry.blind_of else None
            info = infos.setdefault(name, entry.model_copy(update=renamed))
            if (earlier := tables.get((cell, name))) is None:
                tables[cell, name] = replies.assign(cell=cell, benchmark=name)
                info.cells.append(cell)
            elif changed := _changed_answers(earlier, replies):
                notes.append(
                    f"In {sweep.label}, {cell} answered {changed} of the {len(replies)} questions of {name} "
                    "otherwise, as can happen on other hardware. The answers of the sweep named first are used."
                )
    return pd.concat(tables.values(), ignore_index=True), list(infos.values()), notes


def _changed_answers(first: pd.DataFrame, second: pd.DataFrame) -> int:
    one, other = (table.set_index("id")["predicted"].fillna("").sort_index() for table in (first, second))
    return int(one.ne(other).sum())


def _notes_on_pairing(sweeps: Sequence[_Sweep], benchmarks: Sequence[_Benchmark]) -> list[str]:
    notes = []
    for one in benchmarks:
        labels = [sweep.label for sweep, _ in one.entries]
        if len(labels) > 1:
            notes.append(f"{one.name} is paired across {some(labels)}, which asked the same questions.")
        if rest := [sweep.label for sweep in sweeps if sweep.label not in labels]:
            notes.append(
                f"{one.name} is not paired with {some(rest)}, where no benchmark has the same questions, "
                "options, pictures and protocol."
            )
    return notes
