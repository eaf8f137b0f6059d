"""Checks on what an accuracy means: the protocol that gave it, and letter bias."""

from collections.abc import Sequence

import pandas as pd
from scipy import special

from vsx_ray.report.manifest import CellInfo
from vsx_ray.report.rows import Row
from vsx_ray.report.statistics import ALPHA

# A smaller surplus, in percentage points, is detectable on a large benchmark but changes no conclusion.
NOTABLE_BIAS = 10
BIAS_COLUMNS = ["row", "benchmark", "label", "chosen", "right", "biased"]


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


def biased_rows(bias: pd.DataFrame, benchmark: str) -> pd.DataFrame:
    """The lines of `letter_bias` whose row is biased on this benchmark."""
    return bias[(bias["benchmark"] == benchmark) & bias["biased"].astype(bool)]
