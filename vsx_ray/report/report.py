"""Everything that is known about a sweep, as tables."""

from dataclasses import dataclass, field

import pandas as pd

from vsx_ray.report.manifest import BenchmarkInfo, Manifest
from vsx_ray.report.panel import ALL
from vsx_ray.report.rows import Row
from vsx_ray.storage import Location

# Ends the name of a column that leaves out the questions whose picture has a near-copy in training data.
WITHOUT = "_without_near_training"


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
    rgb: pd.DataFrame
    # By row: cells that differ only in their seed, pooled.
    rows: list[Row]
    summary: pd.DataFrame
    comparisons: pd.DataFrame
    bias: pd.DataFrame
    rgb_verdicts: dict[str, str]
    notes: list[str] = field(default_factory=list)

    def lines(self, table: pd.DataFrame, benchmark: BenchmarkInfo) -> pd.DataFrame:
        """The part of a table of rows that is about this benchmark and, if that is swept, this file."""
        asked = [row.name for row in self.rows if benchmark.covers(row.first.cell)]
        return table[(table["benchmark"] == benchmark.name) & table["row"].isin(asked)]

    def label(self, benchmark: BenchmarkInfo) -> str:
        is_swept = [one.name for one in self.manifest.benchmarks].count(benchmark.name) > 1
        return f"{benchmark.name} ({benchmark.source})" if is_swept else benchmark.name


def overall(table: pd.DataFrame, benchmark: str | None) -> pd.DataFrame:
    return table[(table["benchmark"] == benchmark) & (table["sensor"] == ALL) & (table["task"] == ALL)]
