"""The columns and charts that MLflow's runs page opens with, as its UI saves a view."""

import colorsys
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import Report
from vsx_ray.report.rgb import RGB
from vsx_ray.report.tables import evaluated, sensor_order
from vsx_ray.tracking.content import LOSS, name

# With these, a view stays below the 20,000 characters that a tag may have.
MOST_COLUMNS, MOST_CHARTS = 40, 9
MOST_CHARACTERS = 19_000
# The UI's ids for the first two columns of its runs table.
CHECKBOXES, RUN_NAME = "1", "attributes.`Run Name`"
VERDICT = "tags.`rgb_verdict`"
# Without it the UI shows its menus for GenAI applications, which lack the runs table.
TRAINING_MODE = "workflowType=machine_learning"
_CURVES = (LOSS, "train/margin", "validation/accuracy")


@dataclass(frozen=True)
class Chart:
    section: str
    kind: str
    metric: str


_WHILE_TRAINING = [Chart("Training curves", "LINE", metric) for metric in _CURVES]


def run_colour(number: int) -> str:
    """The UI's own colours are drawn by chance from a few, so that cells of one chart share them."""
    hue, lightness = number * 0.382 % 1, (0.35, 0.5, 0.68)[number % 3]  # the golden angle keeps hues apart
    return "#" + bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, 0.65)).hex()


def opening_view() -> dict[str, Any]:
    """For a sweep that has no results yet."""
    return _state([LOSS], _WHILE_TRAINING)


def final_view(report: Report) -> dict[str, Any]:
    columns, accuracies, changes = [], [], []
    for benchmark in evaluated(report):
        title = benchmark.name
        sensors = set(report.summary.loc[report.summary["benchmark"] == title, "sensor"]) - {ALL}
        if has_paper_tasks(benchmark):
            ordered = sorted(sensors, key=sensor_order)
            columns += [name(title, one, ALL) for one in (ALL, *ordered)]
            accuracies += [name(title, one, ALL) for one in ordered]
        else:
            columns += [name(title, "score"), name(title, "score_change")]
            accuracies.append(name(title, "score"))
        if RGB in sensors:
            changes.append(name(title, RGB, ALL, "change_from_base"))
    columns += [name(one.name, ALL, ALL) for one in report.manifest.benchmarks if one.blind_of]
    charts = [
        Chart(section, "BAR", one)
        for section, own in (("Accuracy by sensor", accuracies), ("RGB change from the base", changes))
        for one in list(dict.fromkeys(own))[:MOST_CHARTS]
    ]
    columns, charts = (
        [*dict.fromkeys(columns)][:MOST_COLUMNS],
        charts + _WHILE_TRAINING * bool(len(report.steps)),
    )
    # Only very long names of benchmarks and sensors come to this.
    while len(json.dumps(json.dumps(state := _state([*columns, "k", "n"], charts)))) > MOST_CHARACTERS:
        columns, charts = columns[: len(columns) // 2], charts[: len(charts) // 2]
    return state


def _state(metrics: Sequence[str], charts: Sequence[Chart]) -> dict[str, Any]:
    """The UI's own defaults hide every metric, fold the cells away under their parent, and chart all."""
    columns = [VERDICT, *(f"metrics.`{key}`" for key in metrics), "params.`objective`"]
    # Just enough for each heading, so that a laptop shows three sensors. The sorted one also has an icon.
    widths = {RUN_NAME: 250} | {column: max(70, 7 * len(column) - 35) for column in columns}
    widths |= {VERDICT: 110, columns[1]: widths[columns[1]] + 25}
    sections = dict.fromkeys(chart.section for chart in charts)
    return {
        "selectedColumns": columns,
        "columnOrder": [CHECKBOXES, *widths],
        "columnWidths": widths,
        "runsHiddenMode": "SHOW_ALL",
        # Any order but by date lists the runs flat.
        "orderByKey": f"metrics.`{metrics[0]}`",
        "orderByAsc": False,
        "compareRunSections": [
            {"uuid": one, "name": one, "display": True, "isReordered": True} for one in sections
        ],
        "compareRunCharts": [_card(chart) for chart in charts],
        # The UI adds a chart for every other metric. This keeps those below ours.
        "isAccordionReordered": True,
    }


def _card(chart: Chart) -> dict[str, Any]:
    axes = {"xAxisKey": "step", "yAxisKey": "metric", "scaleType": "linear", "xAxisScaleType": "linear"}
    return {
        "uuid": f"vsx-{chart.metric}",
        "type": chart.kind,
        "metricKey": chart.metric,
        "metricSectionId": chart.section,
        "runsCountToCompare": 100,
        "isGenerated": False,
        "deleted": False,
        **(axes | {"lineSmoothness": 0, "useGlobalLineSmoothing": True} if chart.kind == "LINE" else {}),
    }
