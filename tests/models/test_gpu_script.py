import torch
from transformers import AutoModelForImageTextToText

from tests import tiny
from tests.speed import gpu


def test_it_runs_at_a_tiny_size():
    figures = dict(gpu.measure(small=True))
    assert figures["quantization"] == "nf4" and figures["bf16_gap"]["loss"] < 0.02
    assert figures["evaluation"].keys() == {"generate", "letter"}


def test_its_full_size_is_that_of_qwen2_vl_7b():
    _, config = tiny.qwen(2, gpu.LANGUAGE, gpu.VISION, patch=14)
    with torch.device("meta"):
        assert round(AutoModelForImageTextToText.from_config(config).num_parameters() / 1e9, 2) == 8.29
