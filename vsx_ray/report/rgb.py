"""Whether each adapter kept its base's accuracy on RGB images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from vsx_ray.evaluation.averages import GROUPS
from vsx_ray.report.analysis import Analysis
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.pairs import with_bases
from vsx_ray.report.panel import ALL, Figure
from vsx_ray.report.rows import Row, each_cell
from vsx_ray.report.statistics import ALPHA

RGB = "rgb"
DEGRADED, INCONCLUSIVE, PRESERVED = VERDICTS = "degraded", "inconclusive", "preserved"
_FALL = {
    "benchmark": "task_benchmark", "task": "task", "questions": "task_questions",
    "accuracy": "task_accuracy", "change_from_base": "task_change",
}  # fmt: skip


class Verdict(NamedTuple):
    cell: str
    verdict: str
    # The benchmark that decided it, and the change in points there.
    benchmark: str
    change: float
    ci_low: float
    ci_high: float
    # The percent of its RGB questions that only one of the adapter and the base got right.
    disagreement: float


def rgb_verdicts(analysis: Analysis, manifest: Manifest, results: pd.DataFrame) -> pd.DataFrame:
    """A line per adapter with RGB questions: its `Verdict`, and the RGB task that fell most, if any fell."""
    sighted = [benchmark.name for benchmark in manifest.benchmarks if not benchmark.blind_of]
    falls = results[
        (results["sensor"] == RGB)
        & results["benchmark"].isin(sighted)
        & ~results["task"].isin([ALL, *GROUPS])
        & (results["change_from_base"] < 0)
    ]
    falls = falls.sort_values(["change_from_base", "questions"], ascending=[True, False])
    worst = falls.drop_duplicates("cell")[["cell", *_FALL]].rename(columns=_FALL)
    verdicts = pd.DataFrame(list(_verdicts(analysis, manifest)), columns=Verdict._fields)
    return verdicts.merge(worst, on="cell", how="left")


def verdicts_of_rows(verdicts: pd.DataFrame, rows: Sequence[Row]) -> dict[str, str]:
    """The verdict that a row's adapters share, or else how many have each. No mean may hide a bad one."""
    by_cell = dict(zip(verdicts["cell"], verdicts["verdict"], strict=True))
    found = {}
    for row in rows:
        counts = Counter(by_cell[cell.cell] for cell in row.cells if cell.cell in by_cell)
        words = [f"{counts[one]} {one}" if len(counts) > 1 else one for one in VERDICTS if one in counts]
        if words:
            found[row.name] = ", ".join(words)
    return found


def _verdicts(analysis: Analysis, manifest: Manifest) -> Iterator[Verdict]:
    """A paired non-inferiority test on every benchmark with RGB questions."""
    figure, margin = Figure(RGB, ALL), manifest.report.rgb_margin
    for row, base in with_bases(each_cell(manifest.cells)):
        names = [one.name for one in manifest.benchmarks if not one.blind_of and one.covers(row.name)]
        pairs = {name: analysis.paired(row, base, name) for name in names}
        with_rgb = {name: pair for name, pair in pairs.items() if pair and figure in pair.panel.figures}
        changes = {
            name: (pair.difference(), pair.panel.figures.index(figure)) for name, pair in with_rgb.items()
        }
        if not changes:
            continue
        # Any one benchmark can condemn, so that test is corrected. All must pass, so that one is not.
        level = ALPHA / len(changes)
        highest = {name: (one.value + one.margin(level))[at] for name, (one, at) in changes.items()}
        lowest = {name: (one.value - one.margin())[at] for name, (one, at) in changes.items()}
        if min(highest.values()) < -margin:
            verdict, limits = DEGRADED, highest
        else:
            is_safe = all(pairs.values()) and min(lowest.values()) > -margin
            verdict, limits = PRESERVED if is_safe else INCONCLUSIVE, lowest
        deciding = min(limits, key=limits.__getitem__)
        change, at = changes[deciding]
        value, half = change.value[at], change.margin()[at]
        low, high = max(value - half, -100), min(value + half, 100)
        yield Verdict(row.name, verdict, deciding, value, low, high, with_rgb[deciding].disagreement()[at])
