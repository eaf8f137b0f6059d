"""How `vsx check` and the near-duplicate search grow with ten times the data.

Run as `python -m tests.speed.check`.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from vsx_ray.data.fingerprints import close_pairs
from vsx_ray.data.record import TASKS


def write_questions(folder, name, seeds):
    with (folder / name).open("w") as file:
        for seed in seeds:
            image = folder / f"{seed}.jpg"
            if not image.exists():
                coarse = np.random.default_rng(seed).integers(0, 256, (24, 32), dtype=np.uint8)
                Image.fromarray(coarse).resize((640, 512), Image.Resampling.BILINEAR).save(image)
            for task in TASKS:
                record = {"id": f"{seed}-{task}", "image": image.name, "sensor": "thermal", "task": task}
                text = {"question": f"Which {task}?", "answer": "One.", "negatives": ["Two.", "Six.", "Ten."]}
                print(json.dumps(record | text), file=file)
    return folder / name


def time_check(*files):
    """Seconds and peak megabytes of the whole command."""
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("vsx"), "check", *files]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main():
    with TemporaryDirectory() as scratch:
        for images in (2, 400, 4000):
            train = write_questions(Path(scratch), "train.jsonl", range(images // 2))
            test = write_questions(Path(scratch), "test.jsonl", range(images // 2, images))
            seconds, megabytes = time_check(train, test)
            print(f"vsx check, {images} images, {6 * images} questions: {seconds:.1f} s, {megabytes:.0f} MB")
    random = np.random.default_rng(0)
    for count in (10_000, 100_000):
        fingerprints = [random.bytes(320).hex() for _ in range(count)]
        start = time.perf_counter()
        sum(len(ours) for ours, _, _ in close_pairs(fingerprints, fingerprints))
        print(f"near-duplicate search, {count} random fingerprints: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
