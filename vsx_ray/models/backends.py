"""The one place that decides whether a model is loaded on this machine or asked over an API."""

from vsx_ray.config.model import ModelSettings
from vsx_ray.models.interface import Model
from vsx_ray.storage import Location


def open_model(settings: ModelSettings, cache: Location | None = None) -> Model:
    # Imported here, so that a served model loads no torch and a local one no API client.
    if settings.endpoint:
        from vsx_ray.models.served import ServedModel

        return ServedModel(settings.name, settings.endpoint, cache, settings.revision, settings.system_prompt)
    from vsx_ray.models.local import load_model

    return load_model(settings, cache)
