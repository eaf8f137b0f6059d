"""Real processes for end-to-end tests. All listen on loopback, and each is ended by its id."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import safetensors.numpy
from huggingface_hub.constants import HF_HOME

from tests import tiny

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=240, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    with suppress(psutil.Error):
        root = psutil.Process(process.pid)
        return [root, *root.children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def titled(processes, title):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] if " ".join(process.cmdline()).startswith(title) else []
    return found


class Site(ExitStack):
    """A user's machine: a home folder of its own, no Ray or MLflow settings, and the processes started on it."""

    def __init__(self, forks=False):
        """With `forks`, its Ray nodes start their workers quickly."""
        super().__init__()
        self._python = ["python", "-m", *["tests.sweeps.forking"] * forks]
        # Not under pytest's folder, whose path is too long for Ray's sockets.
        self.folder = Path(tempfile.mkdtemp(prefix="vsx"))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        (self.folder / "home").mkdir()
        self.port, self.dashboard = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "MLFLOW_", "VSX_"))
        }
        self.environment = inherited | {
            "HOME": str(self.folder / "home"),
            "HF_HOME": HF_HOME,
            "RAY_TMPDIR": str(self.folder),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self, *command, cwd=None, **variables):
        log = self.enter_context((self.folder / f"{uuid.uuid4()}.log").open("w"))
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        process.printed = Path(log.name).read_text
        self.callback(lambda: process.poll() is None and (kill(family(process)), process.wait()))
        return process

    def run(self, *command, status=0, **options):
        return finish(self.start(*command, **options), status)

    def head(self, *arguments, **variables):
        ports = [
            f"--port={self.port}",
            f"--dashboard-port={self.dashboard}",
            "--dashboard-agent-listen-port=0",
        ]
        sizes = ["--object-store-memory=200000000", f"--ray-client-server-port={free_port()}"]
        command = [*self._python, "vsx_ray.cluster.head", *ports, *sizes, *arguments]
        process = self.start(*command, PYTHONPATH=str(ROOT), **variables)
        wait_for(lambda: "Ray runtime started" in process.printed() or process.poll() is not None, pause=0.2)
        assert process.poll() is None, process.printed()
        return process

    def node(self, *arguments, wrapper=(), **variables):
        command = [*self._python, "tests.sweeps.node", self.address, *arguments]
        process = self.start(*wrapper, *command, PYTHONPATH=str(ROOT), **variables)
        wait_for(lambda: "joined" in process.printed() or process.poll() is not None, pause=0.2)
        assert process.poll() is None, process.printed()
        return process

    def mlflow(self, port):
        store = [
            "--backend-store-uri",
            f"sqlite:///{self.folder}/server.db",
            "--artifacts-destination",
            self.folder / "files",
        ]
        quiet = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        process = self.start(
            "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *store, **quiet
        )
        wait_for(lambda: listening(port), pause=0.2)
        return process


def finish(process, status=0):
    with suppress(subprocess.TimeoutExpired):
        process.wait(600)
    assert process.returncode == status, process.printed()
    return process.printed()


def write_sweep(folder, model, /, train_images=6, test_images=12, **blocks):
    sweep = {
        "name": "s",
        "model": {"name": model, "dtype": "float32"},
        "train": {
            "data": str(tiny.write_questions(folder / "train.jsonl", train_images)),
            "lr": 1e-2,
            "lora_rank": 4,
        },
        "eval": {
            "benchmarks": {"b": str(tiny.write_questions(folder / "test.jsonl", test_images, seed=1))},
            "protocol": "text",
        },
    }
    for name, block in blocks.items():
        sweep[name] = sweep.get(name, {}) | block
    (folder / "s.yaml").write_text(json.dumps(sweep))
    return folder / "s.yaml"


def adapters(folder):
    """Each cell's adapter weights."""
    cells = pd.read_csv(folder / "cells.csv").dropna(subset="adapter")
    return {
        row.cell: safetensors.numpy.load_file(f"{row.adapter}/adapter_model.safetensors")
        for row in cells.itertuples()
    }


def cell_runs(uri, experiment):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return client, [run for run in runs if "mlflow.parentRunId" in run.data.tags]


@contextmanager
def small_disk(folder, size):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def may_mount():
    return subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
