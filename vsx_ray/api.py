"""The Python API. Heavy libraries load when a function needs them."""

import shlex
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vsx_ray.arguments import checked
from vsx_ray.config.evaluation import Order, ProtocolName, Reading
from vsx_ray.config.load import adapter_overrides, load_sweep
from vsx_ray.config.objectives import Objective
from vsx_ray.config.section import Section
from vsx_ray.storage import Location
from vsx_ray.training import objectives
from vsx_ray.training.objectives.scores import Scores, margins, neg_log_sigmoid

if TYPE_CHECKING:
    from vsx_ray.prediction.predictor import Predictor
    from vsx_ray.prediction.run import Summary
    from vsx_ray.prediction.scorings import Asking
    from vsx_ray.report.manifest import Manifest
    from vsx_ray.report.report import Report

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
    "compare",
    "evaluate",
    "export",
    "load",
    "margins",
    "neg_log_sigmoid",
    "predict",
    "register_objective",
    "sweep",
]

register_objective = checked(objectives.register_objective)


def __getattr__(name: str) -> Any:
    if name not in _DEFERRED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(import_module(_DEFERRED[name]), name)
    return checked(found) if name == "score" or name.startswith("register_") else found


@checked
def sweep(file: str | Path, overrides: Sequence[str] = ()) -> "Manifest":
    """Runs a sweep file. Each of the result's `cells` has a `status`; a failed cell raises nothing."""
    return _run("sweep", file, overrides)


@checked
def evaluate(
    file: str | Path,
    overrides: Sequence[str] = (),
    *,
    adapters: Sequence[str | Path] | Mapping[str, str | Path] = (),
) -> "Manifest":
    """Evaluates a sweep file's models without training, and `adapters`: PEFT LoRA folders, in a list or by name."""
    return _run("eval", file, [*overrides, *adapter_overrides(adapters)])


@checked
def compare(folders: Sequence[str | Path], output: str | Path) -> "Report":
    """Writes one report over several sweeps' folders. The result's `summary` and `comparisons` are its tables."""
    from vsx_ray.report.compare import compare

    return compare([Location.of(folder) for folder in folders], Location.of(output))


@checked
def ask(
    image: Any,
    question: str,
    *,
    sensor: str,
    options: Sequence[str | float] = (),
    sweep: str | Path | None = None,
    cells: Sequence[str] = (),
    adapters: Sequence[str | Path] = (),
    model: str | Path | None = None,
    protocol: ProtocolName | None = None,
    sensors: str | Path | None = None,
    max_new_tokens: int | None = None,
    base: str | Path | None = None,
) -> dict[str, str]:
    """The replies of a base and its adapters, by name. `sweep` is a sweep's folder, `<output>/<name>`.

    With `options`, each is the chosen option, or empty where the model chose none.
    """
    from vsx_ray.experiment import asking
    from vsx_ray.prediction.scorings import Asking

    way, folder = Asking(protocol, max_new_tokens=max_new_tokens), Location.of(sweep) if sweep else None
    setups = asking.setups_of(
        folder, cells, list(map(str, adapters)), _text(model), way, _text(sensors), _text(base)
    )
    answers = asking.ask(setups, image, question, options, sensor)
    return {name: ((one.answer if options else one.reply) or "").strip() for name, one in answers.items()}


@checked
def load(
    adapter: str | Path,
    *,
    sweep: str | Path | None = None,
    protocol: ProtocolName | None = None,
    order: Order | None = None,
    max_new_tokens: int | None = None,
    reading: Reading | None = None,
    sensors: str | Path | None = None,
    base: str | Path | None = None,
) -> "Predictor":
    """The adapter on its base, ready to `ask` or `predict`. What is not given is as the adapter was scored."""
    from vsx_ray.prediction.scorings import Asking

    predictor = _predictor(adapter, sweep, Asking(protocol, order, max_new_tokens, reading), sensors, base)
    predictor.model()
    return predictor


@checked
def predict(
    adapter: str | Path,
    images: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    question: str | Sequence[str] = (),
    options: Sequence[str | float] = (),
    questions: str | Path | None = None,
    sensor: str | Sequence[str] = (),
    paired_with: str | Path | Sequence[str | Path] = (),
    overwrite: bool = False,
    sweep: str | Path | None = None,
    protocol: ProtocolName | None = None,
    order: Order | None = None,
    max_new_tokens: int | None = None,
    reading: Reading | None = None,
    seed: int | None = None,
    sensors: str | Path | None = None,
    base: str | Path | None = None,
) -> "Summary":
    """`vsx predict`. An image that cannot be read raises nothing: the result counts it under `failed`."""
    from vsx_ray import progress
    from vsx_ray.prediction import run
    from vsx_ray.prediction.output import Output
    from vsx_ray.prediction.scorings import Asking

    inputs = run.Inputs(
        _texts(images), _texts(paired_with), _texts(sensor), _texts(question), options, _text(questions)
    )
    asking = Asking(protocol, order, max_new_tokens, reading, seed)
    with progress.showing_unless_shown():
        file = Output(Location.of(output), overwrite)
        return run.predict(_predictor(adapter, sweep, asking, sensors, base), inputs, file)


@checked
def export(
    adapter: str | Path, folder: str | Path, dtype: str = "float32", base: str | Path | None = None
) -> None:
    """Writes the adapter merged into its base. bfloat16 halves the size, but rounds small updates away."""
    from vsx_ray.models.export import export

    export(Location.of(adapter), Path(folder).expanduser().absolute(), dtype, _text(base))


def _run(command: str, file: str | Path, overrides: Sequence[str]) -> "Manifest":
    loaded = load_sweep(file, overrides, train=command == "sweep")
    from vsx_ray.experiment.run import apart_from_trained_sweep, run

    with loaded.plugins.active():
        loaded = apart_from_trained_sweep(loaded) if command == "eval" else loaded
        return run(loaded, shlex.join(["vsx", command, str(file), *overrides]))


def _predictor(
    adapter: str | Path,
    sweep: str | Path | None,
    asking: "Asking",
    sensors: str | Path | None,
    base: str | Path | None,
) -> "Predictor":
    from vsx_ray.prediction.predictor import Predictor
    from vsx_ray.prediction.scorings import scorings_by
    from vsx_ray.prediction.setup import Setup

    folder = Location.of(adapter)
    scorings = scorings_by(Location.of(sweep), folder) if sweep else None
    return Predictor(Setup.of(folder, asking, _text(sensors), _text(base), scorings))


def _text(value: str | Path | None) -> str | None:
    return None if value is None else str(value)


def _texts(values: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(values)] if isinstance(values, str | Path) else list(map(str, values))
