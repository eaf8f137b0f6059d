"""Plots of searches, training curves and time. Each function yields those that it has data for."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

from vsx_ray.report.figures import Plots, Sheet
from vsx_ray.report.report import Report
from vsx_ray.report.rows import renamed
from vsx_ray.report.search import shown, trials_by_point

BLUE, ORANGE = "#0072B2", "#D55E00"
TRIAL_STYLES: dict[str, dict[str, Any]] = {
    "chosen": {"marker": "*", "markersize": 11, "color": ORANGE, "zorder": 3},
    "ran to its end": {"marker": "o", "markersize": 5, "color": BLUE},
    "stopped early": {"marker": "o", "markersize": 5, "color": "#777777", "markerfacecolor": "none"},
}
VALIDATION_AXES = {"accuracy": "accuracy (%)", "loss": "loss"}
CURVE_POINTS, CURVE_HEIGHT = 150, 1.4


def searches(report: Report) -> Plots:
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
        titles = [renamed(point, report.manifest.report.names) for point in points]
        ticks = [shown(one) for one in values] if isinstance(values, list) else []
        ylabel = f"best validation {VALIDATION_AXES[search.metric]}"
        sheet = Sheet(titles, xlabel=key, ylabel=ylabel, ticks=ticks, height=1.9)
        for panel, trials in zip(sheet.panels, points.values(), strict=True):
            if not isinstance(values, list) and values.log:
                panel.set_xscale("log")
                # The default labels are TeX, which is switched off so that users' names stay text.
                panel.xaxis.set_major_formatter("{x:g}")
                panel.xaxis.set_minor_formatter("")
                is_short = values.high / values.low <= 30
                panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if is_short else (1,), numticks=5))
            for trial in trials:
                label = (
                    "chosen" if trial.chosen else "stopped early" if trial.stopped_early else "ran to its end"
                )
                x = ticks.index(shown(trial.settings[key])) if ticks else trial.settings[key]
                panel.plot(
                    [x], np.array([trial.validation]), linestyle="", label=label, **TRIAL_STYLES[label]
                )
        yield f"search-{key}", f"Validation {search.metric} of each trial against {key}", sheet


def log_probs(report: Report) -> Plots:
    curves = {"positive_logprob": ("right answer", BLUE), "negative_logprob": ("wrong answers", ORANGE)}
    by_row = _steps_by_row(report, list(curves))
    if not by_row:
        return
    sheet = _curves(by_row, "log-prob. per token")
    for panel, lines in zip(sheet.panels, by_row.values(), strict=True):
        window = math.ceil(lines["step"].nunique() / CURVE_POINTS)
        means = lines.drop(columns="cell").groupby(lines["step"] // window).mean()
        for column, (label, colour) in curves.items():
            marker = "." if len(means) < 20 else ""
            panel.plot(means["step"], means[column], color=colour, label=label, lw=1.2, marker=marker)
    yield "log-probs", "Log-probabilities of right and wrong answers during training", sheet


def validation(report: Report) -> Plots:
    for metric, axis in VALIDATION_AXES.items():
        column = f"validation_{metric}"
        if by_row := _steps_by_row(report, [column]):
            sheet = _curves(by_row, axis)
            for panel, lines in zip(sheet.panels, by_row.values(), strict=True):
                # Seeds stop at different steps, so their mean would jump.
                for _, seed in lines.groupby("cell"):
                    panel.plot(seed["step"], seed[column], color=BLUE, lw=1.2, marker=".", alpha=0.7)
            yield (
                f"validation-{metric}",
                f"Validation {metric} during training, with a line for each seed",
                sheet,
            )


def times(report: Report) -> Plots:
    seconds = (
        report.cells.set_index("cell")[["train_seconds", "eval_seconds"]].astype(float).dropna(how="all")
    )
    if seconds.empty:
        return
    training, evaluation = seconds.fillna(0).to_numpy().T
    sheet = Sheet([""], xlabel="seconds", rows=list(seconds.index))
    sheet.panels[0].barh(range(len(seconds)), training, color=BLUE, label="training")
    sheet.panels[0].barh(range(len(seconds)), evaluation, left=training, color="#BBBBBB", label="evaluation")
    yield "time", "Time per cell", sheet


def _steps_by_row(report: Report, columns: list[str]) -> dict[str, pd.DataFrame]:
    """The steps that have any of these figures."""
    steps = report.steps.reindex(columns=["cell", "step", *columns]).dropna(subset=columns, how="all")
    by_row = {row.name: steps[steps["cell"].isin([cell.cell for cell in row.cells])] for row in report.rows}
    return {name: lines for name, lines in by_row.items() if len(lines)}


def _curves(by_row: dict[str, pd.DataFrame], ylabel: str) -> Sheet:
    return Sheet(list(by_row), xlabel="step", ylabel=ylabel, columns=5, height=CURVE_HEIGHT, sharex=False)
