"""Checks on what an accuracy means: RGB preservation, chance level and letter bias."""

from collections.abc import Sequence

import pandas as pd
from scipy import special

from vsx_ray.report.analysis import Analysis
from vsx_ray.report.manifest import CellInfo, Manifest
from vsx_ray.report.panel import ALL, Figure
from vsx_ray.report.rows import BASE, Row, comparisons
from vsx_ray.report.statistics import ALPHA

RGB = "rgb"
PRESERVED, DEGRADED, INCONCLUSIVE = "preserved", "degraded", "inconclusive"
# A smaller surplus, in percentage points, is detectable on a large benchmark but changes no conclusion.
NOTABLE_BIAS = 10
BIAS_COLUMNS = ["row", "benchmark", "label", "chosen", "right", "biased"]


def rgb_verdicts(analysis: Analysis, manifest: Manifest, rows: Sequence[Row]) -> dict[str, str]:
    """For each trained row with RGB questions: a paired non-inferiority test on every such benchmark."""
    figure, margin = Figure(RGB, ALL), manifest.report.rgb_margin
    sighted = [benchmark for benchmark in manifest.benchmarks if not benchmark.blind_of]
    verdicts = {}
    for row, base in ((row, base) for kind, row, base in comparisons(rows) if kind == BASE):
        pairs = [analysis.paired(row, base, one.name) for one in sighted if one.covers(row.first.cell)]
        changes = [
            (one[1], one[0].figures.index(figure)) for one in pairs if one and figure in one[0].figures
        ]
        if not changes:
            continue
        # Any one benchmark can condemn, so that test is corrected. All must pass, so that one is not.
        if any((change.value + change.margin(ALPHA / len(changes)))[at] < -margin for change, at in changes):
            verdicts[row.name] = DEGRADED
        elif all(pairs) and all((change.value - change.margin())[at] > -margin for change, at in changes):
            verdicts[row.name] = PRESERVED
        else:
            verdicts[row.name] = INCONCLUSIVE
    return verdicts


def protocol(cell: CellInfo, benchmark: str) -> str:
    """A benchmark may have a protocol of its own, which its blind pass shares."""
    own = (
        cell.params.get(f"eval.benchmarks.{name}.protocol")
        for name in (benchmark, benchmark.removesuffix("-blind"))
    )
    return next(filter(None, own), cell.protocol)


def letter_bias(predictions: pd.DataFrame, rows: Sequence[Row]) -> pd.DataFrame:
    """Per row and benchmark, the most over-chosen label, and how often it is chosen and is right."""
    closed = predictions.loc[
        (predictions["options"] > 0) & predictions["predicted"].notna(),
        ["cell", "benchmark", "predicted", "answer"],
    ]
    closed["row"] = closed["cell"].map({cell.cell: row.name for row in rows for cell in row.cells})
    firsts = {row.name: row.first for row in rows}
    lines = []
    for (row, benchmark), replies in closed.groupby(["row", "benchmark"], sort=False):
        chosen, right = replies["predicted"].value_counts(), replies["answer"].value_counts()
        surplus = chosen.sub(right, fill_value=0)
        label = surplus[chosen.index].idxmax()
        # A sign test where the label is chosen or right, but not both. Seeds repeat the same questions.
        seeds = replies["cell"].nunique()
        disputed = ((replies["predicted"] == label) != (replies["answer"] == label)).sum()
        p_value = special.bdtrc((disputed + surplus[label]) // (2 * seeds) - 1, int(disputed // seeds), 0.5)
        shares = [100 * counts.get(label, 0) / len(replies) for counts in (chosen, right)]
        biased = shares[0] - shares[1] >= NOTABLE_BIAS and p_value < ALPHA / len(surplus)
        # Under `text` the model is shown no letters.
        lines.append((row, benchmark, label, *shares, biased and protocol(firsts[row], benchmark) != "text"))
    return pd.DataFrame(lines, columns=BIAS_COLUMNS)
