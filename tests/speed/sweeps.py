"""Whole sweeps, from an empty output and on all cores, against what the same cells cost the peer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from transformers import AutoTokenizer

from tests.speed import proportions
from tests.speed.sides import (
    IMAGES_A_STEP,
    LR,
    MODEL,
    RANK,
    SETTINGS,
    examples_of,
    in_a_process,
    requests_of,
    scenes,
    sparse_benchmark,
    timed,
)
from vsx_ray.storage import Location

_SAMPLE = 36


def run_sweep(folder, name, settings):
    """The command's seconds, and the folder of its results."""
    file, output = Path(folder, f"{name}.yaml"), Path(folder, name)
    file.write_text(json.dumps({"output": str(output), **settings}))
    command = [sys.executable, "-m", "vsx_ray.sweep", file]
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0], output / name


def peer_rates(**arguments):
    found = in_a_process(["tests.speed.rates"], os.cpu_count(), arguments | {"sample": _SAMPLE})
    print("The peer's seconds:", {key: value for key, value in found.items() if key != "replies"}, flush=True)
    return found


def show(work, ours, theirs, *remarks):
    print(f"{work}: {ours:.0f} s against {theirs:.0f} s, {theirs / ours:.1f}×.", *remarks, flush=True)


def same_replies(results, peer):
    ours = pd.read_parquet(results / "predictions.parquet").query("cell == 'base'").set_index("id").reply
    same = sum(ours[name] == reply for name, reply in peer["replies"].items())
    return f"{same} of the base's {len(peer['replies'])} sampled replies are the same."


def smolvlm(folder, works, n):
    """The ablation trains SFT, DPO and IPO on n and n/4 images, with three test questions for each trained one."""
    store, sizes = Location.of(folder), [n, max(n // 4, 1)]
    train, test = scenes(store, "train", n).uri, sparse_benchmark(store, 11 * n).uri
    peer = peer_rates(
        name=MODEL, train=train, test=test, objectives=["sft", "dpo"], rank=RANK, max_new_tokens=32
    )
    model = {"name": MODEL, **SETTINGS}
    training = {"lr": LR, "lora_rank": RANK, "batch_size": IMAGES_A_STEP}

    if "ablation" in works:
        grid = {"train.objective": ["sft", "dpo", "ipo"], "train.n": sizes}
        settings = {"model": model, "train": training | {"data": train}, "eval": {"benchmarks": {"b": test}}}
        ours, results = run_sweep(folder, "ablation", settings | {"grid": grid})
        asked = len(Path(test).read_text().splitlines())
        theirs = 6 * sum(sizes) * (peer["sft"] + 2 * peer["dpo"]) + asked * (
            peer["base"] + 6 * peer["adapter"]
        )
        show("The ablation on SmolVLM", ours, peer["start"] + theirs, same_replies(results, peer))

    if "search" in works:
        # The paper's smaller n, and a sixth of the images held out.
        images, held_out, test = 50, 10, sparse_benchmark(store, 20).uri
        data = {
            "data": scenes(store, "train", images + held_out).uri,
            "validation": held_out / (images + held_out),
        }
        space = {
            "train.lr": [1e-4, 3e-4, 1e-3],
            "train.dpo.beta": [0.05, 0.1, 0.5],
            "train.lora_rank": [8, 16, 32],
        }
        training = {"objective": "dpo", "batch_size": IMAGES_A_STEP, **data}
        search = {"space": space, "algorithm": "grid", "scheduler": "asha"}
        settings = {"model": model, "train": training, "search": search, "eval": {"benchmarks": {"b": test}}}
        ours, results = run_sweep(folder, "search", settings)
        # The peer validates once, at the end of each run.
        run = 6 * images * peer["dpo"] + 6 * held_out * peer["adapter"]
        theirs = 27 * run + len(Path(test).read_text().splitlines()) * (peer["base"] + peer["adapter"])
        steps = pd.read_csv(results / "trials.csv").steps
        share = f"It trained {steps.sum()} of the grid's {len(steps) * steps.max()} steps."
        show("The best of 27 settings", ours, peer["start"] + theirs, share)


def table6(folder, kinds, n):
    name, sizes, store = f"{folder}/model", [n, max(n // 4, 1)], Location.of(folder)
    proportions.save_model(name)
    train, test = proportions.write_data(Path(folder), n)
    reply, rank = proportions.REPLY_TOKENS, proportions.RANK
    questions = [one for example in examples_of(Location(train), store, None, 6, 1) for one in example]
    asked = requests_of(Location(test), store, "generate")
    count = proportions.Operations.of(AutoTokenizer.from_pretrained(name), sizes, questions, asked)

    peer = peer_rates(
        name=name, train=train, test=test, objectives=["sft", "dpo"], rank=rank, max_new_tokens=reply
    )
    # TRL has neither SimPO nor DNA for images. Each of their answers is priced as one row of SFT.
    rows = sum(proportions.ANSWERS[one] for one in ("sft", "simpo", "dna"))
    theirs = peer["start"] + 18 * sum(sizes) * (rows * peer["sft"] + 2 * peer["dpo"])
    theirs += len(asked) * (peer["base"] + (count.cells - 1) * peer["adapter"])

    for kind in kinds:
        settings = {
            "model": {"name": name},
            "train": {"data": train, "lora_rank": rank, "lora_tokens": kind},
            "eval": {"benchmarks": {"b": test}, "max_new_tokens": reply},
            "grid": {"train.objective": list(proportions.ANSWERS), "train.n": sizes},
        }
        ours, results = run_sweep(folder, kind, settings)
        operations = count.ours(kind == "after_image")
        allowed = (
            f"The operation count allows {sum(count.peer()) / sum(operations):.1f}×: "
            f"{' + '.join(f'{one:.0f}' for one in operations)} TFLOP of training and evaluation, "
            f"against {' + '.join(f'{one:.0f}' for one in count.peer())}."
        )
        show(
            f"Table VI at 7B proportions, lora_tokens: {kind}",
            ours,
            theirs,
            allowed,
            same_replies(results, peer),
        )
