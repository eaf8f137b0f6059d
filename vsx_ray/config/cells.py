"""Cells: the distinct experiments among a grid's points, with readable names."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.keys import flattened
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.objectives import BASE, OBJECTIVES, Objective
from vsx_ray.config.schema import Resources, SweepFile
from vsx_ray.config.section import Section
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError

_IN_EVERY_NAME = ("train.objective", "train.k", "train.n", "train.seed")


@dataclass(frozen=True)
class Recipe:
    """How one adapter is trained, with defaults filled in and other objectives' settings dropped."""

    train: TrainSettings
    objective: Objective
    loss: Section

    @classmethod
    def of(cls, train: TrainSettings) -> "Recipe":
        objective = OBJECTIVES[train.objective]
        values: dict[str, Any] = {name: getattr(train, name) for name in TrainSettings.model_fields} | {
            "k": (train.k or objective.default_k) if objective.preference else None,
            "lora_alpha": train.lora_alpha or train.lora_rank,
            "lora_targets": sorted(set(train.lora_targets)),
        }
        return cls(TrainSettings(**values), objective, getattr(train, objective.name, objective.settings()))

    def settings(self) -> dict[str, Any]:
        return self.train.model_dump() | {self.objective.name: self.loss.model_dump()}


@dataclass(frozen=True)
class Cell:
    model: ModelSettings
    recipe: Recipe | None
    eval: EvalSettings
    resources: Resources
    name: str = BASE
    base: str = BASE
    # The settings that vary over the sweep, other than objective, k, n and seed.
    swept: dict[str, Any] = field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        train = self.recipe.settings() if self.recipe else {"objective": BASE}
        return flattened({"model": self.model.model_dump(), "train": train, "eval": self.eval.model_dump()})


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def expand(points: Iterable[SweepFile]) -> list[Cell]:
    """One cell for each distinct point, after its model's untrained base."""
    cells: dict[str, Cell] = {}
    for point in points:
        base = Cell(point.model, None, point.eval, point.resources)
        cells.setdefault(_canonical(base.settings()), base)
        if point.train and point.train.objective != BASE:
            trained = replace(base, recipe=Recipe.of(point.train))
            cells.setdefault(_canonical(trained.settings()), trained)
    for cell in cells.values():
        if cell.recipe and cell.model.endpoint:
            raise VsxError(
                f"{cell.model.name} is served at an endpoint and cannot be trained. "
                "Use `vsx eval`, or give it train.objective: base."
            )
    return _named(list(cells.values()))


def _varying(settings: list[dict[str, Any]]) -> list[str]:
    def varies(key: str) -> bool:
        # A base has no training keys and DPO has no `dna` block, which is no variation.
        rows = [row for row in settings if key in row or not key.startswith("train.")]
        return len({_canonical(row.get(key)) for row in rows}) > 1

    keys = dict.fromkeys(key for row in settings for key in row)
    return [key for key in keys if key not in _IN_EVERY_NAME and varies(key)]


def _stem(cell: Cell) -> str:
    if not cell.recipe:
        return BASE
    train = cell.recipe.train
    k = f" k={train.k}" if train.k else ""
    return f"{train.objective}{k} n={train.n or 'all'} seed={train.seed}"


def _labelled(name: str, key: str, settings: dict[str, Any], short: bool) -> str:
    if key not in settings:
        return name
    value = settings[key]
    if key == "model.name":
        return f"{value.rstrip('/').rpartition('/')[2] if short else value} {name}"
    text = "+".join(map(str, value)) if isinstance(value, list) else value
    return f"{name} {key.partition('.')[2]}={text}"


def _named(cells: list[Cell]) -> list[Cell]:
    settings = [cell.settings() for cell in cells]
    varying = _varying(settings)
    models = {cell.model.name for cell in cells}
    short = len({name.rstrip("/").rpartition("/")[2] for name in models}) == len(models)
    names = [_stem(cell) for cell in cells]
    for key in varying:
        longer = [_labelled(name, key, row, short) for name, row in zip(names, settings, strict=True)]
        if len(set(longer)) > len(set(names)):
            names = longer
    bases = {
        _canonical(row): name
        for cell, row, name in zip(cells, settings, names, strict=True)
        if not cell.recipe
    }
    return [
        replace(
            cell,
            name=name,
            base=bases[_canonical(replace(cell, recipe=None).settings())],
            swept={key: row[key] for key in varying if key in row},
        )
        for cell, row, name in zip(cells, settings, names, strict=True)
    ]
