"""Runs the released version and this tree as a user would, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

from tests.released import ROOT, unpack_released


class Cost(NamedTuple):
    seconds: float
    # Of the command's own process, and of those that it waited for.
    cpu_seconds: float
    peak_gb: float
    printed: str


def versions(folder):
    """Each version's code. Both are compiled beforehand, as an installed package is."""
    found = {"released": unpack_released(folder), "this tree": ROOT}
    for code in found.values():
        subprocess.run([sys.executable, "-m", "compileall", "-q", code / "vsx_ray"], check=True)
    return found


def cost_of(code, folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-P", *map(str, arguments)],
            cwd=folder,
            env=environment | {"PYTHONPATH": str(code), "RAY_ADDRESS": "local"},
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        output.seek(0)
        printed = output.read()
    if status:
        sys.exit(printed)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, printed)
