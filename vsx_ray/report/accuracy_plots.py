"""Plots of the benchmarks' results. Each function yields those that it has data for."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.figures import DASHES, Looks, Plots, Sheet
from vsx_ray.report.manifest import without_seed
from vsx_ray.report.pairs import Axis, K, N, by_value, series_by_axis
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import Report
from vsx_ray.report.rgb import RGB
from vsx_ray.report.rows import BASE, Row, renamed
from vsx_ray.report.search import shown
from vsx_ray.report.tables import evaluated, sensor_order

ACCURACY = "accuracy (%)"
# The name in titles and file names, and the axis's label.
AXES = {K: ("k", "k (negatives)"), N: ("n", "n (images per sensor)")}
GREY, RED = "#999999", "#B00020"
# With more rows than this, a legend is no way to tell points apart.
MOST_POINTS = 12


def by_sensor(report: Report) -> Plots:
    for ending, subject, panels in _totals(report):
        names = _names(report, panels)
        sheet = Sheet(list(panels), xlabel=ACCURACY, rows=names, columns=5)
        for panel, lines in zip(sheet.panels, panels.values(), strict=True):
            _forest(panel, lines, "accuracy", names, _looks(report))
            panel.axvline(lines["chance"].iloc[0], color=GREY, linestyle=":", label="chance")
        yield f"objectives{ending}", f"{subject}: accuracy of each row, with 95% intervals", sheet


def against_settings(report: Report) -> Plots:
    for ending, subject, panels in _totals(report):
        scored = set(_names(report, panels))
        rows = [row for row in report.rows if row.name in scored]
        for axis, series in series_by_axis(rows).items():
            if not (varied := [one for one in series if len(by_value(one, axis)) > 1]):
                continue
            levels = [row for row in rows if not any(row in one for one in series)]
            if len(series) + len(levels) > MOST_POINTS:
                series, levels = varied, [row for row in levels if row.is_base]
            name, label = AXES.get(axis[0], (axis[0], axis[0]))
            steps = by_value([row for one in series for row in one], axis)
            places = {row: place for place, (_, group) in enumerate(steps) for row in group}
            ticks = ["all" if value is None and axis[0] == N else shown(value) for value, _ in steps]
            label += f", with {', '.join(axis[1:])}" * (len(axis) > 1)
            sheet = Sheet(list(panels), xlabel=label, ylabel=ACCURACY, ticks=ticks, height=2.8)
            for panel, lines in zip(sheet.panels, panels.values(), strict=True):
                _series(panel, report, lines.set_index("row"), axis, series, places)
                _levels(panel, report, lines[lines["row"].isin([row.name for row in levels])])
            title = f"{subject}: accuracy against {name}, with 95% intervals"
            yield f"accuracy-by-{name}{ending}", title, sheet


def rgb_changes(report: Report) -> Plots:
    sighted = [benchmark.name for benchmark in evaluated(report)]
    every = report.comparisons
    changes = every[(every["kind"] == BASE) & (every["task"] == ALL) & every["benchmark"].isin(sighted)]
    changes = changes.merge(report.summary[["row", "benchmark", "sensor", "task", "questions", "objective"]])
    panels = {
        f"RGB questions of {benchmark}": lines
        for benchmark, lines in changes[changes["sensor"] == RGB].groupby("benchmark", sort=False)
    }
    if not panels:
        return
    gains = {
        row: np.average(lines["difference"], weights=lines["questions"])
        for row, lines in changes[~changes["sensor"].isin([RGB, ALL])].groupby("row")
    }
    names, margin = _names(report, panels), report.manifest.report.rgb_margin
    zero: dict[str, Any] = {"color": GREY, "lw": 0.8}
    limit: dict[str, Any] = {"color": RED, "linestyle": ":", "label": f"margin, {margin:g} points"}
    if not gains.keys() >= set(names) or len(names) > MOST_POINTS:
        sheet = Sheet(list(panels), xlabel="change (points)", rows=names)
        for panel, lines in zip(sheet.panels, panels.values(), strict=True):
            _forest(panel, lines, "difference", names, _looks(report))
            panel.axvline(0, **zero)
            panel.axvline(-margin, **limit)
        yield "rgb-change", "Change in RGB accuracy from base, with 95% intervals", sheet
        return
    objectives = dict(zip(changes["row"], changes["objective"], strict=True))
    looks = dict(zip(names, _looks(report).of_series([objectives[name] for name in names]), strict=True))
    sheet = Sheet(
        list(panels), xlabel="gain on other sensors (points)", ylabel="RGB change (points)", height=3
    )
    for panel, lines in zip(sheet.panels, panels.values(), strict=True):
        for line in lines.to_dict("records"):
            x, look = gains[line["row"]], looks[line["row"]]
            look["ls"] = ""
            panel.plot([x, x], [line["ci_low"], line["ci_high"]], color=look["color"], alpha=0.5, lw=1)
            panel.plot(x, line["difference"], label=line["row"], **look)
        panel.axhline(0, **zero)
        panel.axhline(-margin, **limit)
    yield "rgb-trade-off", "Sensor gain against RGB change from base, with 95% intervals", sheet


def _totals(report: Report) -> Iterator[tuple[str, str, dict[str, pd.DataFrame]]]:
    """For each figure: the end of its file name, its subject, and its lines by panel."""
    number, controls = 0, {}
    for benchmark in evaluated(report):
        totals = report.lines(report.summary, benchmark)
        totals = totals[totals["task"] == ALL]
        sensors = sorted(set(totals["sensor"]), key=sensor_order)
        if sensors == [RGB, ALL] and not has_paper_tasks(benchmark):
            controls[report.label(benchmark)] = totals[totals["sensor"] == ALL]
            continue
        panels = {
            "all sensors" if sensor == ALL else sensor: totals[totals["sensor"] == sensor]
            for sensor in (sensors[:1] if len(sensors) == 2 else sensors)
        }
        number += 1
        yield f"-{number}" if number > 1 else "", report.label(benchmark), panels
    if not number and controls:
        yield "", "RGB benchmarks", controls


def _names(report: Report, panels: dict[str, pd.DataFrame]) -> list[str]:
    present = {name for lines in panels.values() for name in lines["row"]}
    return [row.name for row in report.rows if row.name in present]


def _looks(report: Report) -> Looks:
    return Looks([row.first.objective for row in report.rows])


def _forest(panel: Axes, lines: pd.DataFrame, column: str, names: list[str], looks: Looks) -> None:
    panel.hlines(range(len(names)), 0, 1, transform=panel.get_yaxis_transform(), color="#eeeeee", lw=0.8)
    for objective, own in lines.groupby("objective"):
        places = own["row"].map(names.index)
        panel.hlines(places, own["ci_low"], own["ci_high"], color=looks[objective]["color"])
        panel.plot(own[column], places, linestyle="", markersize=5, **looks[objective])


def _series(
    panel: Axes,
    report: Report,
    lines: pd.DataFrame,
    axis: Axis,
    every: list[list[Row]],
    places: dict[Row, int],
) -> None:
    """Intervals are bars side by side, since bands of several series merge."""
    looks = _looks(report).of_series([rows[0].first.objective for rows in every])
    step = min(0.1, 0.7 / len(every))
    for number, (rows, look) in enumerate(zip(every, looks, strict=True)):
        if ours := sorted((row for row in rows if row.name in lines.index), key=places.__getitem__):
            x = np.array([places[row] for row in ours]) + step * (number - (len(every) - 1) / 2)
            own = lines.loc[[row.name for row in ours]]
            panel.vlines(x, own["ci_low"], own["ci_high"], color=look["color"], lw=1)
            panel.plot(x, own["accuracy"], markersize=4.5, lw=1.1, label=_label(report, rows, axis), **look)


def _label(report: Report, rows: Sequence[Row], axis: Axis) -> str:
    """The words that the names of a series share."""
    if len(rows) == 1:
        return rows[0].name
    # A sweep's or a model's name is a word of its own; any other word belongs to the setting before it.
    names = [
        re.split(r" (?=\S+=)|(?<=:) " if axis[0] != "model.name" else " ", without_seed(row.first.cell))
        for row in rows
    ]
    shared = " ".join(word for word in names[0] if all(word in name for name in names))
    return renamed(shared or rows[0].first.objective, report.manifest.report.names)


def _levels(panel: Axes, report: Report, lines: pd.DataFrame) -> None:
    """Rows that lack the setting, such as the base."""
    variants = lines.groupby("objective").cumcount()
    for line, variant in zip(lines.to_dict("records"), variants, strict=True):
        colour, dashes = _looks(report)[line["objective"]]["color"], DASHES[(variant + 1) % len(DASHES)]
        panel.axhline(line["accuracy"], color=colour, linestyle=dashes, lw=1, label=line["row"])
