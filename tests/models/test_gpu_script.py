import json
import re
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForImageTextToText

from tests.speed import shapes


@pytest.mark.slow
def test_it_runs_at_a_tiny_size():
    printed = subprocess.check_output([sys.executable, "-m", "tests.speed.gpu", "--tiny"], text=True)
    figures = {name: json.loads(value) for name, value in re.findall(r"^(\w+): (.*)$", printed, re.MULTILINE)}
    assert figures["engine"] == "Engine" and figures["table6_after_image_minutes_extrapolated"] > 0
    assert figures["quantization"] == "nf4" and figures["bf16_gap"]["loss"] < 0.02
    assert figures["evaluation"].keys() == {"generate", "letter"}


@pytest.mark.parametrize(("shape", "billions"), [(shapes.qwen, 8.29), (shapes.llava, 7.06)])
def test_its_full_sizes_are_those_of_the_real_models(shape, billions):
    _, config = shape()
    with torch.device("meta"):
        assert round(AutoModelForImageTextToText.from_config(config).num_parameters() / 1e9, 2) == billions
