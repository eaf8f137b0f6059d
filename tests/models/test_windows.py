"""Gemma 3 on the fast path, and the probe that guards it."""

import pytest
import torch

from tests import tiny
from tests.loaded import load
from vsx_ray.models.decoder import Decoder
from vsx_ray.models.families.gemma3 import Gemma3
from vsx_ray.models.families.qwen3_vl import Qwen3VL
from vsx_ray.models.interface import Continuations, Prompt


@pytest.mark.parametrize("window", [3, 200], ids=["within a picture", "wider than a tile"])
def test_both_paths_agree_on_either_side_of_the_window(window, questions, tmp_path):
    model = load(str(tiny.save("gemma3", tmp_path, window=window)))
    assert model.plain_reason is None
    prompts = [
        Prompt("q", (one.picture, "dog " * count + "?")) for one in questions[:2] for count in (1, 160, 230)
    ]
    batch = [Continuations(prompt, ("A dog by the door.", "Two.")) for prompt in prompts]
    fast = model.likelihoods(batch), model.generate(prompts, 8)
    model.path = model.plain
    torch.testing.assert_close(
        torch.tensor(fast[0]), torch.tensor(model.likelihoods(batch)), atol=1e-4, rtol=0
    )
    assert fast[1] == model.generate(prompts, 8)


def test_the_probe_reaches_past_a_window_of_the_published_size(tmp_path, monkeypatch):
    folder, read = str(tiny.save("gemma3", tmp_path, window=1024)), Decoder.block_pass
    assert load(folder).plain_reason is None

    def without_a_window(self, embeddings, positions, blocks, key_positions, *rest):
        return read(self, embeddings, positions, blocks, key_positions + len(key_positions), *rest)

    monkeypatch.setattr(Decoder, "block_pass", without_a_window)
    assert "log-probs differ" in load(folder).plain_reason


def test_the_probe_catches_one_way_pictures_and_lost_deep_features(tiny_model, monkeypatch):
    monkeypatch.setattr(Gemma3, "two_way_pictures", False)
    monkeypatch.setattr(Qwen3VL, "decoder_inputs", lambda self, features, _: (features[:, :64], {}))
    for family in ("gemma3", "qwen3-vl"):
        assert "log-probs differ" in load(tiny_model(family)).plain_reason


def test_pan_and_scan_takes_the_plain_path(tiny_model):
    assert "pan and scan" in load(tiny_model("gemma3"), processor={"do_pan_and_scan": True}).plain_reason
