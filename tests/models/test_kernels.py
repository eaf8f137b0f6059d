"""Each quicker kernel against the library's own."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from tests import tiny
from tests.loaded import attach_random_adapter, load, loss_and_gradient, recipe, relative_gap, whole_pass
from vsx_ray.models import attention, fused
from vsx_ray.models.local import best_device
from vsx_ray.models.trie import merge
from vsx_ray.models.visibility import Block, Tiles, ancestor_blocks, ancestors


def inputs(queries, keys):
    torch.manual_seed(0)
    shapes = ((6, queries), (2, keys), (2, keys))
    return [torch.randn(1, *shape, 16, device=best_device(), requires_grad=True) for shape in shapes]


def assert_is_dense_attention(output, tensors, visible):
    mask = torch.tensor(visible, device=output.device)
    dense = scaled_dot_product_attention(*tensors, mask, scale=0.3, enable_gqa=True).transpose(1, 2)
    found, expected = ([one, *torch.autograd.grad(one.sin().sum(), tensors)] for one in (output, dense))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def block(visible):
    keys = np.flatnonzero(visible.any(axis=0))
    return Block(keys, visible[:, keys])


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1), st.booleans(), st.integers(1, 9))
def test_tiles_give_dense_attention_for_any_visibility(queries, keys, density, unfused, blocks):
    random = np.random.default_rng(0)
    visible = random.random((queries, keys)) < density**4
    visible[np.arange(queries), random.integers(keys, size=queries)] = True
    tensors = inputs(queries, keys)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "is_unfused", lambda *_: unfused)
        patch.setattr(attention, "SCORES_AT_ONCE", 20_000)
        parts = np.split(visible, np.unique(random.integers(queries, size=blocks)))
        tiles = Tiles.of([block(part) for part in parts if len(part)], tensors[0])
        output = attention.tiled_attention(*tensors, tiles, 0.3)
    assert_is_dense_attention(output, tensors, visible)


def forest(branches):
    return merge([np.array([0, 0, *[branch] * 100]) for branch in range(1, branches + 1)])


def test_a_tile_holds_only_its_own_branches():
    assert Tiles.of([block(ancestors(forest(40).ends))], torch.zeros(1)).keys.shape[1] <= 256


@pytest.mark.skipif(not torch.cuda.is_available(), reason="FlexAttention has no backward pass on a CPU")
def test_flex_attention_gives_dense_attention():
    trie = forest(7)
    tensors = inputs(len(trie), len(trie))
    output = attention.sparse_attention(*tensors, ancestor_blocks(torch.tensor(trie.ends).cuda()), 0.3)
    assert_is_dense_attention(output, tensors, ancestors(trie.ends))


@pytest.mark.parametrize("quantization", ["none", "nf4"])
@pytest.mark.parametrize("family", tiny.FAST)
def test_all_kernels_together_give_the_untouched_model_s_gradients(
    family, quantization, tiny_model, questions, monkeypatch
):
    monkeypatch.setattr(attention, "is_unfused", lambda *_: True)
    plan, results = recipe(lora_alpha=12), []
    for fast_path in (True, False):
        model = load(tiny_model(family), quantization=quantization, fast_path=fast_path)
        assert (model.plain_reason is None) == fast_path
        if fast_path:
            fused.fuse_norms(model.model.get_decoder())
        attach_random_adapter(model, plan)
        results.append(loss_and_gradient(model, plan, whole_pass(model, questions)))
    assert max(map(relative_gap, *results, strict=True)) < 1e-4
