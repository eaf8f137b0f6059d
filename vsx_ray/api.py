"""The Python API. Heavy libraries load when a function needs them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vsx_ray.config.load import load_sweep
from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.training.objectives import register_objective
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from vsx_ray.report.manifest import Manifest

__all__ = ["Objective", "Scores", "Section", "evaluate", "margins", "neg_log_sigmoid", "register_objective", "sweep"]


def sweep(file: str | Path, overrides: Sequence[str] = ()) -> "Manifest":
    """Runs a sweep file. Each of the result's `cells` has a `status`; a failed cell raises nothing."""
    return _run("sweep", file, overrides)


def evaluate(file: str | Path, overrides: Sequence[str] = ()) -> "Manifest":
    """Evaluates a sweep file's models without training."""
    return _run("eval", file, overrides)


def _run(command: str, file: str | Path, overrides: Sequence[str]) -> "Manifest":
    import shlex

    loaded = load_sweep(file, overrides, train=command == "sweep")
    from vsx_ray.running.run import run

    return run(loaded, shlex.join(["vsx", command, str(file), *overrides]))
