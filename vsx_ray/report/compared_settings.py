"""The settings in which cells of several sweeps differ. A comparison treats them as swept."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from vsx_ray.config.train import TrainSettings
from vsx_ray.report.manifest import CellInfo

# Settings of the model that cannot change its replies. Its revision, not its name, says which weights it has.
_NOT_OF_THE_MODEL = ("model.max_tokens", "model.trust_remote_code", "model.same_as")
_CONNECTION = tuple(f"model.endpoint.{key}" for key in ("concurrency", "retries", "timeout", "key_env"))
# A row shows these by itself, or they cannot change a result.
_NOT_A_DIFFERENCE = (
    *_NOT_OF_THE_MODEL,
    *_CONNECTION,
    "model.name",
    "train.objective",
    "train.k",
    "train.n",
    "train.seed",
    "train.deepspeed",
    "train.adapter",
)
# With equal files, these decide which examples a cell trains on.
_OF_THE_SAMPLE = ("train.data", "train.validation", "train.n", "train.k", "train.seed", "train.format")
# A record lacks the settings that were added after it was written. Each one's default is what was done then.
_DEFAULTS = {
    f"train.{name}": field.default
    for name, field in TrainSettings.model_fields.items()
    if not field.is_required()
} | {"train.keep": "last"}


def model_settings(cell: CellInfo) -> dict[str, Any]:
    """What decides a base's answers, besides the questions."""
    is_served = bool(cell.params.get("model.endpoint.url"))
    left_out = (*_NOT_OF_THE_MODEL, *_CONNECTION, *(() if is_served else ("model.name",)))
    return {
        key: value
        for key, value in cell.params.items()
        if key.startswith(("model.", "eval.reading")) and key not in left_out and value is not None
    }


def differing_settings(cells: Sequence[tuple[str, CellInfo]]) -> list[dict[str, Any]]:
    """For each cell, which comes with its sweep's label, its values of the settings that are not all equal."""
    versions = _data_versions(cells)
    settings = [_settings(cell, versions.get(sweep)) for sweep, cell in cells]
    # A block such as `model.processor` has keys only for what was set in it.
    unset = dict.fromkeys(key for one in settings for key in one if key.startswith("model."))
    settings = [_filled(one, unset) for one in settings]
    values = defaultdict(set)
    for one in settings:
        for key, value in one.items():
            values[key].add(json.dumps(value, sort_keys=True))
    return [{key: value for key, value in one.items() if len(values[key]) > 1} for one in settings]


def _settings(cell: CellInfo, data_version: str | None) -> dict[str, Any]:
    """Those of its model and training. What a search chose is an outcome."""
    return {
        key: f"{value} (as in {data_version})" if key == "train.data" and data_version else value
        for key, value in _params(cell).items()
        if key.startswith(("model.", "train."))
        and key not in cell.chosen
        and not any(key == other or key.startswith(f"{other}.") for other in _NOT_A_DIFFERENCE)
    }


def _params(cell: CellInfo) -> dict[str, Any]:
    is_trained = cell.status == "done" and "training_id" in cell.params
    return _filled(cell.params, _DEFAULTS) if is_trained else cell.params


def _filled(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return settings | {key: value for key, value in defaults.items() if key not in settings}


def _data_versions(cells: Sequence[tuple[str, CellInfo]]) -> dict[str, str]:
    """Empty, unless training files changed between sweeps. Then, for each, the first that had the same ones."""
    hashes: dict[str, dict[str, str]] = defaultdict(dict)
    for sweep, cell in cells:
        params = _params(cell)
        if data_hash := params.get("data_hash.train"):
            hashes[sweep][json.dumps([params.get(key) for key in _OF_THE_SAMPLE])] = data_hash
    versions = {
        sweep: next(
            other
            for other, theirs in hashes.items()
            if all(theirs[sample] == ours[sample] for sample in ours.keys() & theirs.keys())
        )
        for sweep, ours in hashes.items()
    }
    return versions if len(set(versions.values())) > 1 else {}
