"""The Python API. Heavy libraries load when a function needs them."""

import shlex
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vsx_ray.config.load import load_sweep
from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives import register_objective
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from vsx_ray.report.manifest import Manifest

# Where the rest of the API lives. It is imported on first use, so that a wrong sweep file is refused at once.
_DEFERRED = {
    "score": "vsx_ray.evaluation.scoring",
    "register_benchmark": "vsx_ray.evaluation.layouts",
    "register_metric": "vsx_ray.evaluation.metrics",
    "register_family": "vsx_ray.models.families",
    "Family": "vsx_ray.models.families.base",
    "Layout": "vsx_ray.evaluation.layout",
    "Cells": "vsx_ray.evaluation.layout",
    "Item": "vsx_ray.evaluation.item",
    "lettered": "vsx_ray.evaluation.item",
}
__all__ = [
    "Objective",
    "Scores",
    "Section",
    "ask",
    "evaluate",
    "export",
    "margins",
    "neg_log_sigmoid",
    "register_objective",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _DEFERRED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_DEFERRED[name]), name)


def sweep(file: str | Path, overrides: Sequence[str] = ()) -> "Manifest":
    """Runs a sweep file. Each of the result's `cells` has a `status`; a failed cell raises nothing."""
    return _run("sweep", file, overrides)


def evaluate(file: str | Path, overrides: Sequence[str] = ()) -> "Manifest":
    """Evaluates a sweep file's models without training."""
    return _run("eval", file, overrides)


def ask(
    image: str | Path,
    question: str,
    *,
    sensor: str,
    sweep: str | Path | None = None,
    cells: Sequence[str] = (),
    adapters: Sequence[str | Path] = (),
    model: str | None = None,
    sensors: str | None = None,
    max_new_tokens: int = 128,
) -> dict[str, str]:
    """The replies of a base and its adapters, by name. `sweep` is a sweep's folder, `<output>/<name>`."""
    from vsx_ray.experiment import asking
    from vsx_ray.storage import Location

    chosen = asking.adapters_of(Location.of(sweep), cells) if sweep else {}
    chosen |= {str(folder): Location.of(folder) for folder in adapters}
    return asking.ask(Location.of(image), question, sensor, chosen, model, sensors, max_new_tokens)


def export(adapter: str | Path, folder: str | Path, dtype: str = "float32") -> None:
    """Writes the adapter merged into its base. bfloat16 halves the size, but rounds small updates away."""
    from vsx_ray.models.export import export
    from vsx_ray.storage import Location

    export(Location.of(adapter), Path(folder).expanduser().absolute(), dtype)


def _run(command: str, file: str | Path, overrides: Sequence[str]) -> "Manifest":
    loaded = load_sweep(file, overrides, train=command == "sweep")
    from vsx_ray.experiment.run import apart_from_trained_sweep, run

    with loaded.plugins.active():
        loaded = apart_from_trained_sweep(loaded) if command == "eval" else loaded
        return run(loaded, shlex.join(["vsx", command, str(file), *overrides]))
