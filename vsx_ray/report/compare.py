"""Several sweeps as one record, so that one report covers them all.

Names count for nothing here. Benchmarks are one where they asked the same, and bases where they are the same model.
"""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from vsx_ray.config.objectives import BASE
from vsx_ray.config.report import ReportSettings
from vsx_ray.errors import VsxError, some
from vsx_ray.report.analysis import passes_of
from vsx_ray.report.build import build_report
from vsx_ray.report.compared_settings import differing_settings, model_settings
from vsx_ray.report.manifest import MANIFEST_FILE, BenchmarkInfo, CellInfo, Manifest, without_seed
from vsx_ray.report.report import Report
from vsx_ray.report.results import read_saved
from vsx_ray.report.rows import renamed
from vsx_ray.storage import Location
from vsx_ray.versions import library_versions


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
    settings = _report_settings(sweeps)
    if any(one.manifest.report.rgb_margin != settings.rgb_margin for one in sweeps):
        notes.append(
            f"The sweeps differ in report.rgb_margin. The smallest, {settings.rgb_margin:g}, is used."
        )
    manifest = Manifest(
        name=output.name,
        output=output.parent.uri,
        versions=library_versions(),
        synthetic=any(one.manifest.synthetic for one in sweeps),
        notes=[*notes, *(f"{one.label}: {note}" for one in sweeps for note in one.manifest.notes)],
        report=settings,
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


def _report_settings(sweeps: Sequence[_Sweep]) -> ReportSettings:
    """The strictest of the sweeps' settings, and the names that each gave its own rows."""
    names: dict[str, str] = {}
    for sweep in sweeps:
        for cell, name in sweep.names.items():
            own, here = without_seed(cell), without_seed(name)
            if (given := renamed(own, sweep.manifest.report.names)) != own and here.endswith(own):
                names.setdefault(here, here.removesuffix(own) + given)
    return ReportSettings(
        rgb_margin=min(one.manifest.report.rgb_margin for one in sweeps),
        names=names,
        pictures=all(one.manifest.report.pictures for one in sweeps),
    )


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
                    and (model_settings(other), other.protocol) == (model_settings(cell), cell.protocol)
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

    settings = differing_settings([(sweep.label, cell) for sweep, cell, _ in kept])
    return [
        cell.model_copy(
            update={
                "cell": sweep.names[cell.cell],
                "base": sweep.names[cell.base],
                "sweep": label,
                "swept": cell.swept | values,
                "mlflow_run_id": None,
            }
        )
        for (sweep, cell, label), values in zip(kept, settings, strict=True)
    ]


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
            source, blind_of = benchmark.entries[0][1].source, benchmark.name if entry.blind_of else None
            update: dict[str, object] = {"name": name, "source": source, "cells": [], "blind_of": blind_of}
            info = infos.setdefault(name, entry.model_copy(update=update))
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
