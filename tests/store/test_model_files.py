"""A model's identity, and its caches', against changes to its files and to our code."""

import json
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest

from vsx_ray.config.model import ModelSettings
from vsx_ray.errors import VsxError
from vsx_ray.identity import model_key
from vsx_ray.models.source import resolve
from vsx_ray.storage import Location


def source(name="model", **settings):
    return resolve(ModelSettings(name=name, **settings), Location.of("out/cache"))


@pytest.fixture
def hub(folder, monkeypatch):
    """Puts a commit in an offline hub cache, and makes it the newest."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder / "hub"))

    def commit(repository, digit, files):
        home = folder / "hub" / f"models--{repository.replace('/', '--')}"
        snapshot = {f"snapshots/{digit * 40}/{name}": text for name, text in files.items()}
        for name, text in {"refs/main": digit * 40, **snapshot}.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)

    return commit


def test_a_folder_that_is_rewritten_during_a_run_is_refused():
    planned, cache = source(), Location.of("out/cache")
    Path("model/model.safetensors").write_text("weights")
    planned.require_unchanged(cache)
    Path("model/model.safetensors").write_text("Weights")
    with pytest.raises(VsxError, match="not those that this run started with"):
        planned.require_unchanged(cache)


def test_a_released_adapter_still_finds_a_base_that_has_subfolders():
    released = source().revision
    Path("model/templates").mkdir()
    Path("model/templates/chat.jinja").write_text("")
    assert source(revision=released).revision == source().revision != released
    with pytest.raises(VsxError, match="not the revision 123"):
        source(revision="123")


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("config.json", {"auto_map": {"AutoModel": "lab/code--own.Model"}}),
        ("config.json", {"vision_config": {"auto_map": {"AutoModel": "lab/code--own.Tower"}}}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["lab/code--own.Slow", None]}}),
    ],
)
def test_code_from_another_repository_is_part_of_the_model(hub, file, config):
    hub("lab/model", "a", {"config.json": "{}", file: json.dumps(config)})
    hub("lab/code", "b", {"own.py": ""})
    planned, distrusted = source("lab/model", trust_remote_code=True), model_key(source("lab/model"))
    assert planned.remote_code == {"lab/code": "b" * 40}
    planned.require_unchanged(None)
    hub("lab/code", "c", {"own.py": "edited"})
    assert model_key(source("lab/model", trust_remote_code=True)) != model_key(planned)
    assert model_key(source("lab/model")) == distrusted
    with pytest.raises(VsxError, match="not those that this run started with"):
        planned.require_unchanged(None)


def test_trusting_a_hub_model_that_has_no_code_changes_nothing(hub):
    hub("lab/model", "a", {"config.json": "{}"})
    assert model_key(source("lab/model", trust_remote_code=True)) == model_key(source("lab/model"))


def test_features_and_verdicts_follow_the_family_s_code_the_device_and_the_quantisation(monkeypatch):
    def names(code="pass", arithmetic="cpu, float32", **settings):
        Path("family.py").write_text(f"class Family:\n    {code}\n")
        module = ModuleType("family")
        module.__file__ = "family.py"
        monkeypatch.setitem(sys.modules, "family", module)
        family = type("Child", (runpy.run_path("family.py", run_name="family")["Family"],), {})
        model, cache = source(**settings), Location.of("out/cache")
        return model.feature_folder(cache, family, arithmetic), model.verdict_file(cache, family, arithmetic)

    def moved(**changes):
        return [old != new for old, new in zip(names(), names(**changes), strict=True)]

    assert moved(max_tokens=9) == [False, False]
    assert moved(code="edited = True") == [True, True]
    assert moved(arithmetic="NVIDIA L40S, bfloat16") == [True, True]
    assert moved(dtype="float32") == moved(processor={"max_pixels": 9}) == [True, True]
    assert moved(quantization="none") == [False, True]


@pytest.mark.parametrize("text", ["{", "[]"])
def test_a_damaged_config_is_named(text):
    Path("model/config.json").write_text(text)
    with pytest.raises(VsxError, match=r"config\.json"):
        source()
