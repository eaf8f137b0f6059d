"""The path of docs/tutorial.md, on real images with a tiny model."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText

from tests.building.helpers import vsx
from tests.building.test_real_sets import BLADES
from tests.sweeps.harness import Site
from vsx_ray import api

pytestmark = pytest.mark.slow
OPTIONS = ["A dog.", "A person.", "A car."]


def write_conversations(file, frames):
    """Two turns on each drone frame, from its labels."""
    rows = []
    for frame in frames:
        labels = ElementTree.parse(frame.parents[1] / "Annotations" / f"{frame.stem}.xml")
        names = [one.findtext("name").lower() for one in labels.iter("object")]
        turns = ["<image>\nIs there a car?", "Yes." if "car" in names else "No."]
        turns += ["How many people are there?", f"{names.count('person')}."]
        said = [{"from": ["human", "gpt"][place % 2], "value": text} for place, text in enumerate(turns)]
        rows.append({"conversations": said, "images": [str(frame)]})
    Path(file).write_text(json.dumps(rows))


def write_plain_adapter(folder, base):
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=32, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForImageTextToText.from_pretrained(base), config).save_pretrained(folder)


def test_from_labels_and_conversations_to_predictions(shared, tiny_model, monkeypatch):
    sensors, base = shared / "data" / "sensors", tiny_model("qwen2-vl")
    drone = sorted((sensors / "thermal_hit_uav" / "JPEGImages").iterdir())
    with Site() as site:
        monkeypatch.chdir(site.folder)
        monkeypatch.setattr("vsx_ray.prediction.predictor.user_cache_path", lambda _: site.folder / "home")
        vsx("build", sensors / "thermal_dogs_people", "--sensor", "thermal", "-o", "thermal")
        names = [f"--rename={number}={name}" for number, name in enumerate(BLADES)]
        vsx("build", sensors / "xray_baggage_yolo", "--sensor", "xray", *names, "-o", "xray")
        for file in Path().glob("*/t*.jsonl"):  # a few rows of each keep the test short
            file.write_text("".join(file.read_text().splitlines(keepends=True)[:16]))
        write_conversations("chats.json", drone[:40:10])
        write_plain_adapter("earlier", base)
        sweep = {
            "name": "job",
            "output": "runs",
            "model": {"name": base, "dtype": "float32"},
            "train": {
                "data": [
                    "thermal/train.jsonl",
                    "xray/train.jsonl",
                    {"data": "chats.json", "sensor": "thermal"},
                ],
                "objective": "sft",
                "validation": 0.15,
                "lora_rank": 4,
                "batch_size": 8,
                "epochs": 1,
            },
            "search": {"trials": 2, "algorithm": "grid", "space": {"train.lr": [1e-3, 1e-2]}},
            "eval": {
                "benchmarks": {"thermal": "thermal/test.jsonl", "xray": "xray/test.jsonl"},
                "protocol": "text",
                "adapters": {"earlier": "earlier"},
            },
        }
        Path("job.yaml").write_text(json.dumps(sweep))
        site.run("python", "-m", "vsx_ray.sweep", "job.yaml")

        cells = pd.read_csv("runs/job/cells.csv").set_index("objective")
        assert cells.status.to_dict() == dict.fromkeys(["base", "sft", "adapter"], "done")
        assert pd.read_csv("runs/job/trials.csv").chosen.tolist().count(True) == 1
        assert "earlier" in Path("runs/job/table.md").read_text() and not Path("earlier/scores").exists()
        winner = cells.adapter["sft"]
        assert f"{cells.accuracy['sft']:.1f}" in Path(winner, "README.md").read_text()

        # Both adapters give the table's own answers.
        saved = pd.read_parquet("runs/job/predictions.parquet").query("benchmark == 'xray'")
        saved = saved.pivot(index="id", columns="cell", values="predicted_text")
        for objective, sweep_folder in {"sft": None, "adapter": "runs/job"}.items():
            adapter = cells.adapter[objective]
            api.predict(adapter, (), "again.csv", questions="xray/test.jsonl", sweep=sweep_folder)
            again = pd.read_csv("again.csv", dtype=str, keep_default_na=False).set_index("id")
            assert again.answer.to_dict() == saved[cells.cell[objective]].to_dict()
        assert saved["earlier"].tolist() != saved["base"].tolist()

        Path("new").mkdir()
        for frame in drone[-12:]:
            shutil.copy(frame, "new")
        asking = [
            "--question",
            "What is in the image?",
            *(word for one in OPTIONS for word in ("--option", one)),
        ]
        vsx("predict", winner, "new", "--sensor", "thermal", *asking, "-o", "answers.csv")
        answers = pd.read_csv("answers.csv")
        assert answers.image.tolist() == [f"new/{frame.name}" for frame in drone[-12:]]
        assert answers.answer.isin(OPTIONS).all() and answers.probability.between(1 / 3, 1).all()
        assert answers.probability.nunique() == 12
