"""The model that writes: one on this machine, or one behind an API."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from vsx_ray.config.keys import assigned
from vsx_ray.config.model import ModelSettings
from vsx_ray.errors import VsxError
from vsx_ray.models.interface import Model
from vsx_ray.storage import Location


def model_settings(name: str, options: Mapping[str, str]) -> ModelSettings:
    """`options` are dotted keys of a sweep file's `model` block, with values in YAML."""
    block: dict[str, Any] = {"name": name}
    if any(key.startswith("endpoint.") for key in options):
        # An empty reply is refused and asked again like any other malformed one.
        block["endpoint"] = {"accept_empty": True}
    try:
        for key, value in options.items():
            block = assigned(block, key, YAML(typ="safe", pure=True).load(value))
        return ModelSettings.model_validate(block)
    except YAMLError as error:
        raise VsxError(f"--writer-option {key}: {error}") from None
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]
        raise VsxError("\n  ".join(["The writer's settings are wrong:", *problems])) from None


def reply_identity(settings: ModelSettings) -> dict[str, Any]:
    if settings.endpoint:
        return settings.endpoint.identity()
    chosen = settings.model_dump(mode="json", include={"revision", "quantization", "processor"})
    return chosen | {"dtype": settings.weight_dtype}


def loader(settings: ModelSettings, cache: Path) -> Callable[[], Model]:
    def load() -> Model:
        # Imported here, so that a served writer loads no torch and a build from labels loads neither.
        if settings.endpoint:
            from vsx_ray.models.served import ServedModel

            return ServedModel(settings.name, settings.endpoint, Location.of(cache))
        from vsx_ray.models.local import load_model

        return load_model(settings, Location.of(cache))

    return load
