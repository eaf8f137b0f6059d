"""Runs too long for CI: `python -m tests.sweeps.endurance NAME`, with a name from `RUNS`."""

import json
import random
import sys
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer

import numpy as np
import pandas as pd
import psutil
from ruamel.yaml import YAML

from tests import tiny
from tests.evaluation.samples import embedded, parquet, vs_tdx_row
from tests.evaluation.test_layouts import mmbench_rows, mme_rows
from tests.evaluation.test_served import Handler
from tests.models.test_loading import PLUGIN
from tests.sweeps.harness import (
    ROOT,
    Site,
    adapters,
    cell_runs,
    family,
    finish,
    kill,
    titled,
    wait_for,
    write_sweep,
)
from tests.sweeps.test_faults import STEPS, Rig

TITLES = {
    "train worker": "ray::RayTrainWorker",
    "evaluation actor": "ray::MapWorker",
    "trial": "ray::_Trial",
    "worker group": "ray::WorkerGroup",
    "evaluation pool": "ray::EvaluationPool",
    "train controller": "ray::TrainController",
}


def kills(model, count=30, seed=0):
    """Kills a random process of a searching sweep at random moments. Each sweep that ends is checked and replaced."""
    chance, round_number = random.Random(seed), 0
    search = {"space": {"train.lr": {"loguniform": [1e-4, 1e-1]}}, "trials": 9}
    train = {"objective": "dpo", "epochs": STEPS // 2, "validation": 0.25}
    with Site() as site:
        rig = Rig(site, model, train_images=8, train=train, search=search)
        driver, victims = rig.start("round0"), []
        while len(victims) < count:
            time.sleep(chance.uniform(1, 20))
            if driver.poll() is not None:
                if driver.returncode == 0:
                    finish(rig.start(f"round{round_number}"))
                    rig.assert_undisturbed(f"round{round_number}")
                    round_number += 1
                driver = rig.start(f"round{round_number}")
                continue
            alive = {
                name: titled(family(rig.head) + family(rig.node), title) for name, title in TITLES.items()
            }
            victim = chance.choice(
                [
                    *(name for name, found in alive.items() if found for _ in range(2)),
                    "driver",
                    "node",
                    "mlflow",
                ]
            )
            if victim == "driver":
                driver.kill()
                driver = rig.start(f"round{round_number}")
            elif victim == "node":
                rig.replace_node()
            elif victim == "mlflow":
                kill(family(rig.server))
                rig.server = site.mlflow(rig.port)
            else:
                kill(alive[victim])
            victims.append(victim)
            print(len(victims), victim, f"(sweep {round_number})", flush=True)
        driver.wait(600)
        finish(rig.start(f"round{round_number}"))
        rig.assert_undisturbed(f"round{round_number}")
    print(
        f"{count} kills over {round_number + 1} sweeps lost nothing:",
        pd.Series(victims).value_counts().to_dict(),
    )


def together(model):
    """Two sweeps at once on one output, wanting the same cells, end as one does alone."""
    with Site() as site:
        settings = {
            "train": {"epochs": 30},
            "resources": {"checkpoint_seconds": 0.1, "max_cells": 1, "eval_workers": 1},
        }
        command = [
            "vsx",
            "sweep",
            write_sweep(site.folder, model, grid={"train.objective": ["dpo", "dna"]}, **settings),
        ]
        for driver in [site.start(*command, "output=both", f"name={name}") for name in "ab"]:
            finish(driver)
        site.run(*command, "output=alone")
        for name in "ab":
            folders = site.folder / "both" / name, site.folder / "alone" / "s"
            np.testing.assert_equal(*map(adapters, folders))
            assert len({(folder / "results.csv").read_text() for folder in folders}) == 1
            assert len(cell_runs(f"sqlite:///{site.folder}/both/mlflow.db", name)[1]) == 3
    print("Both sweeps ended as the one alone.")


def stopped(model):
    """A job that `ray job stop` ends during training is submitted again, and ends as an undisturbed one does."""
    with Site() as site:
        site.head()
        settings = {"train": {"objective": "dpo", "epochs": 100}, "resources": {"checkpoint_seconds": 0.1}}
        sweep = ["--", "python", "-m", "vsx_ray.sweep", write_sweep(site.folder, model, **settings)]
        server = {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{site.dashboard}"}
        outputs = site.folder / "stopped", site.folder / "whole"
        site.run(
            "ray",
            "job",
            "submit",
            "--submission-id=one",
            "--no-wait",
            *sweep,
            f"output={outputs[0]}",
            **server,
        )
        wait_for(lambda: list(outputs[0].glob("cells/*/checkpoint*")))
        site.run("ray", "job", "stop", "one", **server)
        assert not list(outputs[0].glob("cells/*/training.json"))
        print(site.run("ray", "job", "logs", "one", **server))
        for output in outputs:
            site.run("ray", "job", "submit", *sweep, f"output={output}", **server)
        np.testing.assert_equal(*(adapters(output / "s") for output in outputs))
        assert len({(output / "s" / "results.csv").read_text() for output in outputs}) == 1
        (record,) = outputs[0].glob("cells/*/training.json")
        assert json.loads(record.read_text())["resumed_at_step"]
    print("The stopped job resumed, and ended as the whole one.")


def continued(_):
    """Ray's workers train a plugin's family, and continue that adapter at a rate too small to move it far."""
    with Site() as site:
        (model := site.folder / "model").mkdir()
        tiny.save("llava", model)
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | {"model_type": "polite"}))
        (site.folder / "plugin.py").write_text(PLUGIN)
        command = ["vsx", "sweep", write_sweep(site.folder, str(model)), "plugins=[plugin.py]", "output=out"]
        site.run(*command)
        first = pd.read_csv(site.folder / "out" / "s" / "cells.csv").adapter.dropna().item()
        site.run(*command, "name=more", f"train.init_adapter={first}", "train.lr=1e-6")
        (before,), (after,) = (adapters(site.folder / "out" / name).values() for name in ("s", "more"))
        assert 0 < max(np.abs(after[name] - before[name]).max() for name in before) < 1e-4
        assert max(np.abs(before[name]).max() for name in before if "lora_B" in name) > 1e-3
    print("The plugin's family trained, and its adapter was continued.")


def cells(model, count=200):
    with Site() as site:
        grid = {"train.objective": ["sft", "dpo", "simpo", "dna"], "train.seed": list(range(count // 4))}
        driver = site.start(
            "python", "-m", "vsx_ray.sweep", write_sweep(site.folder, model, grid=grid), "output=out"
        )
        started, memory, trained_at = time.monotonic(), {}, {}
        while driver.poll() is None:
            trained = len(list(site.folder.glob("out/cells/*/training.json")))
            memory[trained // 25 * 25] = max(
                memory.get(trained // 25 * 25, 0), psutil.Process(driver.pid).memory_info().rss >> 20
            )
            trained_at.setdefault(trained, time.monotonic())
            time.sleep(1)
        finish(driver)
        assert pd.read_csv(site.folder / "out" / "s" / "cells.csv").status.tolist() == ["done"] * (count + 1)
    training = trained_at[count] - trained_at[min(filter(None, trained_at))]
    print(f"{count} cells in {time.monotonic() - started:.0f} s; {training:.0f} s of training.")
    print("The driver's peak MB, by cells trained:", memory)


TINY = {
    "Salesforce/blip2-opt-2.7b": "blip2",
    "llava-hf/llava-1.5-7b-hf": "llava",
    "OpenGVLab/InternVL2-8B": "internvl2",
    "DAMO-NLP-SG/VideoLLaMA2-7B": "videollama2",
    "openbmb/MiniCPM-Llama3-V-2_5": "minicpm",
    "Qwen/Qwen2-VL-7B-Instruct": "qwen2-vl",
    "BK-Lee/Phantom-7B": "phantom",
}


def with_tiny_models(table, folder, url):
    """The table's own `linked` rows, with a tiny checkpoint in each model's layout and `url` for each provider."""
    rows = YAML(typ="safe").load(ROOT / "sweeps" / f"{table}.yaml")["linked"]
    for row in rows:
        if endpoint := row.get("model.endpoint"):
            row["model.endpoint"] = (endpoint if isinstance(endpoint, dict) else {}) | {"url": url}
        else:
            model = folder / row["model.name"]
            if not model.exists():
                model.mkdir(parents=True)
                tiny.save(TINY[row["model.name"]], model)
            row["model.name"] = str(model)
    return f"linked={json.dumps(rows)}"


def tables(model, *chosen):
    """Every shipped sweep, or those named, to its table, through overrides alone, on files in the published layouts."""
    with Site() as site, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.on_request = [], [], lambda: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        images = {f"image_{n}": embedded(n) if n < 3 else None for n in range(1, 8)}
        mmmu = {
            "id": "validation_Art_1",
            "question": "<image 1> or <image 2>?",
            "options": "['this', 'that']",
        }
        seed = {
            "question_id": "1",
            "question": "Q?",
            "answer": "C",
            "data_type": "image",
            "image": [embedded(1)],
        }
        files = {
            "vs-tdx": [vs_tdx_row(number) for number in range(6)],
            "mme": mme_rows(embedded, "question_id"),
            "mmbench": mmbench_rows(lambda n, turn: embedded(n)),
            "mmmu": [images | mmmu | {"answer": "B", "question_type": "multiple-choice"}],
            "seed": [seed | {f"choice_{letter}": letter * 2 for letter in "abcd"}],
        }
        data = {
            name: f"eval.benchmarks.{name}={parquet(site.folder / f'{name}.parquet', rows)}"
            for name, rows in files.items()
        }
        url = f"http://127.0.0.1:{server.server_port}/v1"
        training = [f"train.data={tiny.write_questions(site.folder / 'train.jsonl', 4)}", "train.lora_rank=4"]
        one = [f"model.name={model}", *training]
        for name, overrides in {
            "table6": [*one, "grid.train.n=[2,1]"],
            "table3": [*one, "train.n=2"],
            "table4": [*one, "grid.train.n=[1,2]"],
            "table5": [*one, "train.n=2", *list(data.values())[1:]],
            "equal-k": [*one, "grid.train.n=[2,1]"],
            "margin": [*one, "train.n=2"],
            "table2": [*training, "train.n=2", with_tiny_models("table2", site.folder, url)],
            "table1": [with_tiny_models("table1", site.folder, url)],
        }.items():
            if chosen and name not in chosen:
                continue
            shared = ["output=out", "eval.max_new_tokens=4", *([] if name == "table5" else [data["vs-tdx"]])]
            print(
                site.run("vsx", "sweep", ROOT / "sweeps" / f"{name}.yaml", *shared, *overrides).split(
                    ". Log"
                )[0],
                flush=True,
            )
            assert "|" in (site.folder / "out" / name / "table.md").read_text()
            assert set(pd.read_csv(site.folder / "out" / name / "cells.csv").status) == {"done"}


RUNS = {run.__name__: run for run in (kills, together, stopped, continued, cells, tables)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        RUNS[sys.argv[1]](tiny.save("qwen2-vl", folder), *sys.argv[2:])
