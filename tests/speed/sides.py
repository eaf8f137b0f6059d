"""One side of one comparison, in a process of its own so that its peak memory is its own. Prints JSON."""

import gc
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial

import torch

from tests.training.workers import join_group
from vsx_ray.build.synthetic import generate
from vsx_ray.cluster.connection import WORKER_ENVIRONMENT
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import read_questions
from vsx_ray.data.sampling import sample
from vsx_ray.data.sensors import Sensors
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.evaluation.protocols import answer, requests
from vsx_ray.storage import Location

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
RANK, LR, IMAGES_A_STEP = 16, 3e-4, 2
SETTINGS = {"quantization": "nf4", "dtype": "auto", "processor": {"do_image_splitting": False}}


def scenes(folder, split, images):
    return generate(f"synthetic://{split}?images={images}&sensors=thermal&seed=7", folder)


def examples_of(file, folder, n, per_image, k):
    return [
        example[:per_image]
        for example in sample(read_questions(file.uri, ImageStore(folder, Sensors())), n, k, 0)
    ]


def sparse_benchmark(folder, images):
    """Three questions on every two images, as in VS-TDX."""
    whole = scenes(folder, "test", images)
    rows = whole.read().splitlines(keepends=True)
    kept = [rows[6 * image + (image + step) % 6] for image in range(images) for step in range(1 + image % 2)]
    (whole.parent / "sparse.jsonl").write(b"".join(kept))
    return whole.parent / "sparse.jsonl"


def requests_of(file, folder, protocol, max_new_tokens=32):
    settings = EvalSettings(benchmarks={"b": file.uri}, protocol=protocol, max_new_tokens=max_new_tokens)
    return requests(load_benchmark("b", settings.benchmarks["b"], ImageStore(folder, Sensors())), settings)


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def in_a_process(module_and_arguments, threads, options):
    """What the module printed last, as JSON."""
    command = [sys.executable, "-m", *module_and_arguments, json.dumps(options)]
    # The peer gets our workers' allocator settings too, which speed it up as they do us.
    environment = os.environ | WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def trainable_model(folder, **settings):
    from tests.loaded import source
    from vsx_ray.models.local import LocalModel

    device = join_group(f"{folder}/store", gpus=0)
    return LocalModel.load(source(MODEL, **SETTINGS | settings), None, device)


def forget_features(model, folder):
    """Leaves nothing in memory, so that a warm run reads the features from this folder."""
    from vsx_ray.models.features import Features

    model.features = model.path.features = Features(model.family, model.chat, folder)


def train_once(model, objective, examples, output, **resources):
    """Returns the first step's loss."""
    from tests.loaded import recipe
    from vsx_ray.config.schema import Resources
    from vsx_ray.training.job import TrainingJob
    from vsx_ray.training.loop import train

    plan = recipe(objective=objective, lora_rank=RANK, lr=LR, batch_size=IMAGES_A_STEP)
    job = TrainingJob(model.source, plan, examples, "", Resources(**resources), output)
    train(model, job)
    return job.record()["steps"][0]["loss"]


def our_training(folder, objective, images, per_image, repeats, fast=True, **resources):
    model = trainable_model(folder, fast_path=fast)
    examples = examples_of(
        scenes(folder, "train", images), folder, None, per_image, 3 if objective == "dna" else 1
    )
    first_loss = train_once(model, objective, [examples[0][:1]], folder / "first", **resources)
    times = {state: [] for state in (("cold", "warm") if fast else ("cold",))}
    for repeat in range(repeats):
        for state in times:
            forget_features(model, folder / f"features{repeat}")
            run = partial(train_once, model, objective, examples, folder / f"{state}{repeat}", **resources)
            times[state].append(timed(run)[0])
    return times | {"check": first_loss}


def unusual_input(folder, fast, images=1, per_image=2, k=1, words=3, tiled=False):
    """Seconds to train, to generate and to score texts, each from an empty cache."""
    from vsx_ray.models.interface import Continuations, Prompt

    tiles = {"processor": {"size": {"longest_edge": 1024}}} if tiled else {}
    model, draw = trainable_model(folder, fast_path=fast, **tiles), random.Random(0)
    vocabulary = ["warm", "cold", "near", "far", "dog", "door", "pipe", "road", "left", "right"]

    def reworded(question):
        asked, right, *wrong = (
            " ".join(draw.choices(vocabulary, k=size)) for size in [10] + [words] * (k + 1)
        )
        return replace(question, question=asked, answer=right, negatives=tuple(wrong))

    firsts = examples_of(scenes(folder, "train", images), folder, None, 1, 1)
    examples = [tuple(reworded(first) for _ in range(per_image)) for (first,) in firsts]
    items = [
        Continuations(Prompt(one.id, (one.picture, one.question)), (one.answer, *one.negatives))
        for example in examples
        for one in example
    ]
    train_once(model, "sft", [examples[0][:1]], folder / "first")
    times = {}
    for name, run in {
        "train": lambda: train_once(model, "dna", examples, folder / "timed"),
        "generate": lambda: model.generate([item.prompt for item in items], min(words + 1, 32)),
        "text": lambda: model.likelihoods(items),
    }.items():
        forget_features(model, folder / name)
        times[name] = timed(run)[0]
    return times


def peer_training(folder, objective, images, per_image, repeats, attention, batch):
    from tests.speed import peer

    examples, times = examples_of(scenes(folder, "train", images), folder, None, per_image, 1), []
    losses = []
    for _ in range(repeats):
        trainer = peer.trainer(*peer.load(attention), examples, objective, batch)
        losses = losses or [peer.first_loss(trainer)]
        times.append(timed(trainer.train)[0])
        del trainer
        gc.collect()
    return {"cold": times, "check": losses[0]}


def our_evaluation(folder, protocol, images, repeats):
    from tests.loaded import source
    from vsx_ray.models.local import LocalModel

    model = LocalModel.for_inference(source(MODEL, **SETTINGS), None, torch.device("cpu"))
    asked, times = requests_of(sparse_benchmark(folder, images), folder, protocol), {"cold": [], "warm": []}
    for repeat in range(repeats):
        for state in times:
            forget_features(model, folder / f"features{repeat}")
            elapsed, replies = timed(lambda: answer(model, asked))
            times[state].append(elapsed)
    return times | {"check": [reply.text for reply in replies] if protocol == "generate" else None}


def peer_evaluation(folder, images, repeats, attention, batch):
    from tests.speed import peer

    model, processor = peer.load(attention)
    asked = requests_of(sparse_benchmark(folder, images), folder, "generate")
    runs = [timed(lambda: peer.generate(model, processor, asked, batch)) for _ in range(repeats)]
    return {"cold": [elapsed for elapsed, _ in runs], "check": runs[0][1]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        figures = globals()[sys.argv[1]](Location.of(scratch), **json.loads(sys.argv[2]))
    print(
        "\n" + json.dumps(figures | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20})
    )
