"""MiniCPM-Llama3-V 2.5 and VideoLLaMA2 against the values that their authors' code gave: see tests/oracles."""

import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.loaded import load, source
from tests.ported import minicpm, seeded, videollama2
from vsx_ray.config.model import ModelSettings
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import read_questions
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.models import precision
from vsx_ray.models.families.minicpm import Slicer
from vsx_ray.models.footprint import OVERHEAD, Footprint, worker_bytes
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.loading import load_processor, load_skeleton, load_weights
from vsx_ray.storage import Location

NAMES = ["minicpm", "videollama2"]
ORACLES = {
    name: json.loads((Path(__file__).parents[1] / "oracles" / f"{name}.json").read_text()) for name in NAMES
}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    sizes = sorted({size for own, _ in minicpm.CASES for size in own})
    rows = []
    for number, size in enumerate(sizes):
        seeded.picture(size).save(folder / f"{number}.png")
        row = {"image": f"{number}.png", "sensor": "rgb", "task": "existence", "question": "What?"}
        rows.append(json.dumps(row | {"answer": "A dog.", "negatives": ["A cat."]}))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    questions = read_questions(
        str(folder / "rows.jsonl"), ImageStore(Location.of(folder / "cache"), Sensors())
    )
    return {size: question.picture for size, question in zip(sizes, questions, strict=True)}


def edit(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "variant"), [(name, one) for name in NAMES for one in ORACLES[name]["variants"]]
)
def test_tokens_pixels_logits_and_reply_are_the_authors(name, variant, pictures, tmp_path):
    tiny = import_module(f"tests.ported.{name}")
    tiny.save(tmp_path, **json.loads(variant))
    model = load(str(tmp_path))
    assert model.plain_reason is None

    for (sizes, question), theirs in zip(tiny.CASES, ORACLES[name]["variants"][variant], strict=True):
        prompt = Prompt("q", (*map(pictures.get, sizes), question))
        inputs = model.chat.inputs([model.chat.opening(prompt)])
        with torch.no_grad():
            logits = model.model(**inputs).logits

        assert inputs["input_ids"][0].tolist() == theirs["tokens"]
        assert seeded.sample(inputs["pixel_values"]) == pytest.approx(theirs["pixels"], abs=2e-6)
        assert seeded.sample(logits) == pytest.approx(theirs["logits"], abs=1e-4)
        assert model.generate([prompt], seeded.REPLY_TOKENS)[0].text.strip() == theirs["reply"]


@pytest.mark.parametrize(("size", "views"), ORACLES["minicpm"]["views"])
def test_minicpm_slices_full_size_pictures_as_its_authors_do(size, views):
    slicer = Slicer(**minicpm.REAL_SLICES, norm_mean=[0.5] * 3, norm_std=[0.5] * 3)
    assert [list(view.size) for view in slicer.views(Image.new("L", size))] == views


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_with_and_without_pictures_gives_each_prompt_its_own_reply(name, tiny_model, pictures):
    model, shown = load(tiny_model(name), fast_path=False), list(pictures.values())
    prompts = [Prompt("q", (*own, "What?")) for own in (shown[:1], [], shown[1:3])]
    model.pass_tokens = 4096
    assert model.generate(prompts, 4) == [model.generate([prompt], 4)[0] for prompt in prompts]


def test_minicpm_ends_an_answer_with_the_token_that_ends_a_reply(tiny_model, questions):
    model = load(tiny_model("minicpm"), fast_path=False)
    (answer,) = model.chat.exchange(Continuations(Prompt("q", (questions[0].picture, "What?")), ("A dog!",)))
    assert model.family.processor.tokenizer.decode(answer.tokens[-answer.scored :]) == "A dog!<|eot_id|>"
    assert answer.tokens[-1] in model.chat.stop_tokens


def test_minicpm_closes_up_punctuation_as_its_checkpoint_asks(tiny_model):
    tokenizer = load_processor(source(tiny_model("minicpm")))[0].tokenizer
    assert tokenizer.decode(tokenizer.encode("A dog ."), skip_special_tokens=True) == "A dog."


@pytest.mark.parametrize(("name", "options"), [("minicpm", {"max_slice_nums": 2}), ("videollama2", {})])
def test_export_has_the_original_layout(name, options, tiny_model, tmp_path):
    original = source(tiny_model(name))
    processor, _ = load_processor(original)
    vars(processor.image_processor).update(options)
    original.family.export(original, load_weights(original, torch.device("cpu")), processor, tmp_path)

    torch.testing.assert_close(
        load_file(tmp_path / "model.safetensors"),
        load_file(original.file("model.safetensors")),
        atol=0,
        rtol=0,
    )
    assert source(str(tmp_path)).config == original.config
    assert vars(load_processor(source(str(tmp_path)))[0].image_processor).items() >= options.items()


@pytest.mark.parametrize(
    ("tiny", "changes", "message"),
    [
        (minicpm, {"vision_config": {"model_type": "siglip"}}, "is not MiniCPM-Llama3-V 2.5"),
        (videollama2, {"mm_projector_type": "stc_connector_v35"}, "is not built as VideoLLaMA2-7B"),
        (videollama2, {"mm_vision_tower": "google/siglip-so400m-patch14-384"}, "is not built as"),
        (videollama2, {"tune_mm_mlp_adapter": True}, "a whole chat model"),
    ],
)
def test_a_relative_with_the_same_model_type_is_refused(tiny, changes, message, tmp_path):
    tiny.save(tmp_path)
    edit(tmp_path, **changes)
    with pytest.raises(VsxError, match=message):
        load_skeleton(source(str(tmp_path)))


def test_videollama2_without_a_template_is_refused(tmp_path):
    videollama2.save(tmp_path)
    edit(tmp_path, "tokenizer_config.json", chat_template=None)
    with pytest.raises(VsxError, match="has no chat template"):
        load_processor(source(str(tmp_path)))


@pytest.mark.parametrize("slices", [0, 2.5, "many"])
def test_minicpm_refuses_a_bad_number_of_slices(slices, tiny_model):
    with pytest.raises(VsxError, match="max_slice_nums must be a whole number"):
        load(tiny_model("minicpm"), processor={"max_slice_nums": slices})


LANGUAGE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LANGUAGE |= {"num_attention_heads": 32, "num_key_value_heads": 8}
SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
SIGLIP |= {"model_type": "idefics2", "image_size": 980, "patch_size": 14}


@pytest.mark.parametrize(
    ("name", "sizes", "picture_tokens"),
    [
        ("minicpm", {"vocab_size": 128256, "query_num": 96, "vision_config": SIGLIP}, 96),
        ("videollama2", {"vocab_size": 32000, "vision_config": None}, 5 * 13 * 13),
    ],
)
def test_the_full_size_model_is_planned_for_the_bytes_that_it_holds(name, sizes, picture_tokens, tiny_model):
    tiny = source(tiny_model(name))
    full = replace(tiny, config=tiny.config | LANGUAGE | sizes, settings=ModelSettings(name=tiny.name))
    model = load_skeleton(full)
    assert model.config.image_seq_length == picture_tokens
    assert full.spec.architecture(model.config.to_dict()).vision_weights == full.architecture.vision_weights
    if name == "minicpm":  # the total_size in its model.safetensors.index.json, in fp32
        assert 4 * model.num_parameters() == 34_148_369_344

    planned = Footprint(full.architecture, quantised=False, stored=2, computed=2)
    assert planned.idle() - OVERHEAD == pytest.approx(2 * model.num_parameters(), rel=0.002)
    precision.compute_in_float32(model.to(torch.bfloat16))
    held = sum(weight.nbytes for weight in model.parameters())
    assert replace(planned, computed=4).idle() - OVERHEAD == pytest.approx(held, rel=0.002)
    assert worker_bytes(full, memory=16e9, span=1200) < 16e9
