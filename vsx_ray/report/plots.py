"""The report's plots. Each function yields a file name, a title and a figure, if it has data."""

import io
import math
import re
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.controls import RGB
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import Report
from vsx_ray.report.rows import BASE, SFT
from vsx_ray.report.search import shown, trials_by_point
from vsx_ray.report.tables import evaluated, sensor_order

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "vsx",
}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    BASE: "#666666",
    SFT: "#E69F00",
    "dna": "#0072B2",
    "dpo": "#009E73",
    "ipo": "#CC79A7",
    "simpo": "#D55E00",
}
OTHER_COLOUR = "#56B4E9"
MARKERS = "osD^vP*X"
LINES = ["-", "--", "-.", ":"]
TRIAL_STYLES: dict[str, dict[str, Any]] = {
    "chosen": {"marker": "*", "markersize": 11, "color": "#D55E00", "zorder": 3},
    "ran to its end": {"marker": "o", "markersize": 5, "color": "#0072B2"},
    "stopped early": {"marker": "o", "markersize": 5, "color": "#777777", "markerfacecolor": "none"},
}
VALIDATION_AXES = {"accuracy": "accuracy (%)", "loss": "loss"}
WIDTH = 10
CURVE_POINTS = 150
Plots = Iterator[tuple[str, str, Figure]]


def draw(report: Report) -> Iterator[tuple[str, str, bytes, bytes]]:
    """Each plot's name, title, SVG and PDF."""
    with mpl.rc_context(STYLE):
        for kind in (_by_sensor, _against_setting, _search, _log_probs, _validation, _rgb_trade_off, _times):
            for name, title, figure in kind(report):
                figure.suptitle(report.manifest.labelled(title), weight="bold")
                svg, pdf = io.BytesIO(), io.BytesIO()
                figure.savefig(svg, format="svg", metadata={"Date": None})
                figure.set_layout_engine("none")
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
                yield name, title, svg.getvalue(), pdf.getvalue()


def _grid(count: int, height: float, columns: int = 5, **shared: bool) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH if columns > 1 else 0.75 * WIDTH, rows * height + 0.6), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)  # type: ignore[call-overload]
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def _legend(figure: Figure, axes: list[Axes]) -> None:
    handles = {
        label: handle for one in axes for handle, label in zip(*one.get_legend_handles_labels(), strict=True)
    }
    columns = max(min(6, 110 // (max(map(len, handles), default=0) + 6)), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(handles) / columns))
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=columns)


def _colour(objective: str) -> str:
    return COLOURS.get(objective, OTHER_COLOUR)


def _sensor_totals(report: Report) -> Iterator[tuple[str, str, dict[str, pd.DataFrame]]]:
    """For each benchmark of sensor questions: a file name ending, its name, and its totals by sensor."""
    for number, benchmark in enumerate(filter(has_paper_tasks, evaluated(report)), 1):
        totals = report.lines(report.summary, benchmark)
        totals = totals[totals["task"] == ALL]
        sensors = sorted(set(totals["sensor"]), key=sensor_order)
        by_sensor = {
            "all sensors" if sensor == ALL else sensor: totals[totals["sensor"] == sensor]
            for sensor in (sensors[:1] if len(sensors) == 2 else sensors)
        }
        yield f"-{number}" if number > 1 else "", report.label(benchmark), by_sensor


def _by_sensor(report: Report) -> Plots:
    for ending, benchmark, by_sensor in _sensor_totals(report):
        names = list(dict.fromkeys(name for lines in by_sensor.values() for name in lines["row"]))
        figure, axes = _grid(len(by_sensor), 0.8 + 0.24 * len(names), sharex=True, sharey=True)
        for panel, (sensor, lines) in zip(axes, by_sensor.items(), strict=True):
            place, colours = lines["row"].map(names.index), lines["objective"].map(_colour).tolist()
            panel.hlines(place, lines["ci_low"], lines["ci_high"], colors=colours)
            panel.scatter(lines["accuracy"], place, c=colours, s=22, zorder=3)
            panel.axvline(lines["chance"].iloc[0], color="#999999", linestyle=":", label="chance")
            panel.set(title=sensor, xlabel="accuracy (%)", ylim=(len(names) - 0.5, -0.5))
            panel.set_yticks(range(len(names)), names)
            panel.grid(axis="y", color="#eeeeee")
            panel.set_axisbelow(True)
        _legend(figure, axes)
        yield f"objectives{ending}", f"{benchmark}: accuracy by sensor, with 95% intervals", figure


def _against_setting(report: Report) -> Plots:
    for setting, label in (("k", "k (negatives)"), ("n", "n (images per sensor)")):
        for ending, benchmark, by_sensor in _sensor_totals(report):
            series = {sensor: _series(lines, setting) for sensor, lines in by_sensor.items()}
            if any(len(line) > 1 for lines in series.values() for line in lines.values()):
                figure, axes = _grid(len(series), 2.8, sharex=True, sharey=True)
                for panel, (sensor, lines) in zip(axes, by_sensor.items(), strict=True):
                    _bands(panel, lines, series[sensor], setting)
                    panel.set(title=sensor, xlabel=label)
                axes[0].set_ylabel("accuracy (%)")
                _legend(figure, axes)
                yield (
                    f"accuracy-by-{setting}{ending}",
                    f"{benchmark}: accuracy against {setting}, with 95% bands",
                    figure,
                )


def _series(lines: pd.DataFrame, setting: str) -> dict[str, pd.DataFrame]:
    """Rows that differ only in this setting, by the name that is left without it."""
    having = lines[lines[setting].notna()].sort_values(setting, kind="stable")
    return dict(
        list(having.groupby(having["row"].str.replace(rf" {setting}=\d+", "", regex=True), sort=False))
    )


def _bands(panel: Axes, lines: pd.DataFrame, series: dict[str, pd.DataFrame], setting: str) -> None:
    drawn: list[str] = []
    for name, line in series.items():
        objective, x = line["objective"].iloc[0], line[setting].to_numpy(float)
        variant, colour = drawn.count(objective), _colour(objective)
        drawn.append(objective)
        style: dict[str, Any] = {
            "marker": MARKERS[variant % len(MARKERS)],
            "linestyle": LINES[variant % len(LINES)],
        }
        panel.plot(x, line["accuracy"], color=colour, markersize=4, label=name, **style)
        if len(line) > 1:
            panel.fill_between(x, line["ci_low"], line["ci_high"], color=colour, alpha=0.12, linewidth=0)
        else:
            panel.vlines(x, line["ci_low"], line["ci_high"], color=colour, alpha=0.4)
    for level in lines[lines[setting].isna()].to_dict("records"):
        dashes = LINES[(drawn.count(level["objective"]) + 1) % len(LINES)]
        drawn.append(level["objective"])
        panel.axhline(
            level["accuracy"], color=_colour(level["objective"]), linestyle=dashes, lw=1, label=level["row"]
        )
    panel.set_xticks(sorted(set(lines[setting].dropna())))


def _search(report: Report) -> Plots:
    if not (search := report.manifest.search):
        return
    for key, values in search.space.items():
        points = {
            point: scored
            for point, trials in trials_by_point(report.manifest).items()
            if (scored := [one for one in trials if key in one.settings and one.validation is not None])
        }
        if not points:
            continue
        figure, axes = _grid(len(points), 2.2, sharex=True, sharey=True)
        for panel, (point, trials) in zip(axes, points.items(), strict=True):
            if isinstance(values, list):
                panel.xaxis.update_units([shown(one) for one in values])
                panel.set_xlim(-0.5, len(values) - 0.5)
            elif values.log:
                panel.set_xscale("log")
                # The default labels are TeX, which is switched off so that users' names stay text.
                panel.xaxis.set_major_formatter("{x:g}")
                panel.xaxis.set_minor_formatter("")
                if values.high / values.low <= 30:
                    panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            for trial in trials:
                label = (
                    "chosen" if trial.chosen else "stopped early" if trial.stopped_early else "ran to its end"
                )
                x = shown(trial.settings[key]) if isinstance(values, list) else trial.settings[key]
                panel.plot(
                    [x], np.array([trial.validation]), linestyle="", label=label, **TRIAL_STYLES[label]
                )
            panel.set(title=_wrapped(point), xlabel=key)
        figure.supylabel(f"best validation {VALIDATION_AXES[search.metric]}", size=9)
        _legend(figure, axes)
        yield (
            "search-" + re.sub(r"[^\w.]", "_", key),
            f"Validation {search.metric} of each trial against {key}",
            figure,
        )


def _steps_by_row(report: Report, columns: list[str]) -> dict[str, pd.DataFrame]:
    """The steps that have any of these figures."""
    steps = report.steps.reindex(columns=["cell", "step", *columns]).dropna(subset=columns, how="all")
    by_row = {row.name: steps[steps["cell"].isin([cell.cell for cell in row.cells])] for row in report.rows}
    return {name: lines for name, lines in by_row.items() if len(lines)}


def _wrapped(name: str) -> str:
    return name.replace(" ", "\n", 1) if len(name) > 32 else name


def _label_steps(panel: Axes, name: str) -> None:
    panel.set(title=_wrapped(name), xlabel="step")
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def _log_probs(report: Report) -> Plots:
    curves = {
        "positive_logprob": ("right answer", "#0072B2"),
        "negative_logprob": ("wrong answers", "#D55E00"),
    }
    by_row = _steps_by_row(report, list(curves))
    if not by_row:
        return
    figure, axes = _grid(len(by_row), 2.0, columns=4, sharey=True)
    for panel, (name, lines) in zip(axes, by_row.items(), strict=True):
        window = math.ceil(lines["step"].nunique() / CURVE_POINTS)
        means = lines.drop(columns="cell").groupby(lines["step"] // window).mean()
        for column, (label, colour) in curves.items():
            marker = "." if len(means) < 20 else ""
            panel.plot(means["step"], means[column], color=colour, label=label, lw=1.2, marker=marker)
        _label_steps(panel, name)
    figure.supylabel("log-probability per token", size=9)
    _legend(figure, axes)
    yield "log-probs", "Log-probabilities of right and wrong answers during training", figure


def _validation(report: Report) -> Plots:
    for metric, axis in VALIDATION_AXES.items():
        column = f"validation_{metric}"
        if by_row := _steps_by_row(report, [column]):
            figure, axes = _grid(len(by_row), 2.0, columns=4, sharey=True)
            for panel, (name, lines) in zip(axes, by_row.items(), strict=True):
                # Seeds stop at different steps, so their mean would jump.
                for _, seed in lines.groupby("cell"):
                    panel.plot(seed["step"], seed[column], color="#0072B2", lw=1.2, marker=".", alpha=0.7)
                _label_steps(panel, name)
            figure.supylabel(f"validation {axis}", size=9)
            yield (
                f"validation-{metric}",
                f"Validation {metric} during training, with a line for each seed",
                figure,
            )


def _rgb_trade_off(report: Report) -> Plots:
    sighted = [benchmark.name for benchmark in evaluated(report)]
    every = report.comparisons
    changes = every[(every["kind"] == BASE) & (every["task"] == ALL) & every["benchmark"].isin(sighted)]
    changes = changes.merge(report.summary[["row", "benchmark", "sensor", "task", "questions", "objective"]])
    sensors = changes[~changes["sensor"].isin([RGB, ALL])]
    gains = {
        row: np.average(lines["difference"], weights=lines["questions"])
        for row, lines in sensors.groupby("row")
    }
    rgb = changes[(changes["sensor"] == RGB) & changes["row"].isin(gains)]
    if rgb.empty:
        return
    margin = report.manifest.report.rgb_margin
    figure, axes = _grid(rgb["benchmark"].nunique(), 3.2, columns=4, sharex=True)
    for panel, (benchmark, lines) in zip(axes, rgb.groupby("benchmark", sort=False), strict=True):
        variants = lines.groupby("objective").cumcount()
        for line, variant in zip(lines.to_dict("records"), variants, strict=True):
            x, colour = gains[line["row"]], _colour(line["objective"])
            panel.vlines(x, line["ci_low"], line["ci_high"], color=colour, alpha=0.5)
            panel.plot(
                x, line["difference"], MARKERS[variant % len(MARKERS)], color=colour, label=line["row"]
            )
        panel.axhline(0, color="#999999", lw=0.8)
        panel.axhline(-margin, color="#B00020", linestyle=":", label=f"margin, {margin:g} points")
        panel.set(title=f"RGB questions of {benchmark}", xlabel="gain on other sensors (points)")
    axes[0].set_ylabel("RGB change (points, 95% interval)")
    _legend(figure, axes)
    yield "rgb-trade-off", "Sensor gain against RGB change, both from base", figure


def _times(report: Report) -> Plots:
    seconds = (
        report.cells.set_index("cell")[["train_seconds", "eval_seconds"]].astype(float).dropna(how="all")
    )
    if seconds.empty:
        return
    seconds = seconds.fillna(0)
    figure, (panel,) = _grid(1, 0.6 + 0.22 * len(seconds))
    panel.barh(seconds.index, seconds["train_seconds"], color="#0072B2", label="training")
    panel.barh(
        seconds.index,
        seconds["eval_seconds"],
        left=seconds["train_seconds"],
        color="#BBBBBB",
        label="evaluation",
    )
    panel.set(xlabel="seconds", ylim=(len(seconds) - 0.4, -0.6))
    _legend(figure, [panel])
    yield "time", "Time per cell", figure
