import json
import re
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForImageTextToText

from tests import tiny
from tests.speed import gpu


@pytest.mark.slow
def test_it_runs_at_a_tiny_size():
    printed = subprocess.check_output([sys.executable, "-m", "tests.speed.gpu", "--tiny"], text=True)
    figures = {name: json.loads(value) for name, value in re.findall(r"^(\w+): (.*)$", printed, re.MULTILINE)}
    assert figures["training_in_deepspeed"].keys() == figures["training_in_24_gb"].keys()
    assert figures["quantization"] == "nf4" and figures["bf16_gap"]["loss"] < 0.02
    assert figures["evaluation"].keys() == {"generate", "letter"}


def test_its_full_size_is_that_of_qwen2_vl_7b():
    _, config = tiny.qwen(2, gpu.LANGUAGE, gpu.VISION, patch=14)
    with torch.device("meta"):
        assert round(AutoModelForImageTextToText.from_config(config).num_parameters() / 1e9, 2) == 8.29
