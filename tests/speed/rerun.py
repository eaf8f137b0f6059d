"""Measures a rerun with nothing to do, in the released version and in this tree.

At size 1 it has Table VI's eleven cells, and 10,160 questions on 6,248 images. Adapters and replies are made up.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from tests.speed.versions import cost_of, versions

QUESTIONS, IMAGES, TRAINING_IMAGES = 10_160, 6_248, 600
SENSORS = ["thermal", "depth", "xray", "rgb"]
TASKS = ["existence", "counting", "position", "description", "contextual", "sensor_understanding"]
SWEEP = {
    "name": "s",
    "model": {"name": "model"},
    "train": {"data": "train/rows.jsonl"},
    "eval": {"benchmarks": {"b": "test/rows.jsonl"}},
    "grid": {"train.objective": ["sft", "dpo", "ipo", "simpo", "dna"], "train.n": [200, 50]},
}


def write_questions(folder, questions, images, sensors, seed):
    folder.mkdir()
    chance = np.random.default_rng(seed)
    for image in range(images):
        Image.fromarray(chance.integers(0, 256, (16, 16, 3), np.uint8)).save(folder / f"{image}.png")
    with (folder / "rows.jsonl").open("w") as file:
        for number in range(questions):
            image = number % images
            answer, *negatives = (
                f"It is the {word} of {number}." for word in ("heat", "depth", "light", "edge")
            )
            row = {"id": str(number), "image": f"{image}.png", "sensor": sensors[image % len(sensors)]}
            row |= {
                "task": TASKS[number // 4 % 6],
                "question": f"What does part {number} of this picture show?",
            }
            print(json.dumps(row | {"answer": answer, "negatives": negatives}), file=file)


def write_project(folder, size):
    (folder / "model").mkdir(parents=True)
    (folder / "model" / "config.json").write_text("{}")
    (folder / "s.yaml").write_text(json.dumps(SWEEP))
    write_questions(folder / "train", 6 * TRAINING_IMAGES, TRAINING_IMAGES, SENSORS[:3], seed=0)
    write_questions(folder / "test", round(size * QUESTIONS), round(size * IMAGES), SENSORS, seed=1)


def measure(folder, codes, size):
    def sweep(name):
        cost = cost_of(codes[name], folder, "-m", "vsx_ray.sweep", "s.yaml", f"output={name}")
        assert "11 cells, 0 to train and 0 to evaluate" in cost.printed, cost.printed
        return cost

    def finish(name):
        cost_of(codes[name], folder, Path(__file__).with_name("fabricate.py"), "s.yaml", f"output={name}")
        sweep(name)

    write_project(folder, size)
    with ThreadPoolExecutor() as pool:
        list(pool.map(finish, codes))
    released, ours = map(sweep, codes)
    print(
        f"Size {size:g}: {ours.cpu_seconds:.1f} against {released.cpu_seconds:.1f} CPU seconds "
        f"({ours.cpu_seconds / released.cpu_seconds:.0%}), and {ours.peak_gb:.2f} against {released.peak_gb:.2f} GB "
        f"({ours.peak_gb / released.peak_gb:.0%}).",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[1, 10])
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as scratch:
        both = versions(Path(scratch))
        for one in sizes:
            measure(Path(scratch, f"size {one}"), both, one)
