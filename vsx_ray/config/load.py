"""Reading a sweep file and its overrides."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError, create_model

from vsx_ray.config import search_space
from vsx_ray.config.cells import Cell, expand
from vsx_ray.config.grid import BLOCKS, SWEEPABLE, Grid, Position
from vsx_ray.config.idle import distinct
from vsx_ray.config.keys import assigned, value_at
from vsx_ray.config.objectives import BASE, OBJECTIVES
from vsx_ray.config.plugins import Plugins
from vsx_ray.config.recorded import is_record, recorded_document, refuse_dropped_secrets
from vsx_ray.config.schema import SweepFile
from vsx_ray.config.train import TrainSettings
from vsx_ray.config.yaml_input import parse_yaml, read_yaml
from vsx_ray.errors import VsxError, explain, shown
from vsx_ray.storage import Location

# What other trainers call our keys. These are suggested, not accepted.
_OTHER_NAMES = {
    "train.validation": ("val", "val_data", "valid_data", "validation_data", "val_split", "validation_split"),
    "train.validate_every": ("eval_steps", "eval_every", "val_every"),
    "train.patience": ("early_stopping", "early_stopping_patience"),
    "train.lr": ("learning_rate",),
    "train.epochs": ("num_epochs", "num_train_epochs"),
    "train.schedule": ("lr_scheduler", "lr_scheduler_type"),
    "train.lora_rank": ("rank",),
    "train.lora_dropout": ("dropout",),
    "search.trials": ("num_samples", "num_trials"),
}
_SPELLINGS = {block: block for block in BLOCKS} | {
    f"{key.partition('.')[0]}.{name}": key for key, names in _OTHER_NAMES.items() for name in names
}
# What an output folder holds besides its sweeps. SQLite puts further files beside the database.
_OWN_FOLDERS = ("cache", "cells", "evaluations", "mlflow-artifacts")
_OWN_FILES = re.compile(r"mlflow\.db(-wal|-shm|-journal)?")


@dataclass(frozen=True)
class Sweep:
    # The settings that no grid can vary, such as name and output, are read from here.
    file: SweepFile
    cells: list[Cell]
    document: dict[str, Any]
    # Whatever looks up a layout by name has to run inside `with sweep.plugins.active()`.
    plugins: Plugins = field(default_factory=Plugins, compare=False)


def load_sweep(path: str | Path, overrides: Sequence[str] = (), train: bool = True) -> Sweep:
    """Check the file and expand its grid. With `train=False`, only the untrained bases remain."""
    if not Path(path).expanduser().exists():
        raise VsxError(f"Cannot read {path}: there is no such file. `vsx init` writes example sweeps.")
    changes = dict(map(_override, overrides))
    is_rerun = is_record(Location.of(path))
    document = recorded_document(Location.of(path), changes) if is_rerun else read_yaml(path)
    if not isinstance(document, dict):
        raise VsxError(f"{path} is not a sweep file: it needs the blocks model, train and eval.")
    grid = Grid.of({"name": Path(path).stem} | document, changes)
    if is_rerun:
        with _naming(path):
            refuse_dropped_secrets(grid.document())
    files = grid.document().get("plugins")
    plugins = Plugins.run(map(str, files if isinstance(files, list) else []))

    with plugins.active(), _naming(path):
        points = _points(grid)
        if train:
            points = _searching(points, grid)
        else:
            untrained = {"train": None, "search": None}
            points = {position: point.model_copy(update=untrained) for position, point in points.items()}
        kept, grid = distinct(points, grid, changes)
        cells = expand(kept)
        _refuse_an_unused_search(kept[0], cells, changes)
        _refuse_a_taken_name(kept[0])
    return Sweep(kept[0], cells, grid.document(), plugins)


def adapter_overrides(adapters: Sequence[str | Path] | Mapping[str, str | Path]) -> list[str]:
    """The overrides that add these to `eval.adapters`. In a list, each is `NAME=PATH` or a path."""
    pairs = adapters.items() if isinstance(adapters, Mapping) else map(_name_and_path, map(str, adapters))
    # A dot would start a further part of the key, and an equals sign the value.
    named = [(re.sub(r"[.=]", "_", name), str(path)) for name, path in pairs]
    if twice := [name for name, count in Counter(name for name, _ in named).items() if count > 1]:
        raise VsxError(f"Two adapters would be named {twice[0]}. Name each, as in --adapter first=PATH.")
    return [f"eval.adapters.{name}={json.dumps(path, ensure_ascii=False)}" for name, path in named]


def _name_and_path(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    if equals and "/" not in name and not Path(text).exists():
        return name, path
    folder = Location.of(text)
    is_generic = re.fullmatch(r"adapter|checkpoint-\d+", folder.name)  # which says nothing of the training
    return f"{folder.parent.name}/{folder.name}" if is_generic else folder.name, text


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except VsxError as error:
        raise VsxError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals or "://" in key:
        raise VsxError(f"{shown(text)} is not an override. Write key=value, such as train.n=50.")
    return key, value if key in ("name", "output") else parse_yaml(value, f"The value of {key}")


def _points(grid: Grid) -> dict[Position, SweepFile]:
    """The grid's points, checked, without those that `exclude` matches."""
    schema, written = _schema(), grid.points()
    points = {position: _validated(point, schema) for position, point in written.items()}
    rules = [_rule(rule, next(iter(written.values())), schema) for rule in grid.exclude]
    if left := {position: point for position, point in points.items() if not _excluded(point, rules)}:
        return left
    raise VsxError("exclude removes every cell.")


def _searching(points: dict[Position, SweepFile], grid: Grid) -> dict[Position, SweepFile]:
    """The points, with their search checked against each one's `train` block."""
    search = next(iter(points.values())).search
    if not search:
        return points
    grid.refuse_searched(search.space)
    trains = [point.train for point in points.values() if point.train and point.train.objective != BASE]
    for train in {train.model_dump_json(exclude={"seed"}): train for train in trains}.values():
        search_space.check_train(search, train)
        search = search_space.checked(search, train, _SPELLINGS)
    return {position: point.model_copy(update={"search": search}) for position, point in points.items()}


def _refuse_an_unused_search(file: SweepFile, cells: list[Cell], overridden: Collection[str]) -> None:
    """Unless an override narrowed the sweep to cells that have nothing to search."""
    narrowed = any(key.partition(".")[0] in ("train", *BLOCKS) for key in overridden)
    if file.search and not narrowed and not any(cell.search for cell in cells):
        raise VsxError(
            f"The search cannot change a result: no objective that is trained has {', '.join(file.search.space)}."
        )


def _refuse_a_taken_name(file: SweepFile) -> None:
    name = file.name.casefold()  # as the disks of macOS and Windows do
    # A sweep that is already stored in one of the folders lies beside their content and does no harm.
    if _OWN_FILES.fullmatch(name) or (
        name in _OWN_FOLDERS and not (Location.of(file.output) / file.name / "sweep.json").exists()
    ):
        raise VsxError(
            f"name cannot be {file.name}: the output folder keeps its own files under that name. "
            "Choose another, such as name=first."
        )


def _schema() -> type[SweepFile]:
    """The sweep file with one block for each registered objective."""
    fields: dict[str, Any] = {name: (item.settings, item.settings()) for name, item in OBJECTIVES.items()}
    fields["objective"] = (Literal[(*OBJECTIVES, BASE)], TrainSettings.model_fields["objective"].default)
    train: Any = create_model("Train", __base__=TrainSettings, **fields)
    return create_model("File", __base__=SweepFile, train=(train | None, None))


def _validated(point: dict[str, Any], schema: type[SweepFile]) -> SweepFile:
    try:
        return schema.model_validate(point)
    except ValidationError as error:
        lines = explain(error, schema, spellings=_SPELLINGS)
        swept = [
            one for one in error.errors() if one["loc"][0] in SWEEPABLE and one["type"] != "extra_forbidden"
        ]
        if any(isinstance(one["input"], list) and len(one["input"]) > 1 for one in swept):
            lines.append("To sweep several values, list them under grid.")
        raise VsxError("\n".join(lines)) from None


def _rule(rule: dict[str, Any], example: dict[str, Any], schema: type[SweepFile]) -> dict[str, list[Any]]:
    """The values that a row of `exclude` matches, checked like any others so that a typo is an error."""

    def checked(key: str, value: Any) -> Any:
        return value_at(_validated(assigned(example, key, value), schema).model_dump(), key)

    def alternatives(key: str, value: Any) -> list[Any]:
        holds_list = isinstance(value_at(_validated(example, schema).model_dump(), key), list)
        return value if isinstance(value, list) and not holds_list else [value]

    return {key: [checked(key, one) for one in alternatives(key, value)] for key, value in rule.items()}


def _excluded(point: SweepFile, rules: list[dict[str, list[Any]]]) -> bool:
    settings = point.model_dump() if rules else {}
    return any(all(value_at(settings, key) in values for key, values in rule.items()) for rule in rules)
