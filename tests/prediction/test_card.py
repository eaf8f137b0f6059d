"""The model card, and the headline accuracy that it shares with cells.csv."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from tests import tiny
from tests.prediction.sweeps import run_sweep
from vsx_ray import api
from vsx_ray.cli import main
from vsx_ray.report.report import overall
from vsx_ray.report.results import load_report
from vsx_ray.storage import Location


def block(card, language):
    return re.search(rf"```{language}\n(.*?)\n```", card, re.DOTALL)[1]


def one_cell(model, *overrides, **blocks):
    sweep = {
        "output": "out",
        "train": {"data": str(tiny.write_questions(Path("train.jsonl"), 1)), "lora_rank": 4},
        "eval": {
            "benchmarks": {"b": str(tiny.write_questions(Path("test.jsonl"), 1, seed=1))},
            "max_new_tokens": 6,
        },
    }
    Path("s.yaml").write_text(json.dumps(sweep | {"model": {"dtype": "float32"} | model} | blocks))
    return run_sweep("s.yaml", *overrides).manifest.cells[-1]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2-vl", {"processor": {"max_pixels": 24 * 24}, "system_prompt": 'Two "chairs" {here}\n```'}),
        ("smolvlm", {"processor": {"do_image_splitting": False}, "system_prompt": "People."}),
        ("blip2", {"quantization": "none", "dtype": "auto"}),
        ("qwen2-vl", {"lora_tokens": "after_image"}),
        ("smolvlm", {"lora_tokens": "after_image", "system_prompt": "People."}),
        *(
            pytest.param(name, {}, marks=pytest.mark.slow)
            for name in ("internvl", "llava-onevision", "gemma4", "qwen3.5")
        ),
    ],
)
def test_the_cards_own_lines_reply_as_the_adapter_does_here(
    tiny_model, family, settings, monkeypatch, tmp_path
):
    if settings.get("dtype") == "auto":
        monkeypatch.setattr("vsx_ray.models.precision.bf16_is_fast", lambda device: False)
    rule = {"thermal": {"display": {"range": [7000, 9000], "colormap": "inferno"}}}
    model = {"name": tiny_model(family)} | settings
    cell = one_cell(model, f"train.lora_tokens={model.pop('lora_tokens', 'all')}", sensors=rule)
    card = Path(cell.adapter, "README.md").read_text()
    raw = np.random.default_rng(0).integers(6500, 9500, (4, 5), np.uint16).repeat(12, 0).repeat(12, 1)
    Image.fromarray(raw).save("raw.png")
    Path("sensors.yaml").write_text(block(card, "yaml"))
    with pytest.raises(SystemExit, match="0"):
        main(["render", "raw.png", "--sensor", "thermal", "--sensors", "sensors.yaml", "-o", "frame.png"])
    questions = [question for _, question, _ in tiny.QUESTIONS]
    model = api.load(cell.adapter, max_new_tokens=6)
    ours = [model.ask("raw.png", question).reply for question in questions]

    monkeypatch.chdir(cell.adapter)
    exec(block(card, "python"), names := {})
    for module in names["model"].modules():
        module.support_avx512bf16_for_cpu = False  # that kernel takes no layer as small as these
    assert [names["reply"](tmp_path / "frame.png", question) for question in questions] == ours
    with names["model"].disable_adapter():
        assert [names["reply"](tmp_path / "frame.png", question) for question in questions] != ours


def test_a_ported_family_gets_no_lines_that_would_fail(tiny_model):
    card = Path(
        one_cell({"name": tiny_model("internvl2"), "quantization": "none"}).adapter, "README.md"
    ).read_text()
    assert "cannot load this adapter" in card and "```python" not in card


def test_the_card_and_the_cells_give_the_reports_accuracy(swept):
    card = Path(swept.adapter, "README.md").read_text()
    assert YAML().load(card.split("---\n")[1])["library_name"] == "peft" and "train.jsonl" not in card
    for protocol in ("generate", "letter", "text"):
        report = load_report(Location.of(swept.folder / "out" / protocol))
        expected = overall(report.results, "b").set_index("cell").accuracy.to_dict()
        assert report.cells.set_index("cell").accuracy.to_dict() == pytest.approx(expected)
        base, cell = report.manifest.cells
        assert (cell.accuracy, cell.accuracies["b"]) == pytest.approx([expected[cell.cell]] * 2)
        assert re.search(rf"\| {protocol} \| b \| .* \| {cell.accuracy:.1f} \| {base.accuracy:.1f} \|", card)
    assert cell.params["data_hash.train"] in card and "NF4" in card and "Two chairs here." in card


def test_a_card_changes_only_with_the_scores_and_never_once_it_is_edited(tiny_model):
    cell = one_cell({"name": tiny_model("llava"), "quantization": "none"})
    card, folder = Path(cell.adapter, "README.md"), Path(cell.adapter)

    def stamps():
        return {file: file.stat().st_ctime_ns for file in folder.rglob("*")}

    before = stamps()
    assert run_sweep("s.yaml").manifest.cells[-1] == cell and stamps() == before
    run_sweep("s.yaml", "eval.protocol=text")
    assert "| text, image" in card.read_text() and "| generate, " not in card.read_text()

    # Trained again beside its card, it must not depend on that card.
    (folder / "adapter_model.safetensors").unlink()
    run_sweep("s.yaml", "eval.protocol=text")
    card.write_text(edited := card.read_text().replace("## Scores", "My notes\n\n## Scores"))
    weights = stamps()[folder / "adapter_model.safetensors"]
    run_sweep("s.yaml", "eval.protocol=letter")
    assert card.read_text() == edited and stamps()[folder / "adapter_model.safetensors"] == weights
    assert api.load(folder).setup.for_choices().protocol == "letter"
    assert set(pd.read_parquet("out/s/predictions.parquet").cell) == {"base", cell.cell}
