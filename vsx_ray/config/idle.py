"""Settings that cannot change a result, so that no sweep presents one experiment as several."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vsx_ray.config.grid import BLOCKS, Grid, Position
from vsx_ray.config.keys import flattened, overlap, within
from vsx_ray.config.objectives import BASE, OBJECTIVES
from vsx_ray.config.schema import SweepFile
from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError


class Idle(NamedTuple):
    """Why a key has no effect, and the keys whose values make it so."""

    reason: str
    causes: tuple[str, ...] = ()


_SPREADS = Idle(
    "it only decides how the work is spread. Set it once, or in the row of linked that describes a cell"
)
_CONNECTS = Idle("it only decides how the server is reached")


def _idle_blocks(point: SweepFile) -> Iterator[tuple[str, Idle]]:
    yield from dict.fromkeys(("resources", "train.deepspeed"), _SPREADS).items()
    yield "model.max_tokens", Idle("it only decides which conversations are refused as too long")
    for key in ("model.same_as", "eval.allow_other_inputs"):
        yield key, Idle("it only decides which adapters are refused")
    for key in ("concurrency", "retries", "timeout", "key_env"):
        yield f"model.endpoint.{key}", _CONNECTS
    if point.model.endpoint:
        for key in ("quantization", "dtype", "processor", "fast_path", "trust_remote_code"):
            yield f"model.{key}", Idle("a served model is run by its server", ("model.endpoint",))
    yield from _idle_in_training(point)
    yield from _idle_in_evaluation(point)


def _heeds_validation(point: SweepFile) -> bool:
    return bool(point.train and (point.search or point.train.patience or point.train.keep == "best"))


def idle_rates(train: TrainSettings, searched: Collection[str]) -> dict[str, Idle]:
    """The learning rate that no adapted layer has, if there is one."""
    if "train.lora_targets" in searched or train.init_adapter:
        return {}
    causes = ("train.lora_targets", "train.vision_lr")
    if set(train.lora_targets) == {"language"}:
        return {"train.vision_lr": Idle("train.lora_targets has neither vision nor projector", causes[:1])}
    if "language" not in train.lora_targets and (train.vision_lr or "train.vision_lr" in searched):
        return {"train.lr": Idle("every adapted layer learns at train.vision_lr", causes)}
    return {}


def _idle_in_training(point: SweepFile) -> Iterator[tuple[str, Idle]]:
    if not (train := point.train):
        return
    by_objective = ("train.objective",)
    if train.objective == BASE:
        for key in type(train).model_fields.keys() - {"objective"}:
            yield f"train.{key}", Idle("train.objective is base, so nothing is trained", by_objective)
        return
    for name in OBJECTIVES.keys() - {train.objective}:
        yield f"train.{name}", Idle(f"only {name} uses it, and the objective is another", by_objective)
    if not OBJECTIVES[train.objective].uses_negatives:
        yield "train.k", Idle(f"{train.objective} uses no negatives", by_objective)
    if not OBJECTIVES[train.objective].preference:
        alone = f"{train.objective} adds no preference term to weigh the SFT term against"
        yield "train.sft_weight", Idle(alone, by_objective)
    searched = point.search.space if point.search else {}
    yield from idle_rates(train, searched).items()
    if (
        train.vision_lr in (None, train.lr)
        and "train.lr" not in searched
        and "language" in train.lora_targets
    ):
        yield "train.vision_lr", Idle("it is train.lr unless it is set otherwise", ("train.lr",))
    if not _heeds_validation(point):
        unheeded = Idle(
            "without patience, `keep: best` or a search, validation does not decide which adapter is kept",
            ("train.patience", "train.keep", "search"),
        )
        yield from dict.fromkeys(("train.validate_every", "train.validation_metric"), unheeded).items()
        if not isinstance(train.validation, float):  # a share is taken out of the training images
            yield "train.validation", unheeded


def _idle_in_evaluation(point: SweepFile) -> Iterator[tuple[str, Idle]]:
    sources = point.eval.benchmarks.values()
    # Validation is asked by the `eval` block's own values.
    validated = [point.eval] if _heeds_validation(point) else []
    protocols = {one.protocol for one in [*map(point.eval.applied_to, sources), *validated]}
    by_protocol = ("eval.protocol", "eval.benchmarks")
    if "generate" not in protocols:
        unused = Idle("only `protocol: generate` uses it", by_protocol)
        yield "eval.reading", unused
        # Whether a benchmark has free text is not known before its file is read.
        advice = ". To vary it for free text, give that benchmark this protocol"
        yield "eval.max_new_tokens", Idle(unused.reason + advice, by_protocol)
    in_place = Idle("`protocol: text` shows no options to move", by_protocol)
    if protocols == {"text"}:
        yield "eval.circular", in_place
    for name, source in point.eval.benchmarks.items():
        if point.eval.applied_to(source).protocol == "text":
            yield f"eval.benchmarks.{name}.circular", in_place
    for key in ("protocol", "circular"):
        if not validated and all(getattr(source, key) is not None for source in sources):
            yield f"eval.{key}", Idle("every benchmark sets its own", ("eval.benchmarks",))


@dataclass(frozen=True)
class Effect:
    """A point's settings, split into those that can change its results and the rest."""

    deciding: str
    idle: dict[str, tuple[Any, Idle]]

    @classmethod
    def of(cls, point: SweepFile) -> Effect:
        settings = flattened(point.model_dump(include={"model", "train", "eval", "resources"}))
        idle: dict[str, tuple[Any, Idle]] = {}
        for block, why in _idle_blocks(point):
            idle |= {key: (settings.pop(key), why) for key in list(settings) if within(key, block)}
        if settings.get("model.dtype") in ("auto", "bfloat16"):
            idle["model.dtype"] = settings.pop("model.dtype"), Idle("auto has the weights of bfloat16")
        return cls(json.dumps(settings, sort_keys=True), idle)


def distinct(
    points: dict[Position, SweepFile], grid: Grid, overridden: Collection[str]
) -> tuple[list[SweepFile], Grid]:
    """The points that are different experiments, and the grid without what overrides have made idle.

    Refuses an axis, or two rows of `linked`, that cannot change a result. An override such as
    `train.objective=sft` may leave the file's own axes without effect, and that is no mistake.
    """
    effects = {position: Effect.of(point) for position, point in points.items()}

    def excused(written_at: str, causes: Iterable[str]) -> bool:
        if any(overlap(key, written_at) for key in overridden):
            return False
        keys = [key.removeprefix("grid.") for key in overridden]
        return any(key in BLOCKS or overlap(key, cause) for key in keys for cause in causes)

    axes = dict(grid.axes)
    for number, axis in enumerate(grid.axes, start=1):
        if found := _idle_difference(_along(number, effects)):
            key, idle = found
            if not excused(f"grid.{axis}", idle.causes):
                raise VsxError(f"grid: {key} cannot change a result, because {idle.reason}.")
            axes[axis] = axes[axis][:1]

    linked = dict(enumerate(grid.linked))
    for first, row, groups in _rows_alike(effects):
        if found := _idle_difference(groups):
            key, idle = found
            if not excused("linked", [*idle.causes, *grid.unlinked]):
                raise VsxError(
                    f"linked: rows {first + 1} and {row + 1} differ only in {key}, "
                    f"which cannot change a result, because {idle.reason}."
                )
            del linked[row]

    kept: dict[str, SweepFile] = {}
    for position, effect in effects.items():
        kept.setdefault(effect.deciding, points[position])
    # What `exclude` matches could depend on the values that would be dropped.
    return list(kept.values()), grid if grid.exclude else replace(
        grid, axes=axes, linked=list(linked.values())
    )


def _idle_difference(groups: Iterable[Sequence[Effect]]) -> tuple[str, Idle] | None:
    """A key that varies within a group, provided that in no group anything varies that matters."""
    found = None
    for first, *others in groups:
        for other in others:
            if other.deciding != first.deciding:
                return None
            differing = (key for key in first.idle | other.idle if first.idle.get(key) != other.idle.get(key))
            if not found and (key := next(differing, None)):
                found = key, (first.idle | other.idle)[key][1]
    return found


def _along(axis: int, effects: dict[Position, Effect]) -> Iterable[list[Effect]]:
    """The groups of points whose positions differ only on one axis."""
    groups = defaultdict(list)
    for position, effect in effects.items():
        groups[position[:axis] + position[axis + 1 :]].append(effect)
    return groups.values()


def _rows_alike(effects: dict[Position, Effect]) -> Iterator[tuple[int, int, list[tuple[Effect, Effect]]]]:
    """Each row of `linked` that gives the same experiments as an earlier one, with their points in pairs."""
    rows = defaultdict(list)
    for position, effect in effects.items():
        rows[position[0]].append(effect)
    earliest: dict[tuple[str, ...], int] = {}
    for row, own in rows.items():
        if (first := earliest.setdefault(tuple(effect.deciding for effect in own), row)) != row:
            yield first, row, list(zip(rows[first], own, strict=True))
