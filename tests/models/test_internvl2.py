"""InternVL2 and Phantom against their authors' code, whose results tests/oracles/internvl2.py wrote down."""

import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

from tests.loaded import attach_random_adapter, load, loss_and_gradient, recipe, source, whole_pass
from tests.models.test_footprint import Allocations, measured, stack, storages
from tests.oracles import internvl2_cases as cases
from tests.ported import internvl2, phantom
from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.models.families import phantom_attention
from vsx_ray.models.footprint import Footprint, PassSize, worker_bytes
from vsx_ray.models.interface import Prompt
from vsx_ray.models.loading import load_processor, load_skeleton, load_weights
from vsx_ray.storage import Location
from vsx_ray.training.memory import recomputing

THEIRS = json.loads(cases.VALUES.read_text())
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    @cache
    def model(name):
        folder = tmp_path_factory.mktemp(name)
        cases.CHECKPOINTS[name](folder)
        return load(str(folder))

    return model


@pytest.fixture(scope="module")
def prompts(tmp_path_factory):
    folder, made = Location.of(tmp_path_factory.mktemp("pictures")), []
    for index, (size, question) in enumerate(cases.QUESTIONS):
        file = folder / f"{index}.png"
        cases.picture(size).save(file.uri)
        made.append(Prompt(str(index), (Picture(file, Display(), str(index)), question)))
    return made


@torch.no_grad()
def noted(model, prompt):
    inputs = model.chat.inputs([model.chat.opening(prompt)])
    return cases.note(inputs["input_ids"][0], inputs["pixel_values"].cpu(), model.model(**inputs).logits[0])


@pytest.mark.parametrize("name", THEIRS)
def test_tokens_pixels_and_logits_are_the_authors(name, loaded, prompts):
    for prompt, theirs in zip(prompts, THEIRS[name]["answers"], strict=True):
        ours = noted(loaded(name), prompt)
        assert (ours["ids"], ours["pixels"]) == (theirs["ids"], theirs["pixels"])
        assert ours["logits"] == pytest.approx(theirs["logits"], abs=1e-4)


@pytest.mark.parametrize("name", THEIRS)
def test_greedy_replies_are_the_authors_on_both_paths(name, loaded, prompts):
    model, theirs = loaded(name), [one["reply"] for one in THEIRS[name]["answers"]]
    assert model.plain_reason is None and all(theirs)
    assert model.chat.stop_tokens == THEIRS[name]["stop"]
    # The prompts differ in length, so the plain path pads one on the left.
    openings = [model.chat.opening(prompt) for prompt in prompts]
    for path in (model.path, model.plain):
        replies = path.generate([openings], cases.NEW_TOKENS)
        assert [model.chat.decode(reply).text.strip() for reply in replies] == theirs


@pytest.mark.parametrize("name", THEIRS)
def test_awkward_texts_and_sizes_are_treated_as_the_authors_do(name, loaded):
    family = loaded(name).family
    tokenizer = family.processor.tokenizer
    for text, theirs in zip(cases.TEXTS, THEIRS[name]["texts"], strict=True):
        assert tokenizer(text, add_special_tokens=False).input_ids == theirs["ids"]
        assert tokenizer.decode(theirs["ids"], skip_special_tokens=True) == theirs["decoded"]
    assert [family.tiling(*size, {}) for size in cases.SIZES] == THEIRS[name]["tiles"]


@pytest.mark.parametrize("part", ["query", "key", "value"])
def test_the_comparison_notices_a_missing_phantom_step(part, loaded, prompts, monkeypatch):
    model = loaded("phantom")
    for layer in model.model.modules():
        if isinstance(layer, phantom_attention.PhantomAttention):
            monkeypatch.setattr(
                getattr(layer, f"xattn_{part}_phantom"), "forward", lambda states, _: 0 * states
            )
    theirs = THEIRS["phantom"]["answers"][1]["logits"]
    assert noted(model, prompts[1])["logits"] != pytest.approx(theirs, abs=1e-2)


def test_phantom_s_small_layers_are_neither_quantised_nor_adapted(tiny_model):
    model = load(tiny_model("phantom"), quantization="nf4")
    attach_random_adapter(model, recipe(lora_targets=["language", "projector", "vision"]))
    ours, stored = (
        torch.cat([weight.flatten().cpu() for name, weight in sorted(weights.items()) if "phantom" in name])
        for weights in (model.model.state_dict(), load_file(Path(tiny_model("phantom"), "model.safetensors")))
    )
    assert torch.equal(ours, stored)
    assert model.model.get_decoder().layers[0].self_attn.k_proj.base_layer.weight.quant_state


@pytest.fixture(scope="module")
def proportioned(tmp_path_factory):
    """A Phantom with the 7B model's proportions."""
    folder = tmp_path_factory.mktemp("proportioned")
    with patch.multiple(internvl2, WIDTH=256, INNER=896, HEADS=8, LAYERS=4):
        phantom.save(folder)
    return str(folder)


def test_phantom_allocates_what_is_planned_in_decoding(proportioned, questions):
    model = load(proportioned, quantization="nf4")
    prompts = [Prompt(one.id, (one.picture, one.question)) for one in questions]
    model.pass_tokens, openings = 256, [[model.chat.opening(prompt)] for prompt in prompts]
    sizes = [model.path.size(openings[run]) for run in model.path.passes(openings, 256)]
    planned = model.footprint.decoding(sizes, len(prompts), 4) - model.footprint.idle()
    _, working = measured(model, lambda: model.generate(prompts, 4))
    assert working < planned < 1.4 * working


@pytest.mark.parametrize("recompute", [False, True])
def test_phantom_allocates_what_is_planned_in_training(recompute, proportioned, questions):
    model, plan = load(proportioned, quantization="nf4"), recipe()
    batch = whole_pass(model, questions[:6])
    planned = model.training_bytes(batch.exchanges, plan.train, recompute) - model.footprint.idle()
    attach_random_adapter(model, plan)
    with recomputing(model.model, recompute):
        _, working = measured(model, lambda: loss_and_gradient(model, plan, batch))
    assert working < planned < 1.4 * working


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_loading_holds_no_second_copy(quantization, proportioned):
    original = source(proportioned, quantization=quantization, dtype="bfloat16")
    with Allocations() as allocations, patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"):
        model = load_weights(original, CPU)
    weights = sum(storage.nbytes() for storage in set(storages(model.state_dict())))
    assert allocations.peak == pytest.approx(weights, rel=0.1)


@pytest.mark.parametrize(("name", "billions", "kib"), [("internvl2", 8.075, 128), ("phantom", 8.082, 256)])
def test_the_published_sizes(name, billions, kib, tiny_model):
    """InternVL2-8B has 8.08 billion weights, and Phantom-7B's files are 16.16 GB of bf16."""
    small = source(tiny_model(name), quantization="nf4", dtype="bfloat16")
    language = stack(32, 4096, 14336, 32, num_key_value_heads=8, vocab_size=92553)
    vision = stack(24, 1024, 4096, 16, image_size=448, patch_size=14)
    sizes = {"llm_config": language, "vision_config": vision}
    real = replace(small, config=small.config | {key: small.config[key] | sizes[key] for key in sizes})
    assert round(load_skeleton(real).num_parameters() / 1e9, 3) == billions

    footprint, size = Footprint.of(real.architecture, real.settings, False), PassSize(8192, 2000, 0)
    two, one = (footprint.decoding([size] * count, 4, 1) for count in (2, 1))
    assert two - one == 8192 * kib * 1024
    span = (13 if name == "internvl2" else 7) * 256 + 200
    for train in (None, recipe(lora_rank=64).train):
        assert worker_bytes(real, train, memory=24e9, span=span) < 0.95 * 24e9


def exported(name, folder, **settings):
    original = source(name, **settings)
    processor, options = load_processor(original)
    vars(processor.image_processor).update(options)
    original.family.export(original, load_weights(original, CPU), processor, folder)


def test_phantom_is_exported_in_its_original_layout_with_its_tiling(tiny_model, tmp_path):
    exported(tiny_model("phantom"), tmp_path, processor={"max_patches": 2})
    ours, theirs = (
        load_file(Path(folder, "model.safetensors")) for folder in (tmp_path, tiny_model("phantom"))
    )
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    assert load_processor(source(str(tmp_path)))[0].image_processor.max_patches == 2


@pytest.mark.parametrize("name", ["internvl2.5-large-tower", "internvl2-qwen2"])
def test_plain_transformers_gets_the_authors_results_from_an_export(name, loaded, tmp_path):
    exported(loaded(name).source.name, tmp_path)
    model = AutoModelForImageTextToText.from_pretrained(tmp_path)
    processor = load_processor(source(str(tmp_path)))[0]
    (size, question), theirs = cases.QUESTIONS[0], THEIRS[name]["answers"][0]
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    inputs = processor(text=text, images=cases.picture(size), return_tensors="pt")

    ours = cases.note(inputs["input_ids"][0], inputs["pixel_values"], model(**inputs).logits[0])

    assert (ours["ids"], ours["pixels"]) == (theirs["ids"], theirs["pixels"])
    assert ours["logits"] == pytest.approx(theirs["logits"], abs=1e-4)
    assert model.generation_config.eos_token_id == THEIRS[name]["stop"]


def rewrite(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", lambda c: c["llm_config"].update(architectures=["Phi3ForCausalLM"]), "built on Phi3"),
        ("config.json", lambda c: c.update(ps_version="v1"), "ps_version: v1"),
        ("config.json", lambda c: c.update(template="vicuna_v1.1"), "template vicuna_v1.1"),
        ("config.json", lambda c: c.pop("vision_config"), "has no 'vision_config'"),
        ("config.json", lambda c: c.update(image_token_index=7), "different ids"),
        ("tokenizer_config.json", lambda c: c["added_tokens_decoder"].popitem(), "lacks <IMG_CONTEXT>"),
        ("tokenizer_config.json", dict.clear, "does not list"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(file, change, cause, tmp_path):
    internvl2.save(tmp_path)
    rewrite(tmp_path / file, change)
    with pytest.raises(VsxError, match=cause):
        load_processor(source(str(tmp_path)))


def test_a_git_lfs_pointer_in_place_of_the_tokenizer_is_refused(tmp_path):
    phantom.save(tmp_path)
    (tmp_path / "tokenizer.model").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(VsxError, match="not a SentencePiece model"):
        load_processor(source(str(tmp_path)))


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_a_fused_matrix_of_the_wrong_shape_is_refused(quantization, tmp_path):
    internvl2.save(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    name = "language_model.model.layers.1.attention.wqkv.weight"
    save_file(tensors | {name: tensors[name][:-32].clone()}, tmp_path / "other")
    (tmp_path / "other").replace(tmp_path / "model.safetensors")
    with pytest.raises(VsxError, match=r"layers\.1\.self_attn\.q_proj"):
        load_weights(source(str(tmp_path), quantization=quantization), CPU)
