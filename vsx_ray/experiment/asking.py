"""Asking a base and its adapters about one image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vsx_ray.config.model import ModelSettings
from vsx_ray.errors import VsxError, did_you_mean, some
from vsx_ray.prediction.answering import Answer
from vsx_ray.prediction.predictor import Predictor
from vsx_ray.prediction.scorings import Asking, scorings_of
from vsx_ray.prediction.setup import Setup
from vsx_ray.report.manifest import Manifest
from vsx_ray.storage import Location


def setups_of(
    sweep: Location | None,
    cells: Sequence[str],
    adapters: Sequence[str],
    model: str | None,
    asking: Asking,
    sensors_file: str | None,
    base: str | None,
) -> dict[str, Setup]:
    """By name. A sweep's cell is asked as that cell was scored."""
    if cells and not sweep:
        raise VsxError("Name the sweep that the cells belong to.")
    if bool(model) == bool(sweep or adapters):
        raise VsxError("Give a sweep or adapters, whose base is asked too, or else a model by itself.")
    if model:
        asking = replace(asking, protocol=asking.protocol or "generate")
        return {
            model: Setup(None, ModelSettings(name=model, quantization="none"), {}, [], asking, sensors_file)
        }
    setups = {}
    if sweep:
        manifest = Manifest.read(sweep)
        trained = {cell.cell: cell for cell in manifest.cells if cell.adapter}
        if not trained:
            raise VsxError(f"{sweep} has no trained cell yet.")
        for name in set(cells) - trained.keys():
            advice = did_you_mean(name, list(trained), quote=True) or f" It has {some(list(trained))}."
            raise VsxError(f"{sweep} has no trained cell {name!r}.{advice}")
        for name in cells or trained:
            folder, scorings = Location.of(str(trained[name].adapter)), scorings_of(manifest, trained[name])
            setups[name] = Setup.of(folder, asking, sensors_file, base, scorings)
    return setups | {name: Setup.of(Location.of(name), asking, sensors_file, base) for name in adapters}


def ask(
    setups: dict[str, Setup], image: Any, question: str, options: Sequence[str | float], sensor: str
) -> dict[str, Answer]:
    """Each base's answer, then its adapters'. A base is asked once for each way in which its adapters are."""
    images = len(image) if isinstance(image, list | tuple) else 1
    groups: dict[str, dict[Any, dict[str, Setup]]] = defaultdict(lambda: defaultdict(dict))
    for name, setup in setups.items():
        # One reply cannot repay the probe that the fast path starts with.
        model = setup.model if options else setup.model.model_copy(update={"fast_path": False})
        setup = replace(setup, model=model, takes_any_sensor=True)
        way = setup.displays([sensor], images), setup.for_choices().model_dump_json() if options else None
        groups[model.model_dump_json()][way][name] = setup

    answers: dict[str, Answer] = {}
    several = sum(map(len, groups.values())) > 1
    for ways in groups.values():
        loaded = None
        for own in ways.values():
            first, setup = next(iter(own.items()))
            asked = {f"base of {first}" if several else "base": replace(setup, adapter=None)}
            for name, one in (asked | (own if setup.adapter else {})).items():
                predictor = Predictor(one, loaded)
                answers[name] = predictor.ask(image, question, options, sensor=sensor)
                loaded = predictor.model()
        del loaded, predictor  # or two bases would be in memory while the next one loads
        from vsx_ray.models.memory import release_memory

        release_memory()
    return answers
