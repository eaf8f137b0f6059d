"""Rates of training and evaluation on one device, without Ray."""

import gc
import time
from contextlib import closing, contextmanager

import torch

from tests.training.workers import join_group
from vsx_ray.models.footprint import PASS_TOKENS, USABLE
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.training.memory import recomputing
from vsx_ray.training.step import Pass, PassLoss, exchanges_of

REPLY_TOKENS = 4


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


def share_of_rate(model, tokens_per_second, rate):
    """Only products with the language model's weights count, at two operations a weight."""
    return 2 * model.footprint.model.language.weights * tokens_per_second / rate


def time_training(model, plan, examples, rate, engine_class=Bare):
    """Steps of four images. The first is timed apart, since it compiles kernels."""
    device, steps = model.model.device, []

    def fits(exchanges, recompute=True):
        return model.training_bytes(exchanges, plan.train, recompute) <= model.memory

    for start in range(0, len(examples), 4):
        exchanges = exchanges_of(model, examples[start : start + 4])
        runs = model.path.passes(exchanges, PASS_TOKENS[device.type], fits)
        steps.append([Pass(exchanges[run], 1 / len(exchanges)) for run in runs])

    passes = [batch.exchanges for step in steps for batch in step]
    recompute = not all(fits(one, False) for one in passes)
    peak_gigabytes(device)
    with (
        recomputing(model.model, recompute),
        closing(engine_class(PassLoss(model, plan), plan.train)) as engine,
    ):
        first = seconds(lambda: engine.step(steps[0], plan.train.lr), device)
        elapsed = seconds(lambda: [engine.step(step, plan.train.lr) for step in steps[1:]], device)
    sizes = [model.path.size(one) for one in passes[len(steps[0]) :]]
    # A frozen weight costs as much backward as forward. A prefix has no backward pass.
    forward = sum(2 * size.tokens + size.prefix for size in sizes)
    return {
        "questions_per_second": 6 * (len(examples) - 4) / elapsed,
        "share_of_matrix_rate": share_of_rate(model, forward / elapsed, rate),
        "first_step_seconds": first,
        "peak_gb": peak_gigabytes(device),
        "planned_gb": max(model.training_bytes(one, plan.train, recompute) for one in passes) / 1e9,
        "recomputing": recompute,
    }


def prompts_of(examples):
    """Three questions on every two images, as in VS-TDX."""
    questions = [one for index, example in enumerate(examples) for one in example[: 1 + index % 2]]
    return [
        Prompt(one.id, (one.picture, " ".join([one.question, one.answer, *one.negatives])))
        for one in questions
    ]


def time_evaluation(model, prompts, rate):
    device, figures = model.model.device, {}
    tokens = model.path.cost([[model.chat.opening(prompt)] for prompt in prompts])
    letters = [Continuations(prompt, tuple("ABCD"), ends_turn=False) for prompt in prompts]
    for name, run in {
        "generate": lambda: model.generate(prompts, REPLY_TOKENS),
        "letter": lambda: model.likelihoods(letters),
    }.items():
        first = seconds(run, device)
        peak_gigabytes(device)
        elapsed = seconds(run, device)
        figures[name] = {
            "questions_per_second": len(prompts) / elapsed,
            "share_of_matrix_rate": share_of_rate(model, tokens / elapsed, rate),
            "first_time_extra_seconds": first - elapsed,
            "peak_gb": peak_gigabytes(device),
        }
    return figures


@contextmanager
def card_of(gigabytes, model):
    """The model plans for a card of this size, and torch refuses it more."""
    gc.collect()
    torch.cuda.empty_cache()
    memory, on_gpu = model.memory, model.model.device.type == "cuda"
    model.memory = USABLE["cuda"] * gigabytes * 1e9
    if on_gpu:
        torch.cuda.set_per_process_memory_fraction(min(model.memory / torch.cuda.mem_get_info()[1], 1.0))
    try:
        yield
    finally:
        model.memory = memory
        if on_gpu:
            torch.cuda.set_per_process_memory_fraction(1.0)
