"""Activated LoRA: an adapter that acts from the last occurrence of its invocation tokens onwards.

That rule is PEFT's. The invocation tokens are themselves adapted, and a conversation without them gets the base.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError, some
from vsx_ray.models import fused
from vsx_ray.models.adapter_loading import replacements_of
from vsx_ray.models.families.base import Family
from vsx_ray.models.recomputing import also_when_recomputed
from vsx_ray.models.trie import Ints

# It has no default, so that a pass which says nothing fails, and does not answer as the base.
_ACTIVE: ContextVar[bool | Tensor] = ContextVar("the tokens that an activated adapter acts on")


def invocation_for(family: Family, train: TrainSettings) -> list[int] | None:
    """The invocation tokens of the adapter that `train` makes. None if it acts on every token."""
    return _closing_tokens(family) if train.lora_tokens == "after_image" else None


def _closing_tokens(family: Family) -> list[int]:
    if tokens := family.invocation_tokens():
        return tokens
    raise VsxError(
        f"{family.model.name_or_path} cannot have an adapter that starts after the image, because PEFT could not "
        f"run one on a {family.model.config.model_type} model. Use train.lora_tokens: all."
    )


def require_supported(adapter: Any, family: Family) -> None:
    """Refuses an activated adapter that would change what is read before it starts, or that PEFT would not run."""
    config = adapter.active_peft_config
    if not config.alora_invocation_tokens:
        return
    if config.task_type != "CAUSAL_LM":
        raise VsxError(
            "PEFT never switches this adapter on: it has alora_invocation_tokens, but its task_type is not "
            "CAUSAL_LM. Set that in its adapter_config.json."
        )
    inside = set(family.decoder(family.model).modules())
    others = [
        name
        for name, layer in family.model.named_modules()
        if isinstance(layer, LoraLayer)
        and not (layer in inside and isinstance(layer.base_layer, torch.nn.Linear))
    ]
    replaced = set(replacements_of(adapter).changed)
    others += [name for name, module in family.model.named_modules() if module in replaced]
    others += ["use_dora"] * config.use_dora
    if others:
        raise VsxError(
            "An adapter with alora_invocation_tokens may have only LoRA weights on the language model's linear "
            f"layers. This one also has {some(others)}."
        )


def start_of(tokens: Ints, invocation: Sequence[int]) -> int | None:
    """The index of the first token that is adapted."""
    for index in np.flatnonzero(tokens == invocation[0])[::-1].tolist():
        if tokens[index : index + len(invocation)].tolist() == list(invocation):
            return index
    return None


def adapted_tokens(ids: Tensor, present: Tensor, invocation: Sequence[int]) -> Tensor:
    """Whether each token of a padded batch is adapted. `present` is false for padding."""
    rows = ids.masked_fill(~present.bool(), -1).cpu().numpy()
    starts = [len(row) if (start := start_of(row, invocation)) is None else start for row in rows]
    return (torch.arange(ids.shape[1]) >= torch.tensor(starts)[:, None]).to(ids.device)


def acting_on(tokens: bool | Tensor) -> AbstractContextManager[None]:
    """Within it, an activated adapter acts on all tokens, on none, or on those of `adapted_tokens`."""
    return also_when_recomputed(partial(_set, tokens))


@contextmanager
def _set(tokens: bool | Tensor) -> Iterator[None]:
    before = _ACTIVE.set(tokens)
    try:
        yield
    finally:
        _ACTIVE.reset(before)


def install(layer: Any, may_fuse: bool) -> None:
    """Makes one of PEFT's layers follow `acting_on`. PEFT's own switch is an offset, which a trie does not have."""
    (name,) = layer.active_adapters
    layer.forward = partial(_forward, layer, name, may_fuse and not layer.lora_bias[name])


def _forward(layer: Any, name: str, fuses: bool, inputs: Tensor) -> Tensor:
    active = _ACTIVE.get()
    if active is True and fuses:
        return fused.lora(layer, name, inputs)
    output = layer.base_layer(inputs)
    if active is False:
        return output
    update = layer.lora_B[name](layer.lora_A[name](layer.lora_dropout[name](inputs))) * layer.scaling[name]
    if isinstance(active, Tensor):
        update = update * _by_token(active, inputs)
    return (output + update).to(output.dtype)


def _by_token(active: Tensor, inputs: Tensor) -> Tensor:
    # Some of Gemma 4's layers see only the last tokens. One that is being decoded is as its prompt's last was.
    mask = active[:, -inputs.shape[-2] :]
    if inputs.shape[:-1] == mask.shape:
        return mask[..., None]
    raise VsxError(
        "This model cannot have an adapter that starts after the image: one of its layers does not take "
        "the tokens of a conversation in order. Use train.lora_tokens: all."
    )
