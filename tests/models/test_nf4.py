import pytest
import torch

from vsx_ray.models import nf4

CPU = torch.DispatchKeySet(torch.DispatchKey.CPU)


@pytest.mark.parametrize("storage", [torch.uint8, torch.bfloat16])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("shape", [(520, 576), (7, 11)])
def test_quantising_gives_the_bits_of_bitsandbytes_own_kernel(shape, dtype, storage):
    weights = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    if weights.numel() > 256:
        # A block of zeros, and one whose values lie exactly between two levels.
        levels = nf4.get_4bit_type("nf4", device="cpu")
        weights[0, :128] = 0
        weights[0, 64:80] = torch.cat([(levels[:-1] + levels[1:]) / 2, torch.ones(1)])
    arguments = (weights.to(dtype), 64, "nf4", storage)
    ours = torch.ops.bitsandbytes.quantize_4bit(*arguments)
    for one, other in zip(ours, nf4._usual.call_boxed(CPU, *arguments), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert torch.equal(one.view(torch.uint8), other.view(torch.uint8))
