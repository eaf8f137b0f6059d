"""Encoding pictures in batches, ahead of time, and with oneDNN gives the features of one at a time."""

from dataclasses import replace

import pytest
import torch

from tests import tiny
from tests.loaded import load, relative_gap
from vsx_ray.models import attention, encoder, features, onednn
from vsx_ray.models.features import Features
from vsx_ray.storage import Location


def pictures_of(questions):
    """Each one twice, so that some have one shape."""
    distinct = dict.fromkeys(one.picture for one in questions)
    flipped = {"invert": True}
    twins = [
        replace(one, display=one.display.model_copy(update=flipped), key=f"{one.key}i") for one in distinct
    ]
    return [*distinct, *twins]


def one_at_a_time(model, picture):
    with torch.no_grad():
        return encoder.embed(model.family, [model.chat.picture_inputs(picture)])


@pytest.mark.parametrize("family", tiny.FAST)
def test_batches_give_each_picture_its_own_features(family, tiny_model, questions, tmp_path, monkeypatch):
    model, pictures, calls = load(tiny_model(family), fast_path=False), pictures_of(questions), []
    expected = [one_at_a_time(model, picture) for picture in pictures]
    monkeypatch.setitem(features._AT_ONCE, "cpu", (len(pictures), 3))
    encode = model.family.encode
    monkeypatch.setattr(model.family, "encode", lambda inputs: calls.append(1) or encode(inputs))

    Features(model.family, model.chat, Location.of(tmp_path)).encode_missing(pictures)
    from_disk = Features(model.family, model.chat, Location.of(tmp_path))
    from_disk.encode_missing(pictures)

    for picture, alone in zip(pictures, expected, strict=True):
        assert relative_gap(from_disk.embeddings(picture), alone) < 1e-5
    assert len(calls) <= len(pictures) / 2 if model.family.encodes_in_batches else len(calls) == len(pictures)


@pytest.mark.skipif(not onednn.is_available(), reason="needs a CPU with bf16 instructions")
@pytest.mark.parametrize("family", ["smolvlm", "qwen2-vl"])
def test_onednn_gives_torchs_features_and_leaves_the_model_alone(family, tiny_model, questions, monkeypatch):
    model, picture = load(tiny_model(family), dtype="bfloat16", fast_path=False), questions[0].picture
    expected = one_at_a_time(model, picture)
    attention.install(model.model)
    monkeypatch.setattr(attention, "_fused_kernel_is_slow", lambda: True)

    found = Features(model.family, model.chat, None).embeddings(picture)

    assert relative_gap(found.float(), expected.float()) < 3e-2
    assert not any("forward" in vars(module) for module in model.model.modules())
