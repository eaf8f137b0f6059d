"""Asking a base and its adapters about one image."""

import tempfile
from collections.abc import Sequence

from vsx_ray.config.model import ModelSettings
from vsx_ray.config.sensors import Display, Sensor
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.record import Picture
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError, did_you_mean, some
from vsx_ray.models.interface import Prompt
from vsx_ray.models.provenance import Provenance
from vsx_ray.report.manifest import Manifest
from vsx_ray.storage import Location


def adapters_of(sweep: Location, cells: Sequence[str]) -> dict[str, Location]:
    trained = {cell.cell: Location.of(cell.adapter) for cell in Manifest.read(sweep).cells if cell.adapter}
    if not trained:
        raise VsxError(f"{sweep} has no trained cell yet.")
    for name in set(cells) - trained.keys():
        advice = did_you_mean(name, list(trained), quote=True) or f" It has {some(list(trained))}."
        raise VsxError(f"{sweep} has no trained cell {name!r}.{advice}")
    return {name: trained[name] for name in cells or trained}


def ask(
    image: Location,
    question: str,
    sensor: str,
    adapters: dict[str, Location],
    model: str | None,
    sensors_file: str | None,
    max_new_tokens: int,
) -> dict[str, str]:
    """Each base's reply, then its adapters', with the weights and picture rule that they were trained with."""
    if bool(model) == bool(adapters):
        raise VsxError("Give a sweep or adapters, whose base is asked too, or else a model by itself.")
    sensors = Sensors.from_file(sensors_file)
    sensor = sensors.canonical(sensor)
    bases: dict[str, tuple[ModelSettings, Display, dict[str, Location]]] = {}
    if model:
        bases[model] = (
            _for_asking(ModelSettings(name=model, quantization="none")),
            sensors[sensor].display,
            {},
        )
    for name, folder in adapters.items():
        made = Provenance.read(folder)
        made.require_family(folder)
        display = (
            sensors[sensor].display if sensors_file else made.displays.get(sensor, sensors[sensor].display)
        )
        settings = _for_asking(made.model)
        key = settings.model_dump_json() + display.model_dump_json()
        bases.setdefault(key, (settings, display, {}))[2][name] = folder
    pictures = [_picture(image, display) for _, display, _ in bases.values()]

    from transformers.utils.logging import disable_progress_bar

    from vsx_ray.models.local import load_model
    from vsx_ray.models.memory import release_memory

    disable_progress_bar()
    replies = {}
    for (settings, _, own), picture in zip(bases.values(), pictures, strict=True):
        loaded = load_model(settings)
        base = "base" if len(bases) == 1 else f"base of {next(iter(own))}"
        for name, adapter in {base: None, **own}.items():
            loaded.use_adapter(adapter)
            replies[name] = loaded.generate([Prompt("The question", (picture, question))], max_new_tokens)[
                0
            ].text.strip()
        del loaded  # or two bases would be in memory while the next one loads
        release_memory()
    return replies


def _for_asking(settings: ModelSettings) -> ModelSettings:
    # An adapter names the weights that it needs; how to compute with them is for this machine to say.
    dtype = "auto" if settings.weight_dtype == "bfloat16" else settings.dtype
    # One question cannot repay the probe that the fast path starts with.
    return settings.model_copy(update={"dtype": dtype, "fast_path": False})


def _picture(image: Location, display: Display) -> Picture:
    with tempfile.TemporaryDirectory() as cache:
        return ImageStore(Location.of(cache), Sensors({"asked": Sensor(display=display)})).picture(
            image, "asked"
        )
