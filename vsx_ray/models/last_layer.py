"""The decoder's last layer, of which most tokens need only their keys and values."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

# Each treats every token on its own. A mixture of experts has none of these names, and is run whole.
_ATTENTION = ("self_attn.q_proj", "self_attn.o_proj", "self_attn.out_proj")


@contextmanager
def only_for(decoder: Any, rows: Tensor, length: int) -> Iterator[None]:
    """Within it, only these rows of the decoder's output have a meaning, out of `length`."""

    def select(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].index_select(-2, rows)

    def spread(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        return output.new_zeros(*output.shape[:-2], length, output.shape[-1]).index_copy_(-2, rows, output)

    with ExitStack() as hooks:
        for first, last in _stretches(decoder):
            hooks.enter_context(first.register_forward_pre_hook(select))
            hooks.enter_context(last.register_forward_hook(spread))
        yield


def _stretches(decoder: Any) -> Iterator[tuple[nn.Module, nn.Module]]:
    """The first and the last module of each part that other tokens do not depend on."""
    parts = dict(decoder.layers[-1].named_modules()) if hasattr(decoder, "layers") else {}
    yield from ((parts[name], parts[name]) for name in _ATTENTION if name in parts)
    if "mlp.down_proj" in parts:
        yield parts["mlp"], parts["mlp"]
    elif "fc1" in parts:
        yield parts["fc1"], parts["fc2"]
