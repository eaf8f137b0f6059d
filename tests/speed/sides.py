"""One side of one comparison, in a process of its own so that its peak memory is its own. Prints JSON."""

import gc
import json
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace

import torch

from vsx_ray.build.synthetic import generate
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.data.library import Library
from vsx_ray.data.questions import read_questions
from vsx_ray.data.sampling import sample
from vsx_ray.data.sensors import Sensors
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.evaluation.protocols import answer, requests
from vsx_ray.storage import Location

SETTINGS = {"quantization": "nf4", "dtype": "bfloat16", "processor": {"do_image_splitting": False}}


def scenes(folder, split, images):
    return generate(f"synthetic://{split}?images={images}&sensors=thermal&seed=7", folder)


def examples_of(file, folder, n, per_image, k):
    return [
        example[:per_image]
        for example in sample(read_questions(file.uri, Library(folder, Sensors())), n, k, 0)
    ]


def sparse_benchmark(folder, images):
    """Three questions on every two images, as in VS-TDX."""
    whole = scenes(folder, "test", images)
    rows = whole.read().splitlines(keepends=True)
    kept = [rows[6 * image + (image + step) % 6] for image in range(images) for step in range(1 + image % 2)]
    (whole.parent / "sparse.jsonl").write(b"".join(kept))
    return whole.parent / "sparse.jsonl"


def requests_of(file, folder, protocol):
    settings = EvalSettings(benchmarks={"b": file.uri}, protocol=protocol)
    return requests(load_benchmark("b", settings.benchmarks["b"], Library(folder, Sensors())), settings)


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def our_training(folder, objective, images, per_image, repeats, fast=True):
    from tests.loaded import SMOLVLM, load, recipe
    from tests.speed.peer import IMAGES_A_STEP, LR, RANK
    from vsx_ray.config.schema import Resources
    from vsx_ray.models.features import Features
    from vsx_ray.training.job import TrainingJob

    os.environ.update(DS_ACCELERATOR="cpu", LOCAL_RANK="0", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
    model = load(SMOLVLM, fast_path=fast, **SETTINGS)
    from vsx_ray.training.loop import train

    plan = recipe(objective=objective, lora_rank=RANK, lr=LR, batch_size=IMAGES_A_STEP)
    examples = examples_of(scenes(folder, "train", images), folder, None, per_image, plan.train.k or 1)
    job = TrainingJob(model.source, plan, [examples[0][:1]], "", Resources(), folder / "first")
    train(model, job)
    times = {"cold": [], "warm": []}
    for repeat in range(repeats):
        for state in ("cold", "warm") if fast else ("cold",):
            if fast:  # nothing is left in memory; a warm run reads the features from disk
                model.features = model.path.features = Features(
                    model.family, model.chat, folder / f"features{repeat}"
                )
            whole = replace(job, examples=examples, output=folder / f"{state}{repeat}")
            times[state].append(timed(lambda whole=whole: train(model, whole))[0])
    return times | {"check": job.record()["steps"][0]["loss"]}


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
    from tests.loaded import SMOLVLM, source
    from vsx_ray.models.features import Features
    from vsx_ray.models.local import LocalModel

    model = LocalModel.for_inference(source(SMOLVLM, **SETTINGS), None, torch.device("cpu"))
    asked, times = requests_of(sparse_benchmark(folder, images), folder, protocol), {"cold": [], "warm": []}
    for repeat in range(repeats):
        for state in times:
            model.features = model.path.features = Features(
                model.family, model.chat, folder / f"features{repeat}"
            )
            elapsed, replies = timed(lambda: answer(model, asked))
            times[state].append(elapsed)
    return times | {"check": [reply.text for reply in replies] if protocol == "generate" else None}


def peer_evaluation(folder, images, repeats, attention, batch):
    from tests.speed import peer

    model, processor = peer.load(attention)
    asked = requests_of(sparse_benchmark(folder, images), folder, "generate")
    runs = [timed(lambda: peer.generate(model, processor, asked, batch)) for _ in range(repeats)]
    return {"cold": [elapsed for elapsed, _ in runs], "check": runs[0][1]}


def peer_sweep(folder, train, test, sizes, attention, batch, evaluation_batch):
    from tests.speed import peer

    asked = requests_of(Location(test), folder, "generate")
    replies = {"base": peer.generate(*peer.load(attention), asked, evaluation_batch)}
    for objective in ("sft", "dpo", "ipo"):
        for n in sizes:
            model, processor = peer.load(attention)
            trainer = peer.trainer(
                model, processor, examples_of(Location(train), folder, n, 6, 1), objective, batch
            )
            trainer.train()
            replies[f"{objective} {n}"] = peer.generate(
                trainer.model.eval(), processor, asked, evaluation_batch
            )
    return {"check": dict(zip((request.id for request in asked), replies["base"], strict=True))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        figures = globals()[sys.argv[1]](Location.of(scratch), **json.loads(sys.argv[2]))
    print(
        "\n" + json.dumps(figures | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20})
    )
