import os
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests import tiny
from tests.loaded import (
    attach_random_adapter,
    load,
    loss_and_gradient,
    recipe,
    relative_gap,
    source,
    whole_pass,
    without_bf16,
)
from tests.training.workers import join_group
from vsx_ray import api
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.schema import Resources
from vsx_ray.data.sampling import sample
from vsx_ray.models import precision
from vsx_ray.models.adapters import new_adapter, write_adapter
from vsx_ray.models.loading import dequantise
from vsx_ray.models.local import LocalModel
from vsx_ray.models.provenance import Provenance
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob


@pytest.fixture
def slow_bf16(monkeypatch):
    without_bf16(monkeypatch)


class Products(TorchDispatchMode):
    """The types in which matrix products, convolutions and attention have run."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if any(word in str(function) for word in ("mm", "convolution", "attention", "aten.linear")):
            self.dtypes.add(arguments[0].dtype)
        return function(*arguments, **options or {})


@pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx512_bf16"), reason="needs AVX512-BF16 to turn off"
)
@pytest.mark.parametrize(("cap", "fast"), [("ALL", True), ("AVX512_CORE_VNNI", False), ("AVX2", False)])
def test_the_choice_follows_what_torch_runs_and_not_the_processor_s_flags(cap, fast):
    script = "from vsx_ray.models.precision import *; print(bf16_is_fast(torch.device('cpu')))"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": cap}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [b"%r" % fast]


@pytest.mark.parametrize(("major", "expected"), [(7, torch.float32), (8, torch.bfloat16)])
def test_gpus_before_ampere_compute_in_float32_unless_told_otherwise(major, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: type("Card", (), {"major": major}))
    gpu = torch.device("cuda")
    assert precision.compute_dtype(ModelSettings(name="any"), gpu) == expected
    assert precision.compute_dtype(ModelSettings(name="any", dtype="bfloat16"), gpu) == torch.bfloat16


@pytest.mark.parametrize("quantization", ["nf4", "none"])
@pytest.mark.parametrize("family", [*tiny.FAST, "gemma4", "qwen3.5"])
def test_without_fast_bf16_the_bf16_model_s_weights_are_computed_in_float32(
    family, quantization, tiny_model, questions, slow_bf16
):
    plan = recipe()
    auto = load(tiny_model(family), dtype="auto", quantization=quantization)
    assert auto.arithmetic.endswith(", float32") and (auto.plain_reason is None) == (family in tiny.FAST)
    assert all(layer.weight.element_size() <= 2 for layer in auto.family.language_layers(auto.model).values())
    attach_random_adapter(auto, plan)
    with Products() as products:
        found = loss_and_gradient(auto, plan, whole_pass(auto, questions[:2]))
    assert products.dtypes == {torch.float32}

    oracle = load(tiny_model(family), dtype="bfloat16", quantization=quantization, fast_path=False)
    dequantise(oracle.model)
    torch.nn.Module.float(oracle.model)
    oracle.dtype = torch.float32
    attach_random_adapter(oracle, plan)
    oracle.adapter.load_state_dict(
        {name: weight for name, weight in auto.adapter.named_parameters() if "lora" in name}, strict=False
    )
    expected = loss_and_gradient(oracle, plan, whole_pass(oracle, questions[:2]))
    assert max(map(relative_gap, found, expected, strict=True)) < 1e-4


def test_a_small_model_is_widened_once_and_trains_to_the_same_bits(tiny_model, questions, monkeypatch):
    monkeypatch.setattr(precision, "bf16_is_fast", lambda device: False)
    wide, plan, gradients = load(tiny_model("llava"), dtype="auto", quantization="nf4"), recipe(), []
    assert {weight.dtype for weight in wide.model.parameters()} == {torch.float32}
    without_bf16(monkeypatch)
    for model in (wide, load(tiny_model("llava"), dtype="auto", quantization="nf4")):
        attach_random_adapter(model, plan)
        gradients.append(loss_and_gradient(model, plan, whole_pass(model, questions))[1])
    assert relative_gap(*gradients) <= (1e-5 if wide.model.device.type == "cuda" else 0)


def test_asking_an_adapter_that_names_bfloat16_emulates_nothing(tiny_model, questions, tmp_path, slow_bf16):
    model, folder = load(tiny_model("llava"), dtype="bfloat16", quantization="nf4"), Location.of(tmp_path)
    attach_random_adapter(model, recipe())
    write_adapter(model.adapter, dict(model.adapter.named_parameters()), model.source, folder)
    Provenance(model=model.source.pinned, displays={}).write(folder)
    with Products() as products:
        api.ask(questions[0].picture.file.uri, "Where?", sensor="rgb", adapters=[tmp_path], max_new_tokens=2)
    assert products.dtypes == {torch.float32}


def _train_beside_a_slow_worker(rank, store, job):
    device = join_group(store, 0, rank, 2)
    precision.bf16_is_fast = lambda device: rank == 0
    model = LocalModel.load(job.source, None, device, shardable=True, together=True)
    assert model.arithmetic == "cpu, float32"
    from vsx_ray.training.loop import train

    train(model, job)


@pytest.mark.slow
def test_a_cell_s_workers_agree_and_zero_3_splits_the_narrow_weights(
    tiny_model, questions, tmp_path, slow_bf16
):
    base, examples = (
        source(tiny_model("qwen2-vl"), dtype="auto", quantization="nf4"),
        sample(questions, None, 3, 0),
    )
    plan = recipe(batch_size=6, deepspeed={"stage": 3}, max_grad_norm=1e9)
    job = TrainingJob(base, plan, examples, "", Resources(), Location.of(tmp_path))
    torch.multiprocessing.spawn(_train_beside_a_slow_worker, (tmp_path / "store", job), nprocs=2)

    alone = LocalModel.load(base, None, torch.device("cpu"))
    alone.attach(new_adapter(alone.family, plan.train))
    loss, gradient = loss_and_gradient(alone, plan, whole_pass(alone, questions))
    (step,) = job.record()["steps"]
    assert step["loss"] == pytest.approx(float(loss), rel=1e-5)
    assert step["grad_norm"] == pytest.approx(float(gradient.norm()), rel=1e-4)
