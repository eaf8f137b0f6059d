"""A 7B model's shape with random weights: checks the fast path against the plain one, and times both.

    python -m tests.speed.gpu [--shape qwen|llava] [--tiny]

It downloads nothing, and needs neither Ray nor MLflow. If bitsandbytes is installed, the base is NF4. If DeepSpeed is,
training runs in its engine, as in a sweep.
"""

import argparse
import json
import tempfile
from contextlib import nullcontext
from importlib.util import find_spec

import torch

from tests.loaded import attach_random_adapter, loss_and_gradient, recipe, relative_gap
from tests.speed.device import (
    REPLY_TOKENS,
    Bare,
    card_of,
    deepspeed_engine,
    matrix_rate,
    prompts_of,
    seconds,
    time_evaluation,
    time_training,
)
from tests.speed.shapes import SHAPES, build, make_examples
from vsx_ray.models import attention
from vsx_ray.models.adapters import write_adapter
from vsx_ray.models.local import best_device
from vsx_ray.models.together import Together
from vsx_ray.storage import Location
from vsx_ray.training.memory import recomputing
from vsx_ray.training.step import Pass, exchanges_of

# Table VI: ten trainings and the base.
CELLS, TRAINED, ASKED, IMAGES = 11, 22_500, 10_160, 600 + 6_248


def attach(model, plan, path):
    """The same random adapter each time, as a sweep on that path would attach it."""
    model.detach()
    model.path, model.plain_reason = path, "asked for" if path is model.plain else None
    attach_random_adapter(model, plan, scale=0.002)


def save(model, folder):
    write_adapter(model.adapter, model.adapter.state_dict(), model.source, folder)
    model.detach()
    return folder


def gaps_between_paths(model, plan, examples):
    """On a pass that is long enough for FlexAttention."""
    fast, found = model.path, []
    batch = Pass(exchanges_of(model, [example[:1] for example in examples[:6]]), 1 / 6)
    for path in (model.plain, fast):
        attach(model, plan, path)
        with recomputing(model.model, True):
            found.append(loss_and_gradient(model, plan, batch))
    loss, gradient = map(relative_gap, found[1], found[0], strict=True)
    # The probe has compared the paths tightly in fp32. This is bf16, where rounding alone gives a few percent.
    assert loss < 0.02 and gradient < 0.3, (loss, gradient)
    return {"loss": loss, "gradient": gradient}


def time_together(model, adapter, prompts):
    """Questions a second, counting those of each of Table VI's cells. One adapter stands in for all ten."""

    def ask():
        together = Together(model, [adapter])
        for member in [together.join(one) for one in [None, *[adapter] * (CELLS - 1)]]:
            member.generate(prompts, REPLY_TOKENS)

    ask()
    return CELLS * len(prompts) / seconds(ask, model.model.device)


def measure(shape, small, scratch, engine):
    """Yields each figure as soon as it is known."""
    device, rank = best_device(), 4 if small else 64
    plan, after_image = recipe(lora_rank=rank), recipe(lora_rank=rank, lora_tokens="after_image")
    rate = matrix_rate(256 if small else 8192, device)
    yield "device", torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    yield "matrix_teraflops", rate / 1e12
    model = build(shape, small, device, scratch)
    assert model.plain_reason is None, model.plain_reason
    yield "quantization", model.source.settings.quantization
    yield "flex_attention", attention.sparse_works(device, torch.bfloat16)

    fast, examples = model.path, make_examples(scratch, 8 if small else 176)
    pictures, prompts, first = (
        [example[0].picture for example in examples],
        prompts_of(examples),
        4 if small else 16,
    )
    yield "first_encoding_seconds", seconds(lambda: model.prepare(pictures[:first]), device)
    encoded = len(pictures[first:]) / seconds(lambda: model.prepare(pictures[first:]), device)
    yield "images_encoded_per_second", encoded
    yield "bf16_gap", gaps_between_paths(model, plan, examples)

    attach(model, plan, model.plain)
    plain = time_training(model, plan, examples[:12], rate)
    yield "plain_training", plain
    attach(model, plan, fast)
    with card_of(24, model):
        yield "training_in_24_gb", time_training(model, plan, examples[:32], rate, engine)
    model.detach()

    model.unpack_for_training()
    attach(model, plan, fast)
    training = time_training(model, plan, examples[:64], rate, engine)
    yield "training", training
    yield "training_speedup", training["questions_per_second"] / plain["questions_per_second"]
    usual = save(model, scratch / "usual")
    attach(model, after_image, fast)
    late_training = time_training(model, after_image, examples[:64], rate, engine)
    yield "training_after_image", late_training
    late = save(model, scratch / "late")

    model.unpack_for_inference()
    model.use_adapter(usual)
    evaluation = time_evaluation(model, prompts, rate)
    yield "evaluation", evaluation
    with card_of(24, model):
        yield "evaluation_in_24_gb", time_evaluation(model, prompts[:96], rate)
    model.detach()
    together = time_together(model, late, prompts)
    yield "after_image_questions_per_second", together

    def minutes(training, asked):
        return (IMAGES / encoded + TRAINED / training["questions_per_second"] + CELLS * ASKED / asked) / 60

    yield "table6_minutes_extrapolated", minutes(training, evaluation["generate"]["questions_per_second"])
    yield "table6_after_image_minutes_extrapolated", minutes(late_training, together)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="qwen", help="Qwen2-VL-7B or LLaVA-1.5-7B")
    parser.add_argument("--tiny", action="store_true", help="a size that a CPU runs in seconds")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        deepspeed_engine(folder) if find_spec("deepspeed") else nullcontext(Bare) as engine,
    ):
        print("engine:", json.dumps(engine.__name__))
        for name, figure in measure(options.shape, options.tiny, Location.of(folder), engine):
            print(f"{name}: {json.dumps(figure)}", flush=True)
