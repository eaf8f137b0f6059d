"""`make speed`: vsx_ray and its peer in turn, on SmolVLM-256M in NF4 and bf16. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import pandas as pd

from tests.speed.sides import SETTINGS, scenes, sparse_benchmark, timed
from vsx_ray.storage import Location


def side(name, threads=1, **arguments):
    command = [sys.executable, "-m", "tests.speed.sides", name, json.dumps(arguments)]
    done = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def tuned(name, batches, **arguments):
    """The peer's fastest attention, and then its fastest batch size, on a small sample."""
    times = {}

    def best(candidates):
        for attention, batch in set(candidates) - times.keys():
            times[attention, batch] = side(name, attention=attention, batch=batch, repeats=1, **arguments)[
                "cold"
            ][0]
        return min(times, key=times.get)

    attention, _ = best([("sdpa", batches[0]), ("eager", batches[0])])
    attention, batch = best([(attention, batch) for batch in batches])
    print(
        f"{name}: {attention}, batch {batch}, of",
        {key: round(value, 1) for key, value in times.items()},
        flush=True,
    )
    return {"attention": attention, "batch": batch}


def agreement(ours, theirs):
    """In bf16 the two sides round differently, which moves a loss a little and flips a near-tie."""
    if ours is None:
        return "another protocol"
    if isinstance(ours, float):
        assert abs(ours - theirs) < 0.03 * theirs, (ours, theirs)
        return f"loss {ours:.3f} / {theirs:.3f}"
    same = sum(one == other for one, other in zip(ours, theirs, strict=True))
    assert same >= 0.75 * len(ours), (ours, theirs)
    return f"{same}/{len(ours)} replies"


def show(work, ours, theirs):
    def spread(times):
        return f"{median(times):.1f} ({min(times):.1f}–{max(times):.1f})"

    states = [
        f"{spread(ours[state])} | {median(theirs['cold']) / median(ours[state]):.1f}×"
        for state in ("cold", "warm")
    ]
    memory = f"{ours['peak_gb']:.1f} / {theirs['peak_gb']:.1f}"
    check = agreement(ours["check"], theirs["check"])
    print("|", " | ".join([work, spread(theirs["cold"]), *states, memory, check]), "|", flush=True)


def parts(images, repeats, training, evaluation):
    print("| Work | Peer, s | Cold, s | | Warm, s | | Peak GB, ours / peer | Check |\n" + "| --- " * 8 + "|")
    for work, objective, count, per_image in [
        ("DPO + SFT, 6 questions an image", "dpo", images, 6),
        ("SFT, 6 questions an image", "sft", images, 6),
        ("DPO + SFT, 1 question an image", "dpo", 2 * images, 1),
    ]:
        size = {"objective": objective, "images": count, "per_image": per_image, "repeats": repeats}
        show(work, side("our_training", **size), side("peer_training", **size, **training))
    size = {"objective": "dna", "images": images, "per_image": 6, "repeats": repeats}
    show(
        "SAFT k=3, against our plain path",
        side("our_training", **size),
        side("our_training", **size, fast=False),
    )
    size = {"images": 4 * images, "repeats": repeats}
    theirs = side("peer_evaluation", **size, **evaluation)
    for protocol in ("generate", "letter", "text"):
        show(f"Evaluation by `{protocol}`", side("our_evaluation", protocol=protocol, **size), theirs)


def whole(n, training, evaluation):
    """Base, and SFT, DPO and IPO at n and n/4 images, on all cores and from an empty cache.

    As in the paper, the benchmark has about three questions for each training question.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder, sizes = Location.of(scratch), [n, max(n // 4, 1)]
        train, test = scenes(folder, "train", n).uri, sparse_benchmark(folder, 11 * n).uri
        sweep = {
            "output": f"{scratch}/out",
            "model": {"name": "HuggingFaceTB/SmolVLM-256M-Instruct", **SETTINGS},
            "train": {"data": train, "lr": 3e-4, "lora_rank": 16, "batch_size": 2},
            "eval": {"benchmarks": {"b": test}},
            "grid": {"train.objective": ["sft", "dpo", "ipo"], "train.n": sizes},
        }
        (folder / "s.yaml").write(json.dumps(sweep).encode())
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "vsx_ray.sweep", f"{scratch}/s.yaml"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        ours = time.perf_counter() - started
        replies = (
            pd.read_parquet(f"{scratch}/out/s/predictions.parquet")
            .query("cell == 'base'")
            .set_index("id")
            .reply
        )
        options = {
            "train": train,
            "test": test,
            "sizes": sizes,
            "evaluation_batch": evaluation["batch"],
            **training,
        }
        theirs, result = timed(lambda: side("peer_sweep", threads=os.cpu_count(), **options))
    check = agreement(replies[list(result["check"])].tolist(), list(result["check"].values()))
    print(
        f"Whole command, n={n}: {ours:.0f} s against {theirs:.0f} s, {theirs / ours:.1f}×. Base: {check} the same."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--images", type=int, default=4, help="training images in each part; 0 skips the parts"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--whole", type=int, default=20, help="the whole command's larger n; 0 skips it")
    options = parser.parse_args()
    training = tuned("peer_training", [1, 3], objective="dpo", images=1, per_image=3)
    evaluation = tuned("peer_evaluation", [1, 6], images=4)
    if options.images:
        parts(options.images, options.repeats, training, evaluation)
    if options.whole:
        whole(options.whole, training, evaluation)
