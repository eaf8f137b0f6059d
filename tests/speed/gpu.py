"""Qwen2-VL-7B's shape with random weights: checks the fast path against the plain one, and times both.

    python -m tests.speed.gpu [--tiny]

It downloads nothing, and needs neither Ray nor MLflow. If bitsandbytes is installed, the base is NF4. If DeepSpeed is,
training is timed in its engine too, as a sweep runs it.
"""

import argparse
import gc
import json
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from importlib.util import find_spec

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText

from tests import tiny
from tests.loaded import attach_random_adapter, loss_and_gradient, recipe, relative_gap
from tests.training.workers import join_group
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture, Question
from vsx_ray.models import attention
from vsx_ray.models.adapters import write_adapter
from vsx_ray.models.families import FAMILIES
from vsx_ray.models.families.qwen2_vl import Qwen2VL
from vsx_ray.models.footprint import PASS_TOKENS, USABLE
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.loading import dequantise
from vsx_ray.models.local import LocalModel, best_device
from vsx_ray.models.precision import compute_dtype
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.memory import recomputing
from vsx_ray.training.step import Pass, PassLoss, exchanges_of

LANGUAGE = {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32768,
    "initializer_range": 0.02,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
}
VISION = {"depth": 32, "embed_dim": 1280, "hidden_size": 3584, "num_heads": 16, "initializer_range": 0.02}
# Each of these is one token, so that lengths are like those of real questions.
WORDS = [word for word in tiny.WORDS.split() if word.isalpha() and word.islower()]
PAPER_TRAINING, PAPER_EVALUATION = 3600, 10160


def build(small, device, cache):
    processor, config = (
        tiny.qwen(2) if small else tiny.qwen(2, LANGUAGE, VISION, patch=14, max_pixels=512 * 512)
    )
    torch.manual_seed(0)
    with device:
        model = (
            AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
        )
    quantised = bool(find_spec("bitsandbytes"))
    if quantised:
        quantise(model, device)
    settings = ModelSettings(name="random", quantization="nf4" if quantised else "none")
    return LocalModel(
        model,
        processor,
        Source(settings, "random", "random", {}, spec=FAMILIES["qwen2_vl"]),
        {},
        cache,
        compute_dtype(settings, device),
    )


def quantise(model, device):
    from vsx_ray.models.loading import import_bitsandbytes

    import_bitsandbytes()
    from bitsandbytes.nn import Linear4bit, Params4bit

    for name in list(Qwen2VL.language_layers(model)):
        layer = model.get_submodule(name)
        packed = Linear4bit(
            layer.in_features, layer.out_features, False, torch.bfloat16, quant_type="nf4", device="meta"
        )
        packed.weight = Params4bit(
            layer.weight.data, requires_grad=False, quant_type="nf4", module=packed
        ).to(device)
        packed.bias, packed.support_avx512bf16_for_cpu = layer.bias, False
        model.set_submodule(name, packed.eval())
    model.is_loaded_in_4bit = True


def make_examples(folder, images):
    """Six questions of about 15 tokens an image, each with four answers of about 10.

    Lengths vary, so that kernels which are built anew for each shape cost what they would in use.
    """
    random = np.random.default_rng(0)

    def words(count):
        return " ".join(random.choice(WORDS, count + random.integers(-4, 5)))

    examples = []
    for index in range(images):
        file = folder / f"{index}.png"
        Image.fromarray(random.integers(0, 256, (16, 20, 3), dtype=np.uint8)).resize((640, 512)).save(
            file.uri, compress_level=0
        )
        picture = Picture(file, Display(), str(index))
        rows = [(words(15), words(10), (words(10), words(10), words(10))) for _ in range(6)]
        examples.append(tuple(Question(f"{index}", picture, "thermal", "existence", *row) for row in rows))
    return examples


def seconds(function, device):
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    function()
    wait()
    return time.perf_counter() - started


def matrix_rate(size, device):
    matrix = torch.randn(size, size, device=device, dtype=torch.bfloat16)
    times = [seconds(lambda: [matrix @ matrix for _ in range(10)], device) for _ in range(3)]
    return 20 * size**3 / min(times)


def peak_gigabytes(device):
    if device.type != "cuda":
        return None
    peak = torch.cuda.max_memory_allocated() / 1e9
    torch.cuda.reset_peak_memory_stats()
    return peak


class Bare:
    """What the product's `Engine` does, without DeepSpeed."""

    def __init__(self, loss, train):
        self._loss, self._train = loss, train
        self._weights = [weight for weight in loss.parameters() if weight.requires_grad]
        self._adam = torch.optim.AdamW(self._weights, train.lr, fused=True)

    def step(self, passes, lr):
        for batch in passes:
            self._loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(self._weights, self._train.max_grad_norm)
        self._adam.step()
        self.close()

    def close(self):
        self._adam.zero_grad()


@contextmanager
def deepspeed_engine(folder):
    join_group(f"{folder}/store", torch.cuda.device_count())
    from vsx_ray.training.engine import Engine

    yield Engine
    torch.distributed.destroy_process_group()


def time_training(model, plan, examples, weights, rate, engine_class=Bare, memory=None):
    """Steps of four images. The first is not timed: it compiles kernels."""
    device, steps = model.model.device, []
    memory = memory or model.memory

    def fits(exchanges):
        return model.training_bytes(exchanges, plan.train, True) <= memory

    for start in range(0, len(examples), 4):
        exchanges = exchanges_of(model, examples[start : start + 4])
        runs = model.path.passes(exchanges, PASS_TOKENS[device.type], fits)
        steps.append([Pass(exchanges[run], 1 / len(exchanges)) for run in runs])

    costs = [[model.path.cost(batch.exchanges) for batch in passes] for passes in steps]
    recompute = any(
        model.training_bytes(batch.exchanges, plan.train, False) > memory
        for passes in steps
        for batch in passes
    )
    peak_gigabytes(device)
    with (
        recomputing(model.model, recompute),
        closing(engine_class(PassLoss(model, plan), plan.train)) as engine,
    ):
        engine.step(steps[0], plan.train.lr)
        elapsed = seconds(lambda: [engine.step(passes, plan.train.lr) for passes in steps[1:]], device)
    tokens = sum(map(sum, costs[1:]))
    return {
        "questions_per_second": 6 * (len(examples) - 4) / elapsed,
        "tokens_per_second": tokens / elapsed,
        # A frozen weight costs two operations forward and two backward.
        "share_of_matrix_rate": 4 * weights * tokens / elapsed / rate,
        "peak_gb": peak_gigabytes(device),
        "recomputing": recompute,
    }


def time_evaluation(model, examples, weights, rate):
    """Three questions on every two images, as in VS-TDX. Random weights never stop, so replies are cut at 4 tokens."""
    device, figures = model.model.device, {}
    questions = [one for index, example in enumerate(examples) for one in example[: 1 + index % 2]]
    prompts = [
        Prompt(one.id, (one.picture, " ".join([one.question, one.answer, *one.negatives])))
        for one in questions
    ]
    tokens = model.path.cost([[model.chat.opening(prompt)] for prompt in prompts])
    letters = [Continuations(prompt, tuple("ABCD"), ends_turn=False) for prompt in prompts]
    for name, run in {
        "generate": lambda: model.generate(prompts, 4),
        "letter": lambda: model.likelihoods(letters),
    }.items():
        run()
        peak_gigabytes(device)
        elapsed = seconds(run, device)
        figures[name] = {
            "questions_per_second": len(prompts) / elapsed,
            "tokens_per_second": tokens / elapsed,
            "share_of_matrix_rate": 2 * weights * tokens / elapsed / rate,
            "peak_gb": peak_gigabytes(device),
        }
    return figures


@contextmanager
def card_of(gigabytes, device):
    """Takes up the rest of the card, so that what would not fit a smaller one fails. Yields how much."""
    gc.collect()
    torch.cuda.empty_cache()
    excess = max(torch.cuda.mem_get_info()[1] - int(gigabytes * 1e9), 0) if device.type == "cuda" else 0
    ballast = torch.empty(excess, dtype=torch.uint8, device=device)
    yield ballast.numel() / 1e9


def attach(model, plan, path):
    """The same random adapter each time, as a sweep on that path would attach it."""
    model.detach()
    model.path, model.plain_reason = path, "asked for" if path is model.plain else None
    attach_random_adapter(model, plan, scale=0.002)


def gaps_between_paths(model, plan, examples):
    """On a pass that is long enough for FlexAttention."""
    fast, found = model.path, []
    batch = Pass(exchanges_of(model, [example[:1] for example in examples[:6]]), 1 / 6)
    for path in (model.plain, fast):
        attach(model, plan, path)
        with recomputing(model.model, True):
            found.append(loss_and_gradient(model, plan, batch))
    loss, gradient = map(relative_gap, found[1], found[0])
    # The probe has compared the paths tightly in fp32. This is bf16, where rounding alone gives a few percent.
    assert loss < 0.02 and gradient < 0.3, (loss, gradient)
    return {"loss": loss, "gradient": gradient}


def measure(small):
    """Yields each figure as soon as it is known."""
    device, plan = best_device(), recipe(lora_rank=4 if small else 64)
    rate = matrix_rate(256 if small else 8192, device)
    yield "device", torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    yield "matrix_teraflops", rate / 1e12
    with tempfile.TemporaryDirectory() as scratch:
        model = build(small, device, Location.of(scratch))
        assert model.plain_reason is None, model.plain_reason
        yield "quantization", model.source.settings.quantization
        yield "flex_attention", attention.sparse_works(device, torch.bfloat16)
        fast, examples = model.path, make_examples(Location.of(scratch), 8 if small else 170)
        layers = Qwen2VL.language_layers(model.model).values()
        weights = sum(layer.in_features * layer.out_features for layer in layers)
        del layers
        encoding = seconds(lambda: model.prepare(example[0].picture for example in examples), device)
        yield "images_encoded_per_second", len(examples) / encoding
        yield "bf16_gap", gaps_between_paths(model, plan, examples)

        attach(model, plan, model.plain)
        plain = time_training(model, plan, examples[:12], weights, rate)
        yield "plain_training", plain
        attach(model, plan, fast)
        training = time_training(model, plan, examples[:64], weights, rate)
        yield "training", training
        yield "training_speedup", training["questions_per_second"] / plain["questions_per_second"]
        with deepspeed_engine(scratch) if find_spec("deepspeed") else nullcontext(Bare) as engine:
            if engine is not Bare:
                training = time_training(model, plan, examples[:64], weights, rate, engine)
                yield "training_in_deepspeed", training
                attach(model, plan, fast)
            with card_of(24, device) as ballast:
                tight = time_training(
                    model, plan, examples[:32], weights, rate, engine, USABLE["cuda"] * 24e9
                )
        yield "training_in_24_gb", tight | {"peak_gb": tight["peak_gb"] and tight["peak_gb"] - ballast}

        write_adapter(model.adapter, model.adapter.state_dict(), model.source, Location.of(scratch))
        model.detach()
        if model.source.settings.quantization == "nf4":
            dequantise(model.model)
        model.use_adapter(Location.of(scratch))
        evaluation = time_evaluation(model, examples, weights, rate)
        yield "evaluation", evaluation
    yield (
        "paper_cell_seconds_extrapolated",
        PAPER_TRAINING / training["questions_per_second"]
        + PAPER_EVALUATION / evaluation["generate"]["questions_per_second"],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a size that a CPU runs in seconds")
    for name, figure in measure(parser.parse_args().tiny):
        print(f"{name}: {json.dumps(figure)}", flush=True)
