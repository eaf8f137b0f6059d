"""From a sweep's saved predictions to its `Report`. Nothing here writes a file."""

import io
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.grading import headline
from vsx_ray.evaluation.layouts import find_layout
from vsx_ray.report import controls, rgb
from vsx_ray.report.analysis import FIGURE, Analysis, flag, passes_of
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.notes import notes_on
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import WITHOUT, Report
from vsx_ray.report.rows import BASE, Row, each_cell, pool_seeds
from vsx_ray.report.spreadsheets import INTEGERS, SETTINGS, cells_table
from vsx_ray.storage import Location

PREDICTION_COLUMNS = [
    "cell", "benchmark", "id", "sensor", "task", "reply", "predicted", "correct", "answer", "question",
    "answer_text", "predicted_text", "options", "unit", "image", "image_file", "image_display",
]  # fmt: skip


def analyse(folder: Location, manifest: Manifest, predictions: pd.DataFrame, steps: pd.DataFrame) -> Report:
    known = predictions["cell"].isin([cell.cell for cell in manifest.cells])
    predictions = predictions[
        known & predictions["benchmark"].isin([one.name for one in manifest.benchmarks])
    ]
    rows, singles = pool_seeds(manifest.cells, manifest.report.names), each_cell(manifest.cells)
    analysis = Analysis(manifest, predictions)
    far = _far_from_training(manifest, predictions)
    without = Analysis(manifest, far) if len(far) else None

    def accuracies(rows: Sequence[Row], marks: bool) -> pd.DataFrame:
        columns = ["accuracy", "ci_low", "ci_high", "questions"]
        others = without.accuracies(rows) if without else None
        return _beside(analysis.accuracies(rows, marks=marks), others, ["row", *FIGURE], columns)

    def comparisons(rows: Sequence[Row]) -> pd.DataFrame:
        keys, columns = ["kind", "row", "against", *FIGURE], ["difference", "ci_low", "ci_high", "finding"]
        return _beside(
            analysis.comparisons(rows), without.comparisons(rows) if without else None, keys, columns
        )

    cell_comparisons = comparisons(singles)
    scores = _beside(
        official_scores(manifest, predictions),
        official_scores(manifest, far) if without else None,
        ["cell", "benchmark", "figure"],
        ["score"],
    )
    results = _results(singles, accuracies(singles, marks=False), cell_comparisons, scores)
    verdicts = rgb.rgb_verdicts(analysis, manifest, results)
    report = Report(
        folder=folder,
        manifest=manifest,
        predictions=predictions,
        steps=steps,
        cells=cells_table(manifest, verdicts.set_index("cell")["verdict"].to_dict()),
        results=results,
        cell_comparisons=cell_comparisons,
        scores=scores,
        rgb=verdicts,
        rows=rows,
        summary=_settings(rows).merge(accuracies(rows, marks=True), on="row").drop(columns="seed"),
        comparisons=comparisons(rows),
        bias=controls.letter_bias(predictions, rows),
        rgb_verdicts=rgb.verdicts_of_rows(verdicts, rows),
    )
    return replace(report, notes=notes_on(report))


def _far_from_training(manifest: Manifest, predictions: pd.DataFrame) -> pd.DataFrame:
    """The benchmarks that have near-copies, without them. Every cell loses the same, so that rows still compare."""
    sighted = predictions["benchmark"].isin([one.name for one in manifest.benchmarks if not one.blind_of])
    near = predictions[flag(predictions, "near_training") & sighted]
    return predictions[
        predictions["benchmark"].isin(near["benchmark"]) & ~predictions["image"].isin(near["image"])
    ]


def _beside(
    table: pd.DataFrame, without: pd.DataFrame | None, keys: list[str], columns: list[str]
) -> pd.DataFrame:
    if without is None:
        return table.assign(**{column + WITHOUT: float("nan") for column in columns})
    return table.merge(without[[*keys, *columns]], on=keys, how="left", suffixes=("", WITHOUT))


def load_report(folder: Location) -> Report:
    """The analysis of a sweep's folder, finished or not."""
    return analyse(folder, *read_saved(folder))


def read_saved(folder: Location) -> tuple[Manifest, pd.DataFrame, pd.DataFrame]:
    """A sweep's manifest, predictions and training steps."""
    manifest = Manifest.read(folder)
    predictions = _read(folder / "predictions.parquet", PREDICTION_COLUMNS)
    return manifest, predictions, _read(folder / "steps.parquet", ["cell", "step"])


def _read(file: Location, columns: list[str]) -> pd.DataFrame:
    try:
        table = pd.read_parquet(io.BytesIO(file.read())) if file.exists() else pd.DataFrame()
    except (pa.ArrowInvalid, OSError) as error:
        raise VsxError(f"Cannot read {file}: {error}. Run the sweep again to rewrite it.") from error
    if table.empty:
        return pd.DataFrame(columns=columns)
    if missing := [column for column in columns if column not in table]:
        raise VsxError(f"{file} lacks the columns {some(missing)}. Run the sweep again to rewrite it.")
    return table


def _settings(rows: Sequence[Row]) -> pd.DataFrame:
    names = [*SETTINGS, "model", "protocol"]
    lines = [[row.name, *(getattr(row.first, name) for name in names)] for row in rows]
    return pd.DataFrame(lines, columns=["row", *names], dtype=object).astype(INTEGERS)


def official_scores(manifest: Manifest, predictions: pd.DataFrame) -> pd.DataFrame:
    """Each benchmark's official figures, and their change from the base."""
    bases = {cell.cell: cell.base for cell in manifest.cells if cell.objective != BASE}
    values = {
        (cell, benchmark.name, figure): value
        for benchmark, cell, graded in passes_of(manifest, predictions)
        if find_layout(benchmark.layout)
        for figure, value in headline(benchmark.layout, graded).items()
    }
    lines = [
        (
            cell,
            benchmark,
            figure,
            value,
            value - values.get((bases.get(cell, ""), benchmark, figure), float("nan")),
        )
        for (cell, benchmark, figure), value in values.items()
    ]
    return pd.DataFrame(lines, columns=["cell", "benchmark", "figure", "score", "score_change"])


def _results(
    singles: Sequence[Row], accuracies: pd.DataFrame, comparisons: pd.DataFrame, scores: pd.DataFrame
) -> pd.DataFrame:
    settings = _settings(singles)
    changes = comparisons.loc[
        comparisons["kind"] == BASE, ["row", *FIGURE, "difference", "ci_low", "ci_high"]
    ]
    changes.columns = pd.Index(["row", *FIGURE, "change_from_base", "change_ci_low", "change_ci_high"])
    headlines = scores[scores["figure"] == "score"].drop(columns="figure").assign(sensor=ALL, task=ALL)
    return (
        settings[["row", *SETTINGS]]
        .merge(accuracies.drop(columns=["seeds", "spread"]), on="row")
        .merge(changes, on=["row", *FIGURE], how="left")
        .merge(headlines.rename(columns={"cell": "row"}), on=["row", *FIGURE], how="left")
        .merge(settings[["row", "model", "protocol"]], on="row")
        .rename(columns={"row": "cell"})
    )
