"""A checkpoint loads whole or not at all, through the family that its config.json names."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from tests.loaded import attach_random_adapter, load, recipe, source
from vsx_ray import api
from vsx_ray.cli import app
from vsx_ray.config.plugins import Plugins
from vsx_ray.errors import VsxError
from vsx_ray.identity import model_content, model_key
from vsx_ray.models.adapters import write_adapter
from vsx_ray.models.families.llava import Llava
from vsx_ray.models.provenance import Provenance
from vsx_ray.storage import Location

PLUGIN = """
from transformers import LlavaConfig, LlavaForConditionalGeneration, LlavaProcessor
from vsx_ray import api

class Polite(api.Family):
    has_fast_path = True
    model_class = LlavaForConditionalGeneration

    @classmethod
    def load_config(cls, source):
        return LlavaConfig.from_dict(source.config | {"model_type": "llava"})

    @classmethod
    def load_processor(cls, source):
        return LlavaProcessor.from_pretrained(**source.pretrained)

    def render(self, parts, answer):
        return super().render([*parts, "Please."], answer)

api.register_family("polite", Polite)
"""


@pytest.fixture
def folder(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model("llava"), tmp_path / "model"))


@pytest.fixture
def plugin(folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    foreign = {"model_type": "polite", "auto_map": {"AutoConfig": "absent.Config"}}
    (folder / "config.json").write_text(json.dumps(config | foreign))
    (file := tmp_path / "plugin.py").write_text(PLUGIN)
    return file


def planned(folder, plugin):
    with Plugins.run([str(plugin)]).active():
        return source(str(folder))


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_missing_unused_and_misshapen_tensors_are_all_named(quantization, folder):
    weights = load_file(folder / "model.safetensors")
    del weights[next(name for name in weights if name.endswith("layers.1.mlp.up_proj.weight"))]
    weights[next(name for name in weights if name.endswith("layers.0.mlp.down_proj.weight"))] = torch.ones(
        128, 64
    )
    save_file(weights | {"value_head.weight": torch.ones(2)}, folder / "model.safetensors")
    with pytest.raises(
        VsxError, match=r"lacks.*1\.mlp\.up_proj.*no use.*value_head.*shape.*0\.mlp\.down_proj"
    ):
        load(str(folder), quantization=quantization)


def test_a_family_may_excuse_a_tensor(folder, monkeypatch):
    file = folder / "model.safetensors"
    save_file(load_file(file) | {"value_head.weight": torch.ones(2)}, file)
    monkeypatch.setattr(Llava, "unused_tensors", (r"^value_head\.",))
    load(str(folder), fast_path=False)


def test_a_plugin_s_family_works_in_a_process_that_never_saw_the_plugin(folder, plugin, questions):
    sent = cloudpickle.dumps((planned(folder, plugin), questions[0].picture))
    plugin.unlink()
    worker = """
import pickle, sys, torch
from vsx_ray.models.interface import Prompt
from vsx_ray.models.local import LocalModel
source, picture = pickle.load(sys.stdin.buffer)
model = LocalModel.load(source, None, torch.device("cpu"))
assert model.plain_reason is None
assert model.chat.opening(Prompt("q", (picture, "Who?"))).text.endswith("Who? Please. ASSISTANT:")
"""
    subprocess.run([sys.executable, "-c", worker], input=sent, check=True)
    with pytest.raises(VsxError, match="needs to run code"):
        load(str(folder))


@pytest.mark.parametrize(
    ("old", "new"), [("Please.", "Now!"), ("= True", "= False"), ("api.Family", "Llava")]
)
def test_a_plugin_s_code_is_part_of_every_key(old, new, folder, plugin, tmp_path):
    def keys(code):
        plugin.write_text(f"from vsx_ray.models.families.llava import Llava\n{code}")
        model = planned(folder, plugin)
        return model_key(model), model.feature_folder(Location.of(tmp_path), model.family, "cpu, float32")

    assert keys(PLUGIN) == keys(PLUGIN)
    assert not set(keys(PLUGIN)) & set(keys(PLUGIN.replace(old, new)))


def test_only_families_whose_prompts_changed_join_the_key(tiny_model):
    assert "family" not in model_content(source(tiny_model("llava"))) | model_content(
        source(tiny_model("gemma3"))
    )
    assert "family" in model_content(source(tiny_model("llava-onevision")))


def test_a_built_in_family_cannot_be_replaced_and_a_family_is_a_class():
    with pytest.raises(VsxError, match="llava is a built-in model family"):
        api.register_family("llava", api.Family)
    with pytest.raises(VsxError, match="must be a subclass"):
        api.register_family("polite", "Polite")


def test_an_adapter_asks_for_the_plugin_that_it_was_trained_with(folder, plugin, tmp_path):
    adapter = Location.of(tmp_path / "adapter")
    with Plugins.run([str(plugin)]).active():
        model = load(str(folder), fast_path=False)
    attach_random_adapter(model, recipe())
    write_adapter(model.adapter, dict(model.adapter.named_parameters()), model.source, adapter)
    Provenance(model=model.source.pinned, displays={}, plugin_family=model.source.plugin_family).write(
        adapter
    )
    with pytest.raises(VsxError, match="--plugin"):
        api.export(adapter.uri, tmp_path / "merged")
    with pytest.raises(VsxError, match="--plugin"):
        api.ask(tmp_path / "any.png", "Who?", sensor="rgb", adapters=[adapter.uri])
    result = CliRunner().invoke(
        app, ["export", adapter.uri, "-o", str(tmp_path / "merged"), "--plugin", str(plugin)]
    )
    assert result.exit_code == 0, result.exception
