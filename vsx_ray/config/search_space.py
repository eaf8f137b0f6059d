"""Checking a search's space against the `train` block that it fills in."""

import json
from typing import Any

from pydantic import ValidationError

from vsx_ray.config.keys import assigned, flattened, value_at, within
from vsx_ray.config.search import FORMS, Range, SearchSettings
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError, did_you_mean, explain

_FAIRNESS = "Every trial has to be judged in the same way. Set it under train."
_NOT_SEARCHED = {
    "train.seed": "The best seed is only the luckiest. List seeds under grid, and the winner runs with each.",
    "train.objective": "List objectives under grid, and each gets a search of its own.",
    "train.data": "List data sets under grid, and each gets a search of its own.",
    "train.validation": _FAIRNESS,
    "train.validate_every": _FAIRNESS,
    "train.validation_metric": "Set search.metric.",
    "train.keep": "A search keeps each run's best adapter.",
    "train.deepspeed": "It spreads the work, and does not change the adapter.",
}


def check_train(search: SearchSettings, train: TrainSettings) -> None:
    """Refuses a `train` block that a search cannot use, or would have to overrule."""
    if train.validation is None:
        raise VsxError(
            "A search needs train.validation, because it may not choose settings on the benchmarks. "
            "Add `validation: 0.15` to hold out that share of the training images, or name a question file."
        )
    if "validation_metric" in train.model_fields_set and train.validation_metric != search.metric:
        raise VsxError(
            f"train.validation_metric is {train.validation_metric}, but search.metric is {search.metric}. "
            "Set search.metric alone."
        )
    if train.keep == "last":
        raise VsxError("A search compares each run's best adapter, so it cannot have `train.keep: last`.")


def checked(search: SearchSettings, train: TrainSettings, spellings: dict[str, str]) -> SearchSettings:
    """The search with each value as `train` would hold it, and its ranges of whole numbers marked."""
    keys = list(flattened(train.model_dump(), "train."))
    space: dict[str, Range | list[Any]] = {}
    for key, domain in search.space.items():
        _check_key(key, keys, spellings)
        if isinstance(domain, Range):
            space[key] = _checked_range(train, key, domain)
        else:
            values = [_value(train, key, value) for value in domain]
            space[key] = list({json.dumps(value, sort_keys=True): value for value in values}.values())
    return search.model_copy(update={"space": space})


def _check_key(key: str, keys: list[str], spellings: dict[str, str]) -> None:
    for block, reason in _NOT_SEARCHED.items():
        if within(key, block):
            raise VsxError(f"{key} cannot be searched. {reason}")
    if key in keys:
        return
    if whole := next((one for one in keys if within(key, one)), None):
        raise VsxError(f"search.space.{whole} takes {FORMS}.")
    if below := [one for one in keys if within(one, key)]:
        raise VsxError(f"{key} is a block. Search its keys one by one, such as {below[0]}.")
    if key.partition(".")[0] in ("model", "eval", "resources"):
        raise VsxError(f"{key} cannot be searched: only keys under train can. List its values under grid.")
    meanings = {one: one for one in keys} | spellings
    searchable = {
        spelling.removeprefix("train."): meant
        for spelling, meant in meanings.items()
        if meant in keys and not any(within(meant, block) for block in _NOT_SEARCHED)
    }
    raise VsxError(f"search.space: unknown key {key}.{did_you_mean(key.removeprefix('train.'), searchable)}")


def _checked_range(train: TrainSettings, key: str, domain: Range) -> Range:
    try:
        _with(train, key, domain.bounds[0])
    except ValidationError as error:
        if error.errors()[0]["type"] == "int_type":
            if not all(bound.is_integer() for bound in domain.bounds):
                raise VsxError(f"search.space: {key} is a whole number, so its bounds must be too.") from None
            domain = domain.model_copy(update={"integer": True})
    for bound in (domain.low, domain.high):
        _value(train, key, bound)
    return domain


def _value(train: TrainSettings, key: str, value: Any) -> Any:
    try:
        return value_at({"train": _with(train, key, value).model_dump()}, key)
    except ValidationError as error:
        raise VsxError(f"search.space: {' '.join(explain(error, type(train), 'train'))}") from None


def _with(train: TrainSettings, key: str, value: Any) -> TrainSettings:
    return train.model_validate(assigned(train.model_dump(), key.removeprefix("train."), value))
