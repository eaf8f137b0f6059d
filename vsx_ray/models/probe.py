"""Checks that the fast path gives this model's own results before it is trusted."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import ceil
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import nn
from transformers import PreTrainedModel

from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture
from vsx_ray.models.after_image import AfterImagePath
from vsx_ray.models.chat import Chat
from vsx_ray.models.families.base import Family
from vsx_ray.models.fast import FastPath
from vsx_ray.models.features import Features
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.plain import PlainPath
from vsx_ray.storage import Location

# On a summed log-prob in fp32, where rounding gives about a twentieth of this.
TOLERANCE = 2e-4
_FAILURES = (ValueError, TypeError, IndexError, KeyError, AttributeError)


def reason_for_plain_path(family: Family, chat: Chat) -> str | None:
    """Why this model needs the plain path, or None if it does not."""
    if reason := family.plain_reason(chat.options):
        return reason
    try:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad(), _in_float32(family.model):
            picture = _picture(folder)
            with suppress(*_FAILURES, RuntimeError), _with_short_tower(family):
                if _compare(family, chat, picture) is None:
                    return None
            # Only the whole model can send itself down the plain path.
            return _compare(family, chat, picture)
    except _FAILURES as error:
        logging.getLogger(__name__).exception("The probe failed")
        return f"the probe failed with {error!r}"


def lays_out_pictures_apart(family: Family, chat: Chat) -> bool:
    """Whether the processor gives each of two pictures the tokens that it has alone. No weights are run."""
    features = Features(family, chat, None)
    features.live = True  # so that it only describes a picture
    with tempfile.TemporaryDirectory() as folder:
        picture = _picture(folder)
        opening = chat.opening(Prompt("probe", (picture, picture, "Do they differ?")))
        ours = FastPath(family, chat, features).tokens(opening)
        return ours.tolist() == chat.inputs([opening])["input_ids"][0].tolist()


def _picture(folder: str) -> Picture:
    file = Location.of(folder) / "probe.png"
    pixels = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((168, 112), Image.Resampling.BICUBIC).save(file.uri)
    return Picture(file, Display(), "probe")


def _compare(family: Family, chat: Chat, picture: Picture) -> str | None:
    # At six tokens or more each time, this puts the picture outside the window of every scored token.
    filler = "What is near the door? " * ceil((family.window or 0) / 6)
    asked = {
        "What is the warmest thing here?": "A dog by the door.",
        "What is nearest?": "Two chairs and a low table.",
    }
    items = [
        Continuations(Prompt("probe", (picture, filler + question)), (answer,))
        for question, answer in asked.items()
    ]
    conversations = [conversation for item in items for conversation in chat.exchange(item)]
    fast = FastPath(family, chat, Features(family, chat, None))
    if fast.tokens(conversations[0]).tolist() != chat.inputs(conversations[:1])["input_ids"][0].tolist():
        return "its processor lays out image tokens in another way"
    # The trie's last branch is the one that another branch could leak into or displace.
    conversations.sort(key=lambda conversation: conversation.tokens.tolist())
    paths = [fast]
    if invocation := family.invocation_tokens():
        in_stages = AfterImagePath(fast, invocation, cache=None, sharded=False)
        paths += [in_stages] if all(map(in_stages.splits, conversations)) else []
    found = torch.stack([path.logprobs(conversations)[-1] for path in paths])
    gap = float((found - PlainPath(family, chat).logprobs(conversations[-1:])).abs().max())
    logging.getLogger(__name__).info("The two paths differ by %.1e on the probe.", gap)
    return None if gap <= TOLERANCE else f"the two paths' log-probs differ by {gap:.1e} on the probe"


@contextmanager
def _with_short_tower(family: Family) -> Iterator[None]:
    """Runs only the first of the vision tower's like blocks, which are most of the probe's work.

    Both paths call the same blocks, and differ at most in what they pass in and in which block's output they
    take. The first block shows the one. Each later block moves the patches on by a place, which shows the other.
    """

    def shortened(
        outputs: dict[torch.Size, Any], forward: Callable[..., Any], *given: Any, **options: Any
    ) -> Any:
        shape = given[0].shape if given and torch.is_tensor(given[0]) else None
        if shape not in outputs:
            output = forward(*given, **options)
            if shape and getattr(output[0] if isinstance(output, tuple) else output, "shape", None) == shape:
                outputs[shape] = output
            return output
        moved = given[0].roll(1, -2)
        return (moved, *outputs[shape][1:]) if isinstance(outputs[shape], tuple) else moved

    with ExitStack() as stack:
        for blocks in family.vision_tower():
            if isinstance(blocks, nn.ModuleList) and len(set(map(type, blocks))) == 1:
                outputs: dict[torch.Size, Any] = {}
                stack.enter_context(
                    blocks[0].register_forward_pre_hook(lambda *_, known=outputs: known.clear())
                )
                for block in blocks:
                    stack.enter_context(
                        patch.object(block, "forward", partial(shortened, outputs, block.forward))
                    )
        yield


@contextmanager
def _in_float32(model: nn.Module) -> Iterator[None]:
    """Computes in fp32, holding one module's weights in it at a time.

    In bf16, rounding is far larger than the effect of a wrong position.
    """
    narrow: dict[nn.Parameter, torch.Tensor] = {}

    # Models cast their inputs to `self.dtype`, which is that of their first weight. Those stay wide throughout.
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
    firsts = {next(weight for weight in part.parameters() if weight.is_floating_point()) for part in parts}

    def weights(module: nn.Module) -> list[nn.Parameter]:
        own = module.parameters(recurse=False)
        return [weight for weight in own if weight not in firsts and not hasattr(weight, "quant_state")]

    def widen(parameters: Iterable[nn.Parameter]) -> None:
        for weight in parameters:
            narrow.setdefault(weight, weight.data)
            weight.data = weight.data.float()

    def before(module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        widen(weights(module))
        return tuple(
            one.float() if torch.is_tensor(one) and one.is_floating_point() else one for one in arguments
        )

    def restore(parameters: list[nn.Parameter]) -> None:
        for weight in parameters:
            weight.data = narrow.pop(weight, weight.data)

    with ExitStack() as stack:
        stack.callback(lambda: restore(list(narrow)))
        widen(firsts)
        # Vision towers are convolutions first, which cuDNN would round to TF32.
        stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        for module in model.modules():
            stack.enter_context(module.register_forward_pre_hook(before))
            stack.enter_context(module.register_forward_hook(lambda done, *_: restore(weights(done))))
            if dtype := getattr(module, "compute_dtype", None):
                stack.callback(setattr, module, "compute_dtype", dtype)
                module.compute_dtype = torch.float32  # type: ignore[assignment]
        yield
