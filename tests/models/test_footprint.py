"""The memory formula against the shipped models' sizes, and against tensors that were really allocated."""

import os
import weakref
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForImageTextToText

from tests import tiny
from tests.loaded import attach_random_adapter, load, recipe, source, whole_pass, without_bf16
from tests.training.workers import join_group
from vsx_ray.config.load import load_sweep
from vsx_ray.config.model import ModelSettings
from vsx_ray.models.families import spec_of
from vsx_ray.models.footprint import OVERHEAD, USABLE, Footprint, PassSize, worker_bytes
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.local import LocalModel
from vsx_ray.models.source import Source
from vsx_ray.training.memory import recomputing
from vsx_ray.training.step import Pass, PassLoss


def stack(layers, width, inner, heads, **more):
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
    return sizes | {"num_attention_heads": heads} | more


SIGLIP = stack(27, 1152, 4304, 16, model_type="siglip_vision_model", patch_size=14, vision_use_head=False)
QWEN = stack(28, 3584, 18944, 28, num_key_value_heads=4)
# Each model's config, leaving out defaults as config.json does; billions of weights, as published; and the
# tokens of its largest picture under the shipped settings.
SHIPPED = {
    "Qwen/Qwen2-VL-7B-Instruct": (
        QWEN
        | {"model_type": "qwen2_vl", "vocab_size": 152064, "tie_word_embeddings": False}
        | {"vision_config": {"depth": 32, "embed_dim": 1280, "hidden_size": 3584, "spatial_merge_size": 2}},
        8.29,
        334,
    ),
    "llava-hf/llava-1.5-7b-hf": (
        {"model_type": "llava", "text_config": {"model_type": "llama", "vocab_size": 32064}},
        7.06,
        576,
    ),
    "OpenGVLab/InternVL3-8B-hf": (
        {"model_type": "internvl", "downsample_ratio": 0.5, "tie_word_embeddings": False}
        | {"text_config": QWEN | {"model_type": "qwen2", "vocab_size": 151674}},
        7.94,
        13 * 256,
    ),
    "Qwen/Qwen3-VL-8B-Instruct": (
        {"model_type": "qwen3_vl", "tie_word_embeddings": False}
        | {"text_config": stack(36, 4096, 12288, 32, num_key_value_heads=8, vocab_size=151936)}
        | {"vision_config": {"out_hidden_size": 4096, "spatial_merge_size": 2}},
        8.77,
        256,
    ),
    "llava-hf/llava-onevision-qwen2-7b-ov-hf": (
        {"model_type": "llava_onevision", "text_config": QWEN | {"model_type": "qwen2", "vocab_size": 152128}}
        | {"vision_config": SIGLIP | {"num_hidden_layers": 26, "image_size": 384}},
        8.03,
        7317,
    ),
    "google/gemma-3-4b-it": (
        {"model_type": "gemma3", "vision_config": SIGLIP | {"image_size": 896}}
        | {"text_config": {"num_hidden_layers": 34, "hidden_size": 2560, "intermediate_size": 10240}},
        4.30,
        256,
    ),
    "Salesforce/blip2-opt-2.7b": (
        {
            "model_type": "blip-2",
            "text_config": {"model_type": "opt", "vocab_size": 50304, "ffn_dim": 10240}
            | {
                "num_hidden_layers": 32,
                "hidden_size": 2560,
                "word_embed_proj_dim": 2560,
                "num_attention_heads": 32,
            },
        },
        3.74,
        32,
    ),
    "HuggingFaceTB/SmolVLM-256M-Instruct": (
        {"model_type": "idefics3", "scale_factor": 4}
        | {
            "text_config": stack(
                30, 576, 1536, 9, model_type="llama", num_key_value_heads=3, vocab_size=49280
            )
        }
        | {"vision_config": stack(12, 768, 3072, 12, patch_size=16, image_size=512)},
        0.26,
        64,
    ),
}
LLAMA_3 = stack(32, 4096, 14336, 32, num_key_value_heads=8)
INTERNVL2 = {"downsample_ratio": 0.5, "vision_config": stack(24, 1024, 4096, 16)} | {
    "llm_config": LLAMA_3 | {"model_type": "internlm2", "vocab_size": 92553}
}
# The same for models that transformers has no class for. VideoLLaMA2's weights are our own count.
PORTED = {
    "OpenGVLab/InternVL2-8B": (INTERNVL2 | {"model_type": "internvl_chat"}, 8.08, 13 * 256),
    "BK-Lee/Phantom-7B": (INTERNVL2 | {"model_type": "phantom"}, 8.08, 7 * 256),
    "openbmb/MiniCPM-Llama3-V-2_5": (
        LLAMA_3 | {"model_type": "minicpmv", "vocab_size": 128256, "vision_config": SIGLIP},
        8.54,
        984,
    ),
    "DAMO-NLP-SG/VideoLLaMA2-7B": (LLAMA_3 | {"model_type": "videollama2_mistral"}, 8.03, 845),
}
QUESTION_TOKENS = 150


def shipped(name, **settings):
    config = (SHIPPED | PORTED)[name][0]
    return Source(ModelSettings(name=name, **settings), name, "", config, spec=spec_of(config))


@pytest.mark.parametrize("name", SHIPPED)
def test_the_config_alone_gives_the_weights_that_transformers_builds(name):
    config, published, _ = SHIPPED[name]
    complete = AutoConfig.for_model(**config)
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(complete)
    assert round(model.num_parameters() / 1e9, 2) == published
    for known in (config, complete.to_dict()):
        architecture = spec_of(config).architecture(known)
        footprint = Footprint.of(
            architecture, ModelSettings(name=name, quantization="none"), in_float32=False
        )
        assert footprint.idle() - OVERHEAD == pytest.approx(2 * model.num_parameters(), rel=0.03)
        layers = spec_of(config).load().language_layers(model).values()
        assert architecture.language.lora_weights(1) == sum(sum(one.weight.shape) for one in layers)


@pytest.mark.parametrize("name", PORTED)
def test_an_original_config_gives_the_published_number_of_weights(name):
    model = shipped(name, quantization="none")
    footprint = Footprint.of(model.architecture, model.settings, in_float32=False)
    assert footprint.idle() - OVERHEAD == pytest.approx(2e9 * PORTED[name][1], rel=0.01)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parents[2].glob("sweeps/*.yaml")), ids=lambda file: file.stem
)
def test_every_shipped_cell_is_planned_within_24_gb(file):
    for cell in load_sweep(file).cells:
        if not cell.model.endpoint:
            config, _, picture = (SHIPPED | PORTED)[cell.model.name]
            model = Source(cell.model, cell.model.name, "", config, spec=spec_of(config))
            for train in (None, cell.recipe and cell.recipe.train):
                assert worker_bytes(model, train, memory=24e9, span=picture + QUESTION_TOKENS) < 0.95 * 24e9


def test_llava_s_keys_and_values_are_512_kib_a_token():
    llava = shipped("llava-hf/llava-1.5-7b-hf")
    footprint, size = (
        Footprint.of(llava.architecture, llava.settings, in_float32=False),
        PassSize(8192, 700, 0),
    )
    eight, one = (footprint.decoding([size] * count, 12, 1) for count in (8, 1))
    assert eight - one == 7 * 8192 * 512 * 1024


@pytest.mark.parametrize(("device", "memory"), [("cuda", 15.6e9), ("cpu", 16 * 2**30)], ids=["T4", "laptop"])
def test_qwen_7b_in_nf4_fits_16_gb_that_compute_in_float32(device, memory):
    qwen, usable = shipped("Qwen/Qwen2-VL-7B-Instruct"), USABLE[device] * memory
    footprint = Footprint.of(qwen.architecture, qwen.settings, in_float32=True)
    size = PassSize(334 + QUESTION_TOKENS, 334 + QUESTION_TOKENS, 60, 334)
    assert footprint.for_inference(usable).quantised
    assert footprint.decoding([size] * 8, 16, 32) < usable
    assert footprint.training(size, recipe(lora_rank=64).train, recompute=True) < 0.95 * memory


class Allocations(TorchDispatchMode):
    """Follows the bytes of every tensor that is made, until it is freed."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        given = {id(storage) for storage in storages((arguments, options))}
        for storage in storages(result):
            if id(storage) not in given and id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
                self.peak = max(self.peak, sum(list(self.live.values())))
        return result


def storages(tree):
    return [one.untyped_storage() for one in tree_leaves(tree) if torch.is_tensor(one) and not one.is_meta]


def measured(model, work):
    """The bytes of the model's weights, and the most that `work` held beside them."""
    resident = sum(storage.nbytes() for storage in set(storages(model.model.state_dict())))
    with Allocations() as allocations:
        work()
    return resident, allocations.peak


def assert_close(model, planned, work):
    resident, working = measured(model, work)
    print(f"planned / measured: {(planned - OVERHEAD) / (resident + working):.2f}")
    # The plan allows for attention's tallest tiles, so it may be further above than below.
    assert 0.9 < (planned - OVERHEAD) / (resident + working) < 1.25
    # Apart too, so that the weights cannot hide an error in the rest.
    assert model.footprint.idle() - OVERHEAD == pytest.approx(resident, rel=0.05)
    assert planned - model.footprint.idle() == pytest.approx(working, rel=0.25)


@pytest.fixture(scope="module", params=[8, 2], ids=["own-keys", "grouped-heads"])
def small(request, tmp_path_factory):
    # Deep enough that the last layer, most of which is skipped, is a small part of it.
    shape = stack(8, 256, 704, 8, num_key_value_heads=request.param, vocab_size=2048, initializer_range=0.02)
    return str(tiny.save("llava", tmp_path_factory.mktemp("small"), side=96, **shape))


@pytest.fixture(autouse=True)
def auto_is_float32(monkeypatch):
    without_bf16(monkeypatch)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with patch.dict(os.environ):
        join_group(tmp_path_factory.mktemp("group") / "store", gpus=0)
        from vsx_ray.training.engine import Engine

        yield Engine
        dist.destroy_process_group()


@pytest.mark.parametrize("dtype", ["bfloat16", "auto"])
def test_evaluation_allocates_what_is_planned(small, dtype, questions):
    model = LocalModel.for_inference(
        source(small, dtype=dtype, quantization="nf4"), None, torch.device("cpu")
    )
    prompts = [Prompt(one.id, (one.picture, one.question)) for one in questions]
    asked = [
        Continuations(prompt, (one.answer, *one.negatives))
        for prompt, one in zip(prompts, questions, strict=True)
    ]
    model.pass_tokens = 4096
    size = model.path.size([model.chat.exchange(one) for one in asked])
    assert_close(model, model.footprint.scoring(size), lambda: model.likelihoods(asked))

    model.pass_tokens, openings = 512, [[model.chat.opening(prompt)] for prompt in prompts]
    sizes = [model.path.size(openings[run]) for run in model.path.passes(openings, 512)]
    assert len(sizes) > 1
    assert_close(
        model,
        model.footprint.decoding(sizes, len(prompts), 4),
        lambda: model.generate(prompts, 4),
    )


@pytest.mark.parametrize(
    ("dtype", "recompute", "rank"), [("bfloat16", False, 8), ("auto", True, 8), ("bfloat16", True, 128)]
)
def test_training_allocates_what_is_planned(small, dtype, recompute, rank, questions, engine):
    model, plan = load(small, dtype=dtype, quantization="nf4"), recipe(lora_rank=rank)
    batch = whole_pass(model, questions[:6])
    planned = model.training_bytes(batch.exchanges, plan.train, recompute)

    def work():
        attach_random_adapter(model, plan)
        with (
            recomputing(model.model, recompute),
            closing(engine(PassLoss(model, plan), plan.train)) as optimiser,
        ):
            optimiser.step([Pass(batch.exchanges[:1], 1.0)], 1e-5)  # Adam's moments exist only after a step
            optimiser.step([batch, batch], 1e-5)

    assert_close(model, planned, work)
