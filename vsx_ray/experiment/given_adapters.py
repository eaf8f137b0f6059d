"""The adapters of `eval.adapters` and `train.init_adapter`, held against the cell that uses them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from vsx_ray.cluster.connection import call_with_torch
from vsx_ray.config.cells import Cell
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.experiment.inputs import Inputs
from vsx_ray.models.adapter_folder import CONVERSION, AdapterFolder
from vsx_ray.models.outside_adapter import OutsideAdapter
from vsx_ray.models.source import Source

if TYPE_CHECKING:
    from vsx_ray.experiment.plan import CellPlan


def evaluated_adapter(
    cell: Cell, source: Source, benchmarks: Sequence[Benchmark], inputs: Inputs
) -> OutsideAdapter:
    assert cell.adapter
    adapter = _adapter_for(source, cell.adapter.path, inputs)
    if others := list(dict.fromkeys(_other_inputs(adapter, source, benchmarks))):
        unlike = f"{cell.adapter.name} was trained with other inputs than this sweep gives it: {'; '.join(others)}."
        if not cell.eval.allow_other_inputs:
            raise VsxError(
                f"{unlike} Its score would not be the one it can reach. Use its settings, or set "
                "eval.allow_other_inputs=true to measure it so."
            )
        inputs.note(unlike)
    inputs.note(
        f"{cell.adapter.name} was not trained by this sweep, so its training images were not checked against "
        "the benchmarks."
    )
    return adapter


def continued(cell: Cell, source: Source, inputs: Inputs) -> tuple[Cell, OutsideAdapter]:
    """The cell with the rank, alpha and targets of its `init_adapter`, and that adapter."""
    assert cell.recipe and cell.recipe.train.init_adapter
    adapter = _adapter_for(source, cell.recipe.train.init_adapter, inputs)
    if split := adapter.folder.base_split:
        raise VsxError(f"train.init_adapter: {adapter} was initialised with {split}. {CONVERSION}")
    own, is_plain = inputs.once(
        ("lora settings", adapter.key, source.revision), lambda: _lora_settings(adapter, source)
    )
    if conflicts := [key for key, value in cell.written_lora.items() if value != own[key]]:
        both = [f"{key} is {cell.written_lora[key]} where it has {own[key]}" for key in conflicts]
        raise VsxError(f"Training continues from {adapter}, but {some(both)}. Leave out {some(conflicts)}.")
    if cell.recipe.train.deepspeed.stage == 3 and not is_plain:
        raise VsxError(
            f"deepspeed.stage 3 can continue only plain LoRA on the language model's linear layers, which "
            f"{adapter} is not. Use stage 2."
        )
    # The adapter's own alpha is what counts. The setting, which only shows it, is a whole number.
    values = own | {"train.lora_alpha": max(1, round(own["train.lora_alpha"]))}
    swept = cell.swept | {key: value for key, value in values.items() if key in cell.swept}
    return replace(cell, recipe=cell.recipe.changed(values), swept=swept), adapter


def prepare_given_adapters(cells: Iterable[CellPlan], copy: bool = True) -> None:
    """Refuses one that does not fit its model. With `copy`, puts each where the workers of every node see it."""
    pairs = {(given, one.source.revision): one.source for one in cells if (given := one.given_adapter)}
    for (given, _), source in pairs.items():
        call_with_torch(partial(_require_fit, given.folder, source))
        if copy:
            given.make_copy()


def _require_fit(folder: AdapterFolder, source: Source) -> None:
    from vsx_ray.models.adapter_fit import require_fit  # It loads torch and transformers.

    require_fit(folder, source)


def _lora_settings(adapter: OutsideAdapter, source: Source) -> tuple[dict[str, Any], bool]:
    from vsx_ray.models.adapter_fit import lora_settings  # It loads torch and transformers.

    return lora_settings(adapter.folder, source)


def _adapter_for(source: Source, path: str, inputs: Inputs) -> OutsideAdapter:
    adapter = inputs.once(("adapter", path), lambda: OutsideAdapter.read(path, inputs.cache))
    key = ("adapter's base", path, source.settings.model_dump_json())
    inputs.note(*inputs.once(key, lambda: adapter.require_base(source, inputs.cache)))
    return adapter


def _other_inputs(adapter: OutsideAdapter, source: Source, benchmarks: Sequence[Benchmark]) -> Iterator[str]:
    """Only an adapter from a sweep says what it was shown."""
    if not (made := adapter.made):
        return
    for key in ("system_prompt", "processor"):
        if (own := getattr(made.model, key)) != getattr(source.settings, key):
            yield f"its model.{key} is {own!r}"
    shown = {
        (sensor, picture.display)
        for benchmark in benchmarks
        for item in benchmark.items
        for sensor, picture in zip(item.sensor.split("+"), item.pictures, strict=False)
    }
    for sensor, own in made.displays.items():
        if any(name == sensor and display != own for name, display in shown):
            yield f"its sensors.{sensor}.display is {own.model_dump_json(exclude_defaults=True)}"
