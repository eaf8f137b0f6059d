"""Times the smallest real sweep from an empty output, in the released version and in this tree.

It trains SmolVLM-256M for one step on one image, and asks it and the base about another. Run it on an idle machine.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import pandas as pd
import psutil

from tests.speed.versions import cost_of, versions

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SWEEP = {
    "name": "s",
    "model": {"name": MODEL, "processor": {"do_image_splitting": False}},
    "train": {"data": "synthetic://train?images=1&sensors=thermal"},
    "eval": {"benchmarks": {"b": "synthetic://test?images=1&sensors=thermal"}, "protocol": "text"},
}
# So that neither version pays for the download, or for the first reading of the libraries from disk.
WARM_UP = f"""
import deepspeed, matplotlib.pyplot, mlflow, peft, ray.data, ray.train.torch, ray.tune, transformers
transformers.AutoProcessor.from_pretrained({MODEL!r})
transformers.AutoModelForImageTextToText.from_pretrained({MODEL!r})
"""


def busy_seconds():
    """Of the whole machine, since Ray's processes are not all waited for."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def main(folder, repeats):
    (folder / "s.yaml").write_text(json.dumps(SWEEP))
    codes = versions(folder)
    cost_of(codes["this tree"], folder, "-c", WARM_UP)
    seconds = {name: [] for name in codes}
    for repeat in range(repeats):
        for name, code in codes.items():
            output, before = folder / f"{name} {repeat}", busy_seconds()
            cost = cost_of(code, folder, "-m", "vsx_ray.sweep", "s.yaml", f"output={output}")
            assert pd.read_csv(output / "s" / "cells.csv").status.tolist() == ["done", "done"]
            seconds[name].append(cost.seconds)
            print(f"{name}: {cost.seconds:.1f} s, {busy_seconds() - before:.0f} CPU seconds", flush=True)
    print(f"This tree takes {median(seconds['this tree']) / median(seconds['released']):.0%} of the time.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().repeats)
