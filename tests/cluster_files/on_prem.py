"""An endurance run, as root: `python -m tests.cluster_files.on_prem`.

It follows docs/cluster.md on a laptop, a head and two workers, all made of namespaces on this machine.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from huggingface_hub import snapshot_download

from tests.cluster_files.machines import ISOLATED, SHARED, USER, Machine, make_network
from tests.sweeps.harness import ROOT, wait_for

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DATA = ROOT.parent / "shared" / "data"
HEAD, WORKERS = "10.77.0.10", ["10.77.0.11", "10.77.0.12"]
SWEEP = {
    "name": "on-prem",
    "model": {"name": MODEL, "processor": {"do_image_splitting": False}},
    "train": {"data": "data/questions/train.jsonl", "n": 4, "lr": 3e-4, "batch_size": 2, "lora_rank": 16},
    "eval": {
        "benchmarks": {"real": {"data": "data/questions/test.jsonl", "limit": 24}},
        "protocol": "text",
    },
    # Each cell takes both machines, so gradients cross the network.
    "resources": {"train_workers": 2},
    "grid": {"train.objective": ["sft", "dna"]},
}
# One task on each worker, to try the cluster files without a model.
ROLL_CALL = f"""
import ray
ray.init()
where = ray.remote(lambda: ray.util.get_node_ip_address())
assert ray.get([where.options(resources={{f"node:{{one}}": 1}}).remote() for one in {WORKERS}]) == {WORKERS}
assert ray.cluster_resources()["CPU"] == 2
"""
SHELL = "cd project && export RAY_AUTH_MODE=token RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265"
SUBMIT = f"{SHELL} && timeout 1800 ray job submit --"
BEGAN = time.monotonic()


def say(text):
    print(f"\n== {time.monotonic() - BEGAN:.0f} s: {text}", flush=True)


def write_project(folder):
    """A checkout with its data, and on-prem.yaml with only its blanks filled in."""
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    (folder / ".venv").mkdir()
    for name in ("questions", "sensors"):
        shutil.copytree(DATA / name, folder / "data" / name)
    (folder / "sweeps" / "on-prem.yaml").write_text(json.dumps(SWEEP))
    (folder / "roll_call.py").write_text(ROLL_CALL)
    file = folder / "cluster" / "on-prem.yaml"
    blanks = {"FILL-IN-HEAD": HEAD, "FILL-IN-1": WORKERS[0], "FILL-IN-2": WORKERS[1], "FILL-IN-USER": USER}
    text = file.read_text().replace("/mnt/FILL-IN", SHARED)
    for blank, value in blanks.items():
        text = text.replace(blank, value)
    file.write_text(text)


@contextmanager
def cluster(laptop, head, workers):
    """From `ray up` to `ray down`, with the tunnel open."""
    say("ray up")
    laptop.run(f"{SHELL} && ray up --yes cluster/on-prem.yaml > ~/up.log 2>&1 || ! tail -40 ~/up.log")
    attach = f"{SHELL} && ray attach cluster/on-prem.yaml -p 8265 -p 5000"
    with laptop.start(attach, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as tunnel:
        try:
            wait_for(lambda: "8265" in laptop.read("ss -ltn"), pause=0.5)
            say(f"submitting, with Ray on {running_ray(workers)} of {len(workers)} workers")
            yield
        finally:
            tunnel.communicate("exit\n")
    say("ray down")
    laptop.run(f"{SHELL} && ray down --yes cluster/on-prem.yaml > ~/down.log 2>&1")
    wait_for(lambda: not running_ray([head, *workers]), pause=2)
    say("Ray has ended on every machine")


def running_ray(machines):
    return sum("raylet" in machine.programs() for machine in machines)


def sweep(laptop, head, workers):
    with cluster(laptop, head, workers):
        assert not running_ray(workers) and not (head.home / "vsx" / ".venv").exists()
        laptop.run(f"{SUBMIT} python -m vsx_ray.sweep sweeps/on-prem.yaml")
        check_sweep(laptop, head.disk.parent / "shared" / "vsx-runs")


def broken_worker(laptop, head, workers):
    workers[1].run("mv venv/bin/pip pip && printf '#!/bin/sh\necho No space left; exit 1' > venv/bin/pip")
    workers[1].run("chmod +x venv/bin/pip")
    laptop.run("date > project/changed")  # or Ray would skip the set-up
    with cluster(laptop, head, workers):
        printed = laptop.read(f"{SUBMIT} python -m vsx_ray.sweep sweeps/on-prem.yaml train.lr=1e-4 2>&1")
        print(printed)
        assert "failed" in printed and WORKERS[1] in printed and "Traceback" not in printed
        assert "No space left" in head.read(
            "grep -B 30 update-failed /tmp/ray/session_latest/logs/monitor.out"
        )
    workers[1].run("mv pip venv/bin/pip")


def roll_call(laptop, head, workers):
    with cluster(laptop, head, workers):
        laptop.run(f"{SUBMIT} python roll_call.py")


JOBS = {"sweep": sweep, "broken-worker": broken_worker, "roll-call": roll_call}


def check_sweep(laptop, output):
    cells = pd.read_csv(output / "on-prem" / "cells.csv")
    assert cells.status.tolist() == ["done"] * 3, cells
    records = [json.loads(file.read_text()) for file in output.glob("cells/*/training.json")]
    assert [record["nodes"] for record in records] == [["worker1", "worker2"]] * 2, records

    def mlflow(path, **request):
        url = f"http://127.0.0.1:5000/api/2.0/mlflow/{path}"
        return json.loads(laptop.read(f"curl --silent --json '{json.dumps(request)}' {url}"))

    (experiment,) = mlflow("experiments/search", filter='name = "on-prem"', max_results=1)["experiments"]
    runs = mlflow("runs/search", experiment_ids=[experiment["experiment_id"]])["runs"]
    assert {run["info"]["status"] for run in runs} == {"FINISHED"}
    accuracies = {
        run["info"]["run_name"]: metric["value"]
        for run in runs
        for metric in run["data"].get("metrics", [])
        if metric["key"] == "real/all/all"
    }
    assert accuracies.keys() == set(cells.cell), accuracies
    say(f"both cells trained on {WORKERS}, and MLflow shows {accuracies}")


def inside(folder, jobs):
    make_network(folder)
    laptop = Machine(folder, "laptop", "10.77.0.2")
    head = Machine(folder, "head", HEAD)
    workers = [
        Machine(folder, f"worker{number}", address, RAY_OVERRIDE_RESOURCES='{"CPU":1}')
        for number, address in enumerate(WORKERS, 1)
    ]
    laptop.give_key("vsx")
    write_project(laptop.home / "project")
    laptop.run(f"{SHELL} && ray get-auth-token --generate > /dev/null")
    for job in jobs:
        JOBS[job](laptop, head, workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="run in turn")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        inside(options.inside, options.jobs)
        return
    folder = Path(tempfile.mkdtemp(prefix="vsx-on-prem-"))
    say(f"The machines' disks are in {folder}, which is kept if the run fails.")
    # The machines have no way out, so the model and the build backend are fetched here.
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder / "wheels", "hatchling"]
    subprocess.run(download, check=True)
    again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", folder]
    subprocess.run([*ISOLATED, *again], check=True)
    shutil.rmtree(folder)
    say("passed")


if __name__ == "__main__":
    main()
