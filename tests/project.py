"""A user's folder with a sweep file, data and a model that is never loaded, for tests of planning and storing."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from vsx_ray.api import load_sweep
from vsx_ray.experiment.plan import Plan
from vsx_ray.models.interface import Completion, Likelihood


def write_questions(file, images, first=0):
    """Two questions on each of some images that do not look alike. Neither Pillow's nor NumPy's version matters."""
    file = Path(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(first, first + images):
        levels = [pow(index + 2, place + 7, 65521) % 256 for place in range(64)]
        blocks = np.array(levels, np.uint8).reshape(8, 8)
        Image.fromarray(blocks.repeat(4, 0).repeat(4, 1)).convert("RGB").save(file.parent / f"{index}.png")
        for task in ("existence", "counting"):
            answers = [f"{word} {index}" for word in ("One", "Two", "Three", "Four")]
            rows.append(
                {"id": f"{task}-{index}", "image": f"{index}.png", "sensor": ["thermal", "xray"][index % 2]}
                | {
                    "task": task,
                    "question": f"What of {task}?",
                    "answer": answers[0],
                    "negatives": answers[1:],
                }
            )
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_project(folder):
    write_questions(folder / "data" / "train.jsonl", 8)
    write_questions(folder / "data" / "test.jsonl", 3, first=100)
    write_questions(folder / "data" / "held.jsonl", 2, first=200)
    (folder / "model").mkdir()
    (folder / "model" / "config.json").write_text("{}")
    (folder / "model" / "model.safetensors").write_text("weights")
    sweep = {"model": {"name": "model"}, "train": {"data": "data/train.jsonl"}, "output": "out"}
    (folder / "s.yaml").write_text(json.dumps(sweep | {"eval": {"benchmarks": {"b": "data/test.jsonl"}}}))


def write_adapter(folder, weights="weights", **settings):
    Path(folder).mkdir(parents=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": "model"} | settings
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    Path(folder, "adapter_model.safetensors").write_text(weights)


def describe_adapters(monkeypatch, is_plain=True):
    """In place of holding each against the model, which has no layers here."""
    own = {"lora_rank": 8, "lora_alpha": 16, "lora_targets": ["language"], "lora_tokens": "all"}
    described = {f"train.{key}": value for key, value in own.items()}, is_plain
    monkeypatch.setattr("vsx_ray.experiment.given_adapters._lora_settings", lambda *_: described)


def plan(*overrides):
    return Plan.of(load_sweep("s.yaml", overrides))


def edit(file, change):
    rows = [json.loads(line) for line in Path(file).read_text().splitlines()]
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in change(rows)))


def finish(job, weights=b"weights", device="cpu, float32"):
    (job.adapter / "adapter_model.safetensors").write(weights)
    job.finish({"steps": [{"step": 1, "loss": 1.0}], "train_seconds": 1.0, "device": device})


class Echo:
    """Gives one reply to everything, and keeps what it was asked."""

    plain_reason = None

    def __init__(self, reply="A", cut_off=False, arithmetic="cpu, float32"):
        self.completion, self.arithmetic, self.asked = Completion(reply, cut_off), arithmetic, []

    def generate(self, prompts, max_new_tokens):
        self.asked += prompts
        return [self.completion] * len(prompts)

    def likelihoods(self, batch):
        self.asked += batch
        return [[Likelihood(-1.0 - place, 1) for place, _ in enumerate(one.answers)] for one in batch]


def evaluate(planned, model=None):
    """Asks what is missing, and returns how many requests that was."""
    model = model or Echo()
    for shard in planned.missing_shards():
        shard.run(model, planned.replies)
    return len(model.asked)
