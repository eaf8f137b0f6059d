"""The frozen vision side, run on several pictures at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from vsx_ray.data.record import Picture
from vsx_ray.models import onednn
from vsx_ray.models.families.base import Family
from vsx_ray.models.memory import halving
from vsx_ray.models.transfer import to_device

# The processor's outputs for one picture, on the host.
Inputs = dict[str, Tensor]
# A picture's `tokens`, its `grid` and, once it is encoded, its `embeddings`.
Entry = dict[str, Tensor]

# With Qwen2-VL-7B these are 10,000 patches, and about 0.5 GB of activations.
_TOKENS_AT_ONCE = 2600


def describe(family: Family, inputs: Inputs) -> Entry:
    return {"tokens": inputs["input_ids"][0], "grid": torch.tensor(family.grid(inputs), dtype=torch.int64)}


def embed(family: Family, batch: Sequence[Inputs]) -> Tensor:
    """The rows of each picture in turn. Their inputs must have one shape."""
    device = family.model.device
    return family.encode(
        {name: to_device(torch.cat([one[name] for one in batch]), device) for name in batch[0]}
    )


def encode(family: Family, pictures: Mapping[Picture, Inputs]) -> Iterator[tuple[Picture, Entry]]:
    def entries(part: Sequence[Picture]) -> list[tuple[Picture, Entry]]:
        # Without autocast, so that the features do not depend on who asked for them first.
        with (
            torch.no_grad(),
            torch.autocast(family.model.device.type, enabled=False),
            onednn.fused(family.model),
        ):
            rows = embed(family, [pictures[picture] for picture in part]).cpu().contiguous()
        return [
            (picture, describe(family, pictures[picture]) | {"embeddings": own.clone()})
            for picture, own in zip(part, rows.chunk(len(part)), strict=True)
        ]

    alike = defaultdict(list)
    for picture, inputs in pictures.items():
        alike[tuple(value.shape for value in inputs.values())].append(picture)
    for same in alike.values():
        tokens = pictures[same[0]]["input_ids"].numel()
        size = max(_TOKENS_AT_ONCE // tokens, 1) if family.encodes_in_batches else 1
        for start in range(0, len(same), size):
            yield from halving(entries, same[start : start + size], lambda one: f"the image {one.file}")
