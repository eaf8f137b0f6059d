"""Time and peak memory of `vsx build` at two sizes: python -m tests.speed.building [SMALL]."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.building.helpers import yolo_set


def measure(images):
    with tempfile.TemporaryDirectory() as scratch:
        frames = yolo_set(Path(scratch, "frames"), images, size=(320, 256))
        command = [sys.executable, "-c", "from vsx_ray.cli import main; main()", "build", frames]
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, "--sensor", "thermal", "-o", Path(scratch, "out")], stdout=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    small = int(sys.argv[1]) if sys.argv[1:] else 500
    for images in (small, 10 * small):
        seconds, megabytes = measure(images)
        print(f"{images:,} images: {seconds:.1f} s, {megabytes:.0f} MB")
