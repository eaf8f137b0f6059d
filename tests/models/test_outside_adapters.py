"""Adapters that plain PEFT made reply here as they do there, and leave the base as it was."""

import json
import re
from functools import cache

import pytest
import safetensors.torch
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.loaded import load, recipe, without_bf16
from vsx_ray.data.images import render
from vsx_ray.errors import VsxError
from vsx_ray.models.adapter_fit import lora_settings, require_fit
from vsx_ray.models.adapter_folder import CONFIG, PICKLED_WEIGHTS, WEIGHTS, AdapterFolder
from vsx_ray.models.adapter_loading import read_adapter
from vsx_ray.models.adapters import write_adapter
from vsx_ray.models.export import export
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.loading import round_to_nf4
from vsx_ray.storage import Location

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
LANGUAGE = r".*language_model.*\.(q_proj|v_proj|up_proj)"
KINDS = {
    "rslora": {"use_rslora": True},
    "dora": {"use_dora": True},
    "patterns": {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"layers\.1\..*v_proj": 3}},
    "one layer": {"target_modules": ["q_proj"], "layers_to_transform": [1]},
    "all linear": {"target_modules": "all-linear"},
    "convolution": {"target_modules": ["patch_embed.proj"]},
    "head": {"target_modules": ["lm_head", "q_proj"]},
    "embeddings": {"target_modules": ["embed_tokens", "q_proj"]},
    "saved head": {"modules_to_save": ["lm_head", "norm"]},
    "saved and tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "saved projector": {"modules_to_save": ["merger"]},
    "saved language layer": {"modules_to_save": ["k_proj"]},
    "biases": {"bias": "all", "lora_bias": True},
    "pissa": {"init_lora_weights": "pissa", "use_rslora": True},
    "olora": {"init_lora_weights": "olora"},
}
SEEING = {"all linear", "convolution", "saved projector", "biases"}


def peft_adapter(base, folder, **settings):
    """Saves an adapter with every trainable weight moved, as training would."""
    torch.manual_seed(0)
    config = LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": LANGUAGE} | settings)
    model = get_peft_model(AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32), config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.05 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(folder)
    return Location.of(folder)


def rewrite(folder, tensors=lambda saved: saved, **settings):
    saved = safetensors.torch.load((folder / WEIGHTS).read())
    (folder / WEIGHTS).write(safetensors.torch.save(tensors(saved)))
    (folder / CONFIG).write(json.dumps(json.loads((folder / CONFIG).read()) | settings).encode())


@pytest.fixture(scope="module")
def tied(tiny_model, tmp_path_factory):
    """A Qwen2-VL whose head is its embeddings, as the 2B model's is."""
    folder, original = tmp_path_factory.mktemp("tied"), load(tiny_model("qwen2-vl"), fast_path=False)
    model = original.model
    model.config.tie_word_embeddings = model.config.text_config.tie_word_embeddings = True
    model.lm_head.weight = model.get_input_embeddings().weight
    model.save_pretrained(folder)
    original.family.processor.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return cache(lambda base: load(base, Location.of(tmp_path_factory.mktemp("cache"))))


@pytest.fixture
def asked(questions):
    return [
        Continuations(Prompt(one.id, (one.picture, one.question)), (one.answer,)) for one in questions[1:3]
    ]


def scores(model, asked):
    return torch.tensor([one.logprob for (one,) in model.likelihoods(asked)])


@torch.no_grad()
def scores_in_plain_peft(base, folder, chat, asked):
    model = AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    model = (PeftModel.from_pretrained(model, folder.uri) if folder else model).eval()
    sums = []
    for (one,) in map(chat.exchange, asked):
        inputs = {name: value.cpu() for name, value in chat.inputs([one]).items()}
        logprobs = model(**inputs).logits[0, -one.scored - 1 : -1].log_softmax(-1)
        sums.append(logprobs.gather(1, inputs["input_ids"][0, -one.scored :, None]).sum())
    return torch.stack(sums)


@pytest.mark.parametrize("kind", KINDS)
def test_it_scores_as_in_plain_peft_and_comes_off_whole(kind, tied, loaded, asked, tmp_path):
    model, folder = loaded(tied), peft_adapter(tied, tmp_path / "adapter", **KINDS[kind])
    model.use_adapter(None)
    before = scores(model, asked)  # which fills the feature cache
    weights = {name: (one, one.clone()) for name, one in model.model.state_dict(keep_vars=True).items()}
    require_fit(AdapterFolder.read(folder), model.source)

    model.use_adapter(folder)
    expected = scores_in_plain_peft(tied, folder, model.chat, asked)
    assert model.plain_reason is None
    assert model.features.live == (kind in SEEING)
    assert (expected - before).abs().max() > 1e-3
    torch.testing.assert_close(scores(model, asked), expected, atol=1e-4, rtol=0)

    model.use_adapter(None)
    after = model.model.state_dict(keep_vars=True)
    assert after.keys() == weights.keys()
    assert all(after[name] is one and torch.equal(one, copy) for name, (one, copy) in weights.items())
    assert torch.equal(scores(model, asked), before)


@pytest.mark.parametrize("method", ["SFT", "DPO"])
def test_what_a_run_of_trl_saves_scores_as_in_plain_peft(method, tied, loaded, questions, asked, tmp_path):
    import trl
    from datasets import Dataset

    model, one = loaded(tied), questions[0]
    answers = {"completion": one.answer} if method == "SFT" else {"chosen": one.answer, "rejected": "no"}
    prompt = f"<|vision_start|><|image_pad|><|vision_end|>{one.question}"
    options = {"max_length": None, "use_cpu": True, "bf16": False, "report_to": []}
    trainer = getattr(trl, f"{method}Trainer")(
        AutoModelForImageTextToText.from_pretrained(tied, dtype=torch.float32),
        args=getattr(trl, f"{method}Config")(str(tmp_path), max_steps=2, learning_rate=0.01, **options),
        train_dataset=Dataset.from_list([{"prompt": prompt, "images": [render(one.picture)], **answers}]),
        processing_class=AutoProcessor.from_pretrained(tied),
        peft_config=LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()
    trainer.save_model()

    before = scores_in_plain_peft(tied, None, model.chat, asked)
    for folder in map(Location.of, (tmp_path, tmp_path / "checkpoint-2")):
        require_fit(AdapterFolder.read(folder), model.source)
        model.use_adapter(folder)
        expected = scores_in_plain_peft(tied, folder, model.chat, asked)
        assert (expected - before).abs().max() > 1e-3
        torch.testing.assert_close(scores(model, asked), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["smolvlm", "gemma3", "qwen3-vl"])
def test_other_families_with_every_kind_of_layer_adapted(family, tiny_model, loaded, asked, tmp_path):
    base, layers = tiny_model(family), r".*(q_proj|down_proj|qkv|fc1|lm_head|embed_tokens)"
    model, folder = (
        loaded(base),
        peft_adapter(base, tmp_path, target_modules=layers, modules_to_save=["k_proj"]),
    )
    scores(model, asked)
    model.use_adapter(folder)
    expected = scores_in_plain_peft(base, folder, model.chat, asked)
    assert model.plain_reason is None
    torch.testing.assert_close(scores(model, asked), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "kind", ["dora", "head", "embeddings", "saved head", "saved language layer", "pissa"]
)
def test_its_export_scores_as_it_does(kind, tied, loaded, asked, tmp_path, monkeypatch):
    monkeypatch.setattr("vsx_ray.config.model.ModelSettings.weight_dtype", "float32")
    folder, chat = peft_adapter(tied, tmp_path / "adapter", **KINDS[kind]), loaded(tied).chat
    export(folder, tmp_path / "merged", "float32")
    merged = scores_in_plain_peft(tmp_path / "merged", None, chat, asked)
    torch.testing.assert_close(merged, scores_in_plain_peft(tied, folder, chat, asked), atol=1e-4, rtol=0)


def test_an_update_to_a_bias_that_the_base_lacks_cannot_be_exported(tied, tmp_path):
    with pytest.raises(VsxError, match="no bias"):
        export(peft_adapter(tied, tmp_path / "adapter", lora_bias=True), tmp_path / "merged", "float32")


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.3), ("auto", 0.03)])
def test_it_scores_as_in_plain_peft_on_a_4_bit_base(
    dtype, tolerance, tied, loaded, asked, tmp_path, monkeypatch
):
    without_bf16(monkeypatch)
    packed, rounded = load(tied, quantization="nf4", dtype=dtype), tmp_path / "rounded"
    whole = AutoModelForImageTextToText.from_pretrained(tied, dtype=torch.bfloat16)
    round_to_nf4(packed.source.family, whole)
    whole.save_pretrained(rounded)
    before = scores(packed, asked)
    for kind in ("dora", "embeddings", "saved language layer", "saved projector", "biases"):
        folder = peft_adapter(tied, tmp_path / kind, **KINDS[kind])
        packed.use_adapter(folder)
        expected = scores_in_plain_peft(rounded, folder, loaded(tied).chat, asked)
        assert (scores(packed, asked) - expected).abs().max() < tolerance, kind
        assert (before - expected).abs().max() > 0.03, kind
    packed.use_adapter(None)
    assert torch.equal(scores(packed, asked), before)


EARLIER_NAMES = {
    "Qwen2-VL before 4.52": (
        "qwen2-vl",
        {r"model\.language_model\.": "model.", r"model\.visual\.": "visual."},
    ),
    "LLaVA before 4.52": (
        "llava",
        {
            r"model\.language_model\.": "language_model.model.",
            r"model\.vision_tower\.": "vision_tower.vision_model.",
            r"model\.multi_modal_projector\.": "multi_modal_projector.",
            r"lm_head\.": "language_model.lm_head.",
        },
    ),
    "LLaVA in 4.52": ("llava", {r"model\.vision_tower\.": "model.vision_tower.vision_model."}),
}


@pytest.mark.parametrize("version", EARLIER_NAMES)
def test_the_names_of_earlier_transformers_in_a_bin_file(version, tiny_model, loaded, asked, tmp_path):
    family, changes = EARLIER_NAMES[version]
    base = tiny_model(family)
    folder = peft_adapter(
        base, tmp_path, target_modules=["q_proj", "qkv", "linear_1"], modules_to_save=["lm_head"]
    )
    expected = scores_in_plain_peft(base, folder, loaded(base).chat, asked)

    def earlier(name):
        for present, old in changes.items():
            if (changed := re.sub(rf"(?<=^base_model\.model\.){present}", old, name)) != name:
                return changed
        return name

    saved = safetensors.torch.load((folder / WEIGHTS).read())
    assert set(map(earlier, saved)) != saved.keys()
    torch.save({earlier(name): one for name, one in saved.items()}, (folder / PICKLED_WEIGHTS).uri)
    (folder / WEIGHTS).delete()
    loaded(base).use_adapter(folder)
    torch.testing.assert_close(scores(loaded(base), asked), expected, atol=1e-4, rtol=0)


def without(word):
    return lambda saved: {name: one for name, one in saved.items() if word not in name}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"tensors": lambda saved: saved | {"base_model.model.x.lora_A.weight": torch.ones(1)}},
            "no such layer",
        ),
        ({"tensors": without("layers.1.")}, "has nothing for it"),
        ({"tensors": without("lm_head")}, "lm_head.weight: .* has nothing for it"),
        ({"tensors": without("lora_B")}, "has lora_A.weight where"),
        ({"tensors": without("lora_")}, "no LoRA tensors"),
        ({"tensors": lambda saved: {name: one / 0 for name, one in saved.items()}}, "diverged"),
        ({"tensors": lambda saved: {name: one.repeat(2, 1) for name, one in saved.items()}}, "has the shape"),
        ({"target_modules": ["q_proj"]}, "not among the target_modules"),
        ({"use_dora": True}, "lora_magnitude_vector"),
        ({"r": 5}, "the model and the rank"),
        ({"r": 4.0}, "r cannot be 4.0"),
        ({"lora_alpha": None}, "lora_alpha cannot be"),
        ({"alpha_pattern": {"q_proj": float("nan")}}, "q_proj cannot be nan"),
        ({"use_rslora": "false"}, "use_rslora cannot be 'false'"),
        ({"target_modules": "("}, "PEFT cannot use"),
        ({"peft_type": "IA3"}, "Only LoRA"),
        ({"layer_replication": [[0, 1]]}, "sets layer_replication"),
        ({"init_lora_weights": "pissa_niter_16"}, "pissa_convert"),
    ],
)
def test_nothing_is_dropped_or_made_up(change, message, tied, loaded, asked, tmp_path):
    model, folder = loaded(tied), peft_adapter(tied, tmp_path, modules_to_save=["lm_head"])
    model.use_adapter(None)
    before = scores(model, asked)
    rewrite(folder, **change)
    with pytest.raises(VsxError, match=message):
        model.use_adapter(folder)
    assert torch.equal(scores(model, asked), before)


def test_a_bin_file_may_hold_nothing_but_tensors(tied, loaded, tmp_path):
    folder = peft_adapter(tied, tmp_path)
    (folder / WEIGHTS).delete()
    torch.save({"settings": LoraConfig()}, (folder / PICKLED_WEIGHTS).uri)
    with pytest.raises(VsxError, match="tensors alone"):
        loaded(tied).use_adapter(folder)


@pytest.mark.parametrize(
    ("kind", "targets", "is_plain"),
    [
        ("patterns", ["language"], True),
        ("dora", ["language"], False),
        ("all linear", ["language", "projector", "vision"], False),
        ("saved head", ["language"], False),
        ("biases", ["language"], False),
    ],
)
def test_one_that_is_continued_is_written_out_whole(kind, targets, is_plain, tied, loaded, asked, tmp_path):
    model, folder = loaded(tied), peft_adapter(tied, tmp_path / "first", **KINDS[kind])
    settings, plain = lora_settings(AdapterFolder.read(folder), model.source)
    assert (settings["train.lora_rank"], settings["train.lora_targets"], plain) == (4, targets, is_plain)

    model.use_adapter(None)
    model.attach(read_adapter(model.model, folder, recipe().train))
    trainable = {name: one for name, one in model.adapter.named_parameters() if one.requires_grad}
    assert trainable and all(".lora_" in name for name in trainable)
    write_adapter(model.adapter, trainable, model.source, second := Location.of(tmp_path / "second"))
    expected = scores_in_plain_peft(tied, folder, model.chat, asked)
    assert torch.equal(scores_in_plain_peft(tied, second, model.chat, asked), expected)
    model.use_adapter(second)
    torch.testing.assert_close(scores(model, asked), expected, atol=1e-4, rtol=0)
