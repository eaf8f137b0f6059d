"""What each MLflow run holds: names, params, tags and metrics."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from vsx_ray.report.analysis import RATES
from vsx_ray.report.manifest import CellInfo, Manifest, TrialInfo
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import WITHOUT
from vsx_ray.storage import identity

NAME_LENGTH = 75
VALUE_LENGTH = 6000
LOSS = "train/loss"
# These columns of results.csv arrive when the sweep ends.
OF_THE_WHOLE_REPORT = ("ci_low", "ci_high", f"accuracy{WITHOUT}")


def name(*parts: str) -> str:
    """A key that MLflow accepts. A part that had to change gets a hash, so that no two become one."""
    cleaned = [re.sub(r"[^\w.\- ]|^\.+$|^$", "_", part)[:NAME_LENGTH] for part in parts]
    return "/".join(
        new if new == old else f"{new}-{identity(old)[:4]}" for new, old in zip(cleaned, parts, strict=True)
    )


def text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:VALUE_LENGTH]


def params(cell: CellInfo) -> dict[str, str]:
    short = {key: getattr(cell, key) for key in ("objective", "k", "n", "seed", "model", "protocol")}
    known = {key: value for key, value in short.items() if value is not None}
    return _params(cell.params | cell.swept | cell.chosen | known)


def trial_params(trial: TrialInfo) -> dict[str, str]:
    return _params(trial.settings | {"objective": trial.objective, "point": trial.point})


def _params(values: Mapping[str, Any]) -> dict[str, str]:
    return {name(*key.split("/")): text(value) for key, value in values.items()}


def version_tags(versions: Mapping[str, str]) -> dict[str, str]:
    return {name(f"version.{package}"): version for package, version in versions.items()}


def shared_tags(manifest: Manifest) -> dict[str, str]:
    return {"data": "synthetic"} if manifest.synthetic else {}


def run_name(manifest: Manifest, title: str) -> str:
    return f"{title} (synthetic)" if manifest.synthetic else title


def step_metrics(step: Mapping[str, Any]) -> dict[str, float]:
    """A term that the objective or the step lacks is NaN and left out. A loss of NaN is news, and is kept."""
    values = {
        name(*(key.split("_", 1) if key.startswith("validation_") else ("train", key))): float(one)
        for key, one in step.items()
        if key not in ("cell", "step") and one is not None
    }
    return {key: value for key, value in values.items() if key == LOSS or not math.isnan(value)}


def result_metrics(cell: CellInfo, results: pd.DataFrame, scores: pd.DataFrame) -> dict[str, float]:
    # k and n are params too, but params sort as text: 200 before 50.
    metrics = cell.model_dump(include={"k", "n", "train_seconds", "eval_seconds"})
    for line in results[results["cell"] == cell.cell].to_dict("records"):
        benchmark, sensor, task = line["benchmark"], line["sensor"], line["task"]
        metrics[name(benchmark, sensor, task)] = line["accuracy"]
        if task == ALL:
            metrics[name(benchmark, sensor, task, "change_from_base")] = line["change_from_base"]
        if task == ALL == sensor:
            metrics |= {name(benchmark, sensor, task, key): line.get(key) for key in OF_THE_WHOLE_REPORT}
            metrics |= {name(benchmark, key): line[key] for key in RATES}
    for line in scores[scores["cell"] == cell.cell].to_dict("records"):
        figure = line["figure"] if line["figure"] == "score" else f"score.{line['figure']}"
        metrics[name(line["benchmark"], figure)] = line["score"]
        metrics[name(line["benchmark"], f"{figure}_change")] = line["score_change"]
    return _numbers(metrics)


def trial_metrics(trial: TrialInfo) -> dict[str, float]:
    """Searched numbers are metrics too, so that MLflow can plot validation against them."""
    searched = {name("search", key): one for key, one in trial.settings.items() if type(one) in (int, float)}
    return _numbers(searched | {"steps": trial.steps, "validation/best": trial.validation})


def trial_tags(trial: TrialInfo) -> dict[str, str]:
    tags = {"stopped_early": text(trial.stopped_early), "chosen": text(trial.chosen)}
    return tags | ({"error": text(trial.error)} if trial.error else {})


def _numbers(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {
        key: float(f"{value:.9g}")
        for key, value in metrics.items()
        if value is not None and not math.isnan(value)
    }


def result_tags(cell: CellInfo, results: pd.DataFrame, rgb_verdict: str | None) -> dict[str, str]:
    partial = results[(results["cell"] == cell.cell) & (results["missing_tasks"] != "")]
    tags = {
        "rgb_verdict": rgb_verdict,
        "partial_averages": ", ".join(
            map(name, partial["benchmark"], partial["sensor"], partial["task"], strict=True)
        ),
        "adapter": cell.adapter,
        "error": cell.error,
        "devices": "; ".join(cell.devices),
    }
    return version_tags(cell.versions) | {key: text(value) for key, value in tags.items() if value}
