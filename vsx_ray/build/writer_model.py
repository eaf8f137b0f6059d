"""The model that writes: one on this machine, or one behind an API."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vsx_ray.config.keys import assigned
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.yaml_input import parse_yaml
from vsx_ray.errors import VsxError, explain
from vsx_ray.models.backends import open_model
from vsx_ray.models.interface import Model
from vsx_ray.storage import Location


def model_settings(name: str, options: Mapping[str, str]) -> ModelSettings:
    """`options` are dotted keys of a sweep file's `model` block, with values in YAML."""
    block: dict[str, Any] = {"name": name}
    if any(key.startswith("endpoint.") for key in options):
        # An empty reply is refused and asked again like any other malformed one.
        block["endpoint"] = {"accept_empty": True}
    for key, value in options.items():
        block = assigned(block, key, parse_yaml(value, f"--writer-option {key}"))
    try:
        return ModelSettings.model_validate(block)
    except ValidationError as error:
        raise VsxError(
            "\n  ".join(["The writer's settings are wrong:", *explain(error, ModelSettings)])
        ) from None


def loader(settings: ModelSettings, cache: Path) -> Callable[[], Model]:
    return partial(open_model, settings, Location.of(cache))
