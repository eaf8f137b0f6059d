"""Cells: the distinct experiments among a grid's points, with readable names."""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic import ValidationError

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.idle import idle_rates
from vsx_ray.config.keys import assigned, flattened, within
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.objectives import ADAPTER, BASE, OBJECTIVES, Objective
from vsx_ray.config.schema import Resources, SweepFile
from vsx_ray.config.search import SearchSettings
from vsx_ray.config.section import Section
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError, explain

_IN_EVERY_NAME = ("train.objective", "train.k", "train.n", "train.seed")
_OF_AN_ADAPTER = ("lora_rank", "lora_alpha", "lora_targets", "lora_tokens")
_ADAPTER_NAME, _ADAPTER_PATH = "eval.adapters", "train.adapter"
_PROMPT, _PROMPT_WIDTH = "model.system_prompt", 32


@dataclass(frozen=True)
class Recipe:
    """How one adapter is trained, with defaults filled in and other objectives' settings dropped."""

    train: TrainSettings
    objective: Objective
    loss: Section

    @classmethod
    def of(cls, train: TrainSettings) -> Recipe:
        objective = OBJECTIVES[train.objective]
        return cls._filled(train, objective, getattr(train, objective.name, None) or objective.settings())

    @classmethod
    def _filled(cls, train: TrainSettings, objective: Objective, loss: Section) -> Recipe:
        values: dict[str, Any] = {name: getattr(train, name) for name in TrainSettings.model_fields} | {
            "k": (train.k or objective.default_k) if objective.uses_negatives else None,
            "sft_weight": train.sft_weight if objective.preference else 1.0,
            "lora_alpha": train.lora_alpha or train.lora_rank,
            "lora_targets": sorted(set(train.lora_targets)),
            "keep": train.keep or ("best" if train.patience else "last"),
        }
        return cls(TrainSettings(**values), objective, loss)

    def has(self, key: str) -> bool:
        """Whether a dotted key under `train` applies to this objective."""
        if key == "train.k":
            return self.objective.uses_negatives
        if key == "train.sft_weight":
            return self.objective.preference is not None
        return any(within(key, f"train.{name}") for name in self.settings())

    def changed(self, values: dict[str, Any]) -> Recipe:
        """A copy with these dotted keys set. None asks for the default again."""
        train = self.settings()
        for key, value in values.items():
            train = assigned(train, key.removeprefix("train."), value)
        name = self.objective.name
        loss = _validated(self.objective.settings, train.pop(name), f"train.{name}")
        return self._filled(_validated(TrainSettings, train, "train"), self.objective, loss)

    def settings(self) -> dict[str, Any]:
        return self.train.model_dump() | {self.objective.name: self.loss.model_dump()}


def _validated[S: Section](schema: type[S], block: dict[str, Any], key: str) -> S:
    try:
        return schema.model_validate(block)
    except ValidationError as error:
        raise VsxError(" ".join(explain(error, schema, key))) from None


class NamedAdapter(NamedTuple):
    """An entry of `eval.adapters`."""

    name: str
    path: str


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
    # The name that the cells which differ only in seed have in common.
    point: str = BASE
    # Until `with_values` ends it, `recipe` holds the space's largest setting, which is good for checks only.
    search: SearchSettings | None = None
    # The keys that the search decides: those of its space, and defaults that follow them.
    undecided: tuple[str, ...] = ()
    # A cell has a recipe, or this, or neither if it is a base.
    adapter: NamedAdapter | None = None
    # What the file itself says of the settings that `train.init_adapter` decides, by dotted key.
    written_lora: dict[str, Any] = field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        """Values by dotted key, without those that a search has yet to decide."""
        train = self.recipe.settings() if self.recipe else {"objective": BASE}
        model = self.model.model_dump(exclude={"same_as"}) | {"dtype": self.model.weight_dtype}
        asked = self.eval.model_dump(exclude={"adapters", "allow_other_inputs"})
        every = flattened({"model": model, "train": train, "eval": asked})
        if self.adapter:
            every |= {"train.objective": ADAPTER, _ADAPTER_PATH: self.adapter.path}
            every[_ADAPTER_NAME] = self.adapter.name
        return {key: value for key, value in every.items() if key not in self.undecided}

    def with_values(self, values: dict[str, Any]) -> Cell:
        """The cell of one trial, or of the winner: `values` has one value for each key of the space."""
        if not (self.recipe and self.search) or values.keys() != self.search.space.keys():
            raise ValueError(f"{self.name} does not search exactly {', '.join(values)}")
        recipe = self.recipe.changed(dict.fromkeys(self.undecided) | values)
        return replace(self, recipe=recipe, search=None, undecided=())


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _written_lora(train: TrainSettings, search: SearchSettings | None) -> dict[str, Any]:
    for key in _OF_AN_ADAPTER if search else ():
        if search and f"train.{key}" in search.space:
            raise VsxError(f"train.{key} cannot be searched: it is that of train.init_adapter.")
    written = train.model_dump(include=train.model_fields_set & set(_OF_AN_ADAPTER), exclude_none=True)
    return {
        f"train.{key}": sorted(set(one)) if isinstance(one, list) else one for key, one in written.items()
    }


def _trained(base: Cell, train: TrainSettings, search: SearchSettings | None) -> Cell:
    if train.init_adapter:
        base = replace(base, written_lora=_written_lora(train, search))
    idle = idle_rates(train, search.space if search else ())
    if "train.vision_lr" in idle:
        train = train.model_copy(update={"vision_lr": None})
    if not search:
        return replace(base, recipe=Recipe.of(train))
    # Also for an objective that has none of the searched keys, so that it is compared on equal terms.
    recipe = Recipe.of(train.model_copy(update={"validation_metric": search.metric, "keep": "best"}))
    space = {key: domain for key, domain in search.space.items() if recipe.has(key) and key not in idle}
    if not space:
        return replace(base, recipe=recipe)
    search = search.model_copy(update={"space": space})
    follows = ["train.lora_alpha"] if "train.lora_rank" in space and train.lora_alpha is None else []
    undecided = dict.fromkeys([*space, *follows])
    largest = recipe.changed(undecided | search.largest())
    return replace(base, recipe=largest, search=search, undecided=tuple(undecided))


def expand(points: Iterable[SweepFile]) -> list[Cell]:
    """One cell for each distinct point, after its model's untrained base."""
    cells: dict[str, Cell] = {}
    outside_cells: dict[str, Cell] = {}
    for point in points:
        base = Cell(point.model, None, point.eval.model_copy(update={"adapters": {}}), point.resources)
        cells.setdefault(_canonical(base.settings()), base)
        if point.train and point.train.objective != BASE:
            trained = _trained(base, point.train, point.search)
            cells.setdefault(_canonical(trained.settings()), trained)
        for name, path in point.eval.adapters.items():
            outside = replace(base, adapter=NamedAdapter(name, path))
            outside_cells.setdefault(_canonical(outside.settings()), outside)
    for cell in cells.values():
        if cell.recipe and cell.model.endpoint:
            raise VsxError(
                f"{cell.model.name} is served at an endpoint and cannot be trained. "
                "Use `vsx eval`, or give it train.objective: base."
            )
    named = _named(list(cells.values()))
    return named + _named_adapters(list(outside_cells.values()), named)


def _named_adapters(cells: list[Cell], others: list[Cell]) -> list[Cell]:
    """Named apart from the others, so that adding one renames no cell. With several bases, its base's name shows."""
    bases = {_canonical(cell.settings()): cell for cell in others if not cell.recipe}
    taken, named = {name for cell in others for name in (cell.name, cell.point)} | {BASE}, []
    for cell in cells:
        assert cell.adapter
        base, own = bases[_canonical(replace(cell, adapter=None).settings())], cell.adapter.name
        is_alone = sum(bool(one.adapter and one.adapter.name == own) for one in cells) == 1
        name = (
            own if is_alone else re.sub(rf"(?<!\S){BASE}(?!\S)", own.replace("\\", r"\\"), base.name, count=1)
        )
        if name in taken:
            raise VsxError(
                f"eval.adapters: two cells would be named {name}. Give each adapter a name of its own."
            )
        taken.add(name)
        swept = base.swept | {_ADAPTER_NAME: own}
        named.append(replace(cell, name=name, point=name, base=base.name, swept=swept))
    return named


def _varying(settings: list[dict[str, Any]]) -> list[str]:
    def varies(key: str) -> bool:
        # A base has no training keys and DPO has no `dna` block, which is no variation.
        rows = [row for row in settings if key in row or not key.startswith("train.")]
        return len({_canonical(row.get(key)) for row in rows}) > 1

    keys = dict.fromkeys(key for row in settings for key in row)
    return [key for key in keys if key not in _IN_EVERY_NAME and varies(key)]


def _stem(cell: Cell) -> str:
    """The start of a name, up to the seed."""
    if not cell.recipe:
        return BASE
    train = cell.recipe.train
    k = f" k={train.k}" if train.k and "train.k" not in cell.undecided else ""
    n = f" n={train.n or 'all'}" if "train.n" not in cell.undecided else ""
    return f"{train.objective}{k}{n}"


def _labelled(name: str, key: str, settings: dict[str, Any], short: bool) -> str:
    if key not in settings:
        return name
    value = settings[key]
    if key == "model.name":
        return f"{value.rstrip('/').rpartition('/')[2] if short else value} {name}"
    return f"{name} {key.partition('.')[2]}={_text(value)}"


def _text(value: Any) -> str:
    """A list of sources reads `a.jsonl+b.json:xray`."""
    if isinstance(value, dict):
        return ":".join(map(_text, value.values()))
    return "+".join(map(_text, value)) if isinstance(value, list) else str(value)


def _excerpts(texts: Iterable[str]) -> dict[str, str]:
    """A few words on one line for each text, and other words for each. Long ones start where they differ."""
    words = {text: text.split() for text in texts}
    is_long = len(words) > 1 and any(len(" ".join(own)) > _PROMPT_WIDTH for own in words.values())
    columns = zip(*(own[:-1] for own in words.values()), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns))) if is_long else 0
    excerpts: dict[str, str] = {}
    for text, own in words.items():
        line, *rest = textwrap.wrap(" ".join(own[shared:]), _PROMPT_WIDTH) or [""]
        excerpt = f'"{"…" * bool(shared)}{line}{"…" * bool(rest)}"'
        excerpts[text] = f"{excerpt} #{len(excerpts) + 1}" if excerpt in excerpts.values() else excerpt
    return excerpts


def _told_apart(names: list[str], settings: list[dict[str, Any]], varying: list[str]) -> list[str]:
    """The names, each lengthened by those of the varying keys that tell more of them apart."""
    models = {row["model.name"] for row in settings}
    short = len({name.rstrip("/").rpartition("/")[2] for name in models}) == len(models)
    excerpts = _excerpts(row[_PROMPT] for row in settings if row[_PROMPT])
    settings = [row | {_PROMPT: excerpts.get(row[_PROMPT])} for row in settings]
    for key in varying:
        longer = [_labelled(name, key, row, short) for name, row in zip(names, settings, strict=True)]
        if len(set(longer)) > len(set(names)):
            names = longer
    return names


def _named(cells: list[Cell]) -> list[Cell]:
    # A lora_alpha that follows a searched rank has to be told from one that is given.
    settings = [cell.settings() | dict.fromkeys(cell.undecided) for cell in cells]
    varying = _varying(settings)
    stems = [_stem(cell) for cell in cells]
    seeds = [f" seed={cell.recipe.train.seed}" if cell.recipe else "" for cell in cells]
    names = _told_apart([stem + seed for stem, seed in zip(stems, seeds, strict=True)], settings, varying)
    points = _told_apart(stems, settings, varying)
    bases = {
        _canonical(row): name
        for cell, row, name in zip(cells, settings, names, strict=True)
        if not cell.recipe
    }
    return [
        replace(
            cell,
            name=name,
            point=point,
            base=bases[_canonical(replace(cell, recipe=None).settings())],
            swept={key: row[key] for key in varying if key in row},
        )
        for cell, row, name, point in zip(cells, settings, names, points, strict=True)
    ]
