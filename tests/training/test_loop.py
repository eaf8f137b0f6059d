"""The DeepSpeed loop against plain PyTorch, and against itself with other workers, stages and interruptions."""

from functools import partial

import pytest
import safetensors.torch
import torch

from tests.loaded import load, recipe, relative_gap, source
from tests.training.workers import adapter, flat, seen, train_in_workers
from vsx_ray.config.schema import Resources
from vsx_ray.config.train import DeepSpeedSettings
from vsx_ray.data.sampling import batches, sample
from vsx_ray.models.adapters import WEIGHTS, adapter_weights, new_adapter
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob, data_hash
from vsx_ray.training.loop import learning_rate
from vsx_ray.training.step import Pass, PassLoss, exchanges_of, pass_logprobs

# Six images of one to three questions, in steps of five: with two workers, the last step leaves one idle.
SETTINGS = {"objective": "dpo", "k": 2, "batch_size": 5, "epochs": 2, "lr": 1e-3, "schedule": "linear"}
ENGINES = {
    "zero0": {"stage": 0},
    "zero1": {"stage": 1},
    "zero2": {"stage": 2},
    "zero3": {"stage": 3},
    "offload": {"stage": 2, "offload": "cpu"},
}


@pytest.fixture(scope="module")
def trained(tiny_model, questions, tmp_path_factory):
    """Every variant's finished job. They share process groups, since starting one takes seconds."""
    folder, examples = tmp_path_factory.mktemp("loop"), sample(questions, None, 2, 0)

    def job(name, engine="zero2", model=None, train=None, **resources):
        base = source(tiny_model("qwen2-vl"), **{"quantization": "nf4"} | (model or {}))
        plan = recipe(deepspeed=DeepSpeedSettings(**ENGINES[engine]), **SETTINGS | (train or {}))
        spread = Resources(checkpoint_seconds=0.0, **resources)
        return TrainingJob(base, plan, examples, data_hash(examples), spread, Location.of(folder / name))

    bf16 = {"model": {"dtype": "bfloat16"}, "train": {"lr": 2e-5}}
    # With a rate of its own, and on lettered prompts, which differ between the epochs.
    vision = {"train": {"lora_targets": ["language", "vision"], "vision_lr": 3e-4, "format": "choices"}}
    after = {"train": {"lora_tokens": "after_image"}}
    two = {f"two-{name}": job(f"two-{name}", name, pass_tokens=100) for name in ENGINES}
    two |= {
        "two-vision": job("two-vision", "offload", **vision),
        "two-bf16-zero3": job("two-bf16-zero3", "zero3", **bf16),
        "two-after": job("two-after", "zero3", activation_checkpointing=True, **after),
    }
    train_in_workers(two.values(), 2, folder / "two")

    one = {
        "one": job("one"),
        "recomputed": job("recomputed", activation_checkpointing=True),
        "plain": job("plain", model={"fast_path": False}),
        "vision": job("vision", "zero0", **vision),
        "bf16": job("bf16", **bf16),
        "after": job("after", **after),
        # Every picture is in the worker's cache by then.
        "after-again": job("after-again", **after),
    }
    for name in ENGINES:
        one[f"resumed-{name}"] = resumed = job(f"resumed-{name}", name)
        resumed.checkpoint.write((two[f"two-{name}"].output / "kept-checkpoint").read())
    one["resumed-vision"] = resumed = job("resumed-vision", "zero1", **vision)
    resumed.checkpoint.write((two["two-vision"].output / "kept-checkpoint").read())
    train_in_workers(one.values(), 1, folder / "one.store")
    return one | two


@pytest.fixture(scope="module")
def by_hand(trained, tiny_model):
    return with_torch_alone(trained["one"], tiny_model)


def with_torch_alone(job, tiny_model):
    """The adapter, and each step's loss."""
    model, base = (load(tiny_model("qwen2-vl"), quantization="nf4", fast_path=False) for _ in range(2))
    train = job.recipe.train
    model.attach(new_adapter(model.family, train))
    weights = {name: weight for name, weight in model.adapter.named_parameters() if weight.requires_grad}
    optimiser, losses = torch.optim.AdamW([{"params": [one]} for one in weights.values()], weight_decay=0), []
    for step, indices in enumerate(batches(job.examples, 5, 2, 0)):
        exchanges = exchanges_of(
            model, [job.examples[index] for index in indices], partial(job.row, epoch=step // 2)
        )
        batch = Pass(exchanges, 1 / len(exchanges))
        with torch.no_grad():
            batch.reference = pass_logprobs(base, batch)
        loss = PassLoss(model, job.recipe)(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        for name, group in zip(weights, optimiser.param_groups, strict=True):
            group["lr"] = (3e-4 if ".visual." in name else 1e-3) * (1 - step / 4)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return flat(adapter_weights(model.adapter)).detach().cpu(), losses


@pytest.mark.parametrize(
    "variant",
    ["one", "recomputed", "plain", *(f"{how}-{name}" for how in ("two", "resumed") for name in ENGINES)],
)
def test_result_is_that_of_plain_pytorch(variant, trained, by_hand):
    weights, losses = by_hand
    record = trained[variant].record()
    assert record["resumed_at_step"] == (2 if variant.startswith("resumed") else 0)
    assert [step["loss"] for step in record["steps"]] == pytest.approx(losses, rel=1e-4)
    assert relative_gap(adapter(trained[variant]), weights) < 1e-3
    assert not trained[variant].checkpoint.exists()


def test_a_worker_without_questions_runs_the_model_only_under_zero_3(trained):
    def passes(name):
        return [seen(trained[f"two-{name}"], rank)["passes"] for rank in (0, 1)]

    assert passes("zero0") == passes("zero1") == passes("zero2")
    assert passes("zero2")[1] < passes("zero3")[1] == passes("zero3")[0]


def test_the_vision_side_learns_at_its_own_rate_on_any_workers_and_after_resuming(trained, tiny_model):
    weights, losses = with_torch_alone(trained["vision"], tiny_model)
    for name in ("vision", "two-vision", "resumed-vision"):
        steps = trained[name].record()["steps"]
        assert [step["loss"] for step in steps] == pytest.approx(losses, rel=1e-4)
        assert [step["vision_lr"] for step in steps] == pytest.approx([3e-4, 2.25e-4, 1.5e-4, 0.75e-4])
        assert relative_gap(adapter(trained[name]), weights) < 1e-3
    assert trained["resumed-vision"].record()["resumed_at_step"] == 2


def test_an_adapter_that_starts_after_the_image_is_that_of_plain_pytorch(trained, by_hand, tiny_model):
    weights, losses = with_torch_alone(trained["after"], tiny_model)
    assert relative_gap(weights, by_hand[0]) > 0.1
    for name in ("after", "two-after"):
        assert [step["loss"] for step in trained[name].record()["steps"]] == pytest.approx(losses, rel=1e-4)
        assert relative_gap(adapter(trained[name]), weights) < 1e-3
    assert adapter(trained["after-again"]).equal(adapter(trained["after"]))


@pytest.mark.parametrize("variant", ["bf16", "two-bf16-zero3"])
def test_small_updates_survive_bf16(variant, trained, tiny_model):
    model = load(tiny_model("qwen2-vl"), quantization="nf4", dtype="bfloat16")
    start = adapter_weights(new_adapter(model.family, trained[variant].recipe.train))
    end = safetensors.torch.load((trained[variant].adapter / WEIGHTS).read())
    moved = torch.cat([(end[name] - start[name].cpu()).abs().flatten() for name in start if "lora_A" in name])
    # In bf16, a weight near 0.1 cannot move by less than 5e-4.
    assert ((moved > 0) & (moved < 1e-4)).float().mean() > 0.99


def test_warm_up_then_decay():
    train = recipe(lr=1.0, warmup_steps=2, schedule="cosine").train
    assert [learning_rate(train, step, 4) for step in range(4)] == pytest.approx([0.5, 1, 1, 0.5])
