"""The sweep file that goes with a built question set."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

RUNS = "runs"
HEADER = """\
# The untrained model, SFT and SAFT on the questions in this folder.
# This small model trains on a CPU, and needs the `text` protocol. With a GPU, try
# Qwen/Qwen2-VL-7B-Instruct, processor {max_pixels: 262144}, lr 2e-5, lora_rank 64 and protocol generate.
"""


def sweep_text(folder: Path, name: str, k: int, sensors: dict[str, Any]) -> str:
    """Paths are absolute, because a sweep reads relative ones from wherever it is started."""
    document = {
        "name": name,
        "output": str(folder / RUNS),
        **({"sensors": sensors} if sensors else {}),
        "model": {"name": "HuggingFaceTB/SmolVLM-256M-Instruct", "processor": {"do_image_splitting": False}},
        "train": {"data": str(folder / "train.jsonl"), "k": k, "lr": 3e-4, "lora_rank": 16, "batch_size": 2},
        "eval": {"benchmarks": {"held-out": str(folder / "test.jsonl")}, "protocol": "text", "blind": True},
        "grid": {"train.objective": ["sft", "dna"]},
    }
    text, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.dump(document, text)
    return HEADER + text.getvalue()
