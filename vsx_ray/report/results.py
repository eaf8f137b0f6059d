"""Everything that is known about a sweep, as tables. Nothing here writes a file."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.grading import headline
from vsx_ray.evaluation.layouts import find_layout
from vsx_ray.report import controls
from vsx_ray.report.analysis import FIGURE, Analysis, passes_of
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.panel import ALL
from vsx_ray.report.rows import BASE, Row, pool_seeds
from vsx_ray.report.spreadsheets import INTEGERS, SETTINGS, cells_table
from vsx_ray.storage import Location

PREDICTION_COLUMNS = [
    "cell", "benchmark", "id", "sensor", "task", "reply", "predicted", "correct", "answer", "question",
    "answer_text", "predicted_text", "options", "unit", "image", "image_file", "image_display",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Report:
    folder: Location
    manifest: Manifest
    predictions: pd.DataFrame
    steps: pd.DataFrame
    # By cell.
    cells: pd.DataFrame
    results: pd.DataFrame
    cell_comparisons: pd.DataFrame
    scores: pd.DataFrame
    # By row: cells that differ only in their seed, pooled.
    rows: list[Row]
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    bias: pd.DataFrame
    rgb_verdicts: dict[str, str]
    notes: list[str]


def analyse(folder: Location, manifest: Manifest, predictions: pd.DataFrame, steps: pd.DataFrame) -> Report:
    known = predictions["cell"].isin([cell.cell for cell in manifest.cells])
    predictions = predictions[
        known & predictions["benchmark"].isin([one.name for one in manifest.benchmarks])
    ]
    analysis = Analysis(manifest, predictions)
    rows, singles = pool_seeds(manifest.cells), [Row(cell.cell, (cell,)) for cell in manifest.cells]

    cells = cells_table(manifest, controls.rgb_verdicts(analysis, manifest, singles))
    cell_comparisons = analysis.comparisons(singles)
    scores = official_scores(manifest, predictions)
    summary = _settings(rows).merge(analysis.accuracies(rows, marks=True), on="row").drop(columns="seed")
    bias = controls.letter_bias(predictions, rows)
    unknown = [one.name for one in manifest.benchmarks if not find_layout(one.layout)]
    notes = [*manifest.notes, *controls.cautions(manifest, rows, summary, bias)]
    if unknown:
        notes.append(f"No headline score for {some(unknown)}: the layout is not registered in this process.")
    return Report(
        folder=folder,
        manifest=manifest,
        predictions=predictions,
        steps=steps,
        cells=cells,
        results=_results(singles, analysis, cell_comparisons, scores),
        cell_comparisons=cell_comparisons,
        scores=scores,
        rows=rows,
        summary=summary,
        comparisons=analysis.comparisons(rows),
        bias=bias,
        rgb_verdicts=controls.rgb_verdicts(analysis, manifest, rows),
        notes=notes,
    )


def load_report(folder: Location) -> Report:
    """The analysis of a sweep's folder, finished or not."""
    manifest = Manifest.read(folder)
    predictions = _read(folder / "predictions.parquet", PREDICTION_COLUMNS)
    return analyse(folder, manifest, predictions, _read(folder / "steps.parquet", ["cell", "step"]))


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
    singles: Sequence[Row], analysis: Analysis, comparisons: pd.DataFrame, scores: pd.DataFrame
) -> pd.DataFrame:
    settings = _settings(singles)
    changes = comparisons.loc[
        comparisons["kind"] == BASE, ["row", *FIGURE, "difference", "ci_low", "ci_high"]
    ]
    changes.columns = pd.Index(["row", *FIGURE, "change_from_base", "change_ci_low", "change_ci_high"])
    headlines = scores[scores["figure"] == "score"].drop(columns="figure").assign(sensor=ALL, task=ALL)
    return (
        settings[["row", *SETTINGS]]
        .merge(analysis.accuracies(singles).drop(columns=["seeds", "spread"]), on="row")
        .merge(changes, on=["row", *FIGURE], how="left")
        .merge(headlines.rename(columns={"cell": "row"}), on=["row", *FIGURE], how="left")
        .merge(settings[["row", "model", "protocol"]], on="row")
        .rename(columns={"row": "cell"})
    )
