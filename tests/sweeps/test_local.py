"""The main job on a cluster of its own, and what users do with its results."""

import ipaddress
import os
import re
import shutil
import signal
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import torch

from tests import tiny
from tests.sweeps.harness import (
    Site,
    adapters,
    cell_runs,
    family,
    finish,
    may_mount,
    titled,
    wait_for,
    write_sweep,
)
from vsx_ray import api
from vsx_ray.config.model import ModelSettings
from vsx_ray.errors import VsxError
from vsx_ray.models.local import load_model
from vsx_ray.storage import Location

pytestmark = pytest.mark.slow
PLUGIN = """
from vsx_ray.api import Objective, Section, margins, register_objective

class Hinge(Section):
    margin: float = 1.0

register_objective(Objective("hinge", lambda scores, s: (s.margin - margins(scores.per_token)).relu(), Hinge))
register_objective(Objective("broken", lambda scores, s: margins(scores.per_token) * float("nan")))
"""
GRID = {"train.objective": ["sft", "dpo", "broken", "hinge", "dna"]}
TRACES = bool(shutil.which("strace") and shutil.which("ip") and may_mount())


@pytest.fixture(scope="module")
def swept(tiny_model):
    with Site() as site:
        file = write_sweep(
            site.folder, tiny_model("qwen2-vl"), grid=GRID, train={"epochs": 3}, eval={"blind": True}
        )
        (site.folder / "plugin.py").write_text(PLUGIN)
        command = ["python", "-m", "vsx_ray.sweep", file, "plugins=[plugin.py]", "output=out"]
        # In a network of its own, so that a fault is recorded and reaches nobody.
        private = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        trace = [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-qq",
            "-yy",
            "-o",
            "trace",
            "-e",
            "trace=connect,listen",
            "-e",
            "signal=none",
        ]
        printed = site.run(*(private + trace if TRACES else []), *command, status=1)
        yield SimpleNamespace(site=site, command=command, printed=printed, folder=site.folder / "out" / "s")


def test_a_failed_cell_stops_no_other(swept):
    cells = pd.read_csv(swept.folder / "cells.csv").set_index("objective")
    assert cells.status.to_dict() == dict.fromkeys(["base", *GRID["train.objective"]], "done") | {
        "broken": "failed"
    }
    assert "broken k=1 n=all seed=0 failed: The loss is nan at step 1" in swept.printed
    assert (cells.train_seconds.dropna() > 0).sum() == 4


def test_terminal_shows_progress_and_results_and_no_library_noise(swept):
    *_, folder, mlflow = swept.printed.splitlines()
    assert folder == f"Results: {swept.folder}" and "vsx ui" in mlflow
    assert "Training: 30/30 steps" in swept.printed and "dna k=3" in swept.printed
    assert not re.search("pid=|INFO|WARNING|Traceback", swept.printed)
    assert "Traceback" in (swept.folder / "sweep.log").read_text()


def test_ray_s_agent_loads_none_of_the_dashboard(swept):
    log = swept.site.folder / "ray" / "session_latest" / "logs" / "dashboard_agent.log"
    assert "Loaded 0 modules" in log.read_text()


def test_files_follow_the_public_layout_and_agree(swept):
    results, predictions = (
        pd.read_csv(swept.folder / "results.csv"),
        pd.read_parquet(swept.folder / "predictions.parquet"),
    )
    figures = {"accuracy", "questions", "ci_low", "ci_high"}
    assert {"cell", "objective", "k", "n", "seed", "benchmark", "sensor", "task"} | figures <= {*results}
    assert {"cell", "benchmark", "id", "sensor", "task", "reply", "predicted", "correct"} <= {*predictions}
    keys = ["cell", "benchmark", "sensor", "task"]
    counted = predictions.groupby(keys).correct.mean() * 100
    assert len(counted) == 5 * 2 * 2 * 3
    assert results.set_index(keys).accuracy[counted.index].tolist() == pytest.approx(
        counted.tolist(), abs=0.01
    )


def assert_scored_with_their_own_adapters(site, folder, base, *overrides):
    """Asks each question alone, on the plain path."""
    from vsx_ray.evaluation.grading import grade
    from vsx_ray.evaluation.protocols import answer, requests
    from vsx_ray.experiment.inputs import Inputs

    sweep = api.load_sweep(
        site.folder / "s.yaml", [f"output={folder.parent}", "train.objective=sft", *overrides]
    )
    settings = sweep.file.eval
    benchmark = Inputs(sweep.file).benchmark("b", settings.benchmarks["b"])
    model = load_model(ModelSettings(name=base, dtype="float32", fast_path=False))
    saved = pd.read_parquet(folder / "predictions.parquet").query("benchmark == 'b'")
    found = []
    for cell in pd.read_csv(folder / "cells.csv").query("status == 'done'").itertuples():
        model.use_adapter(None if cell.objective == "base" else Location(cell.adapter))
        replies = {one.id: answer(model, [one])[0] for one in requests(benchmark, settings)}
        found.append(grade(benchmark, settings, replies).set_index("id").predicted.to_dict())
        assert found[-1] == saved[saved.cell == cell.cell].set_index("id").predicted.to_dict()
    assert found[1:] and all(one != found[0] for one in found[1:])


def test_each_cell_is_scored_with_its_own_adapter(swept, tiny_model):
    assert_scored_with_their_own_adapters(swept.site, swept.folder, tiny_model("qwen2-vl"))


def test_a_rerun_starts_no_cluster_and_adds_no_runs(swept):
    before, sessions = (
        (swept.folder / "results.csv").read_text(),
        set(swept.site.folder.glob("ray/session_2*")),
    )
    command = [*swept.command, "exclude=[{train.objective: broken}]"]
    assert swept.site.run(*command, "--dry-run").count(" done ") == 5
    assert "0 to train and 0 to evaluate" in swept.site.run(*command, "name=again")
    swept.site.run(*command, "name=again")
    assert set(swept.site.folder.glob("ray/session_2*")) == sessions
    assert (swept.folder.parent / "again" / "results.csv").read_text() == before

    client, runs = cell_runs(f"sqlite:///{swept.folder.parent}/mlflow.db", "again")
    assert len(runs) == 5
    run = next(run for run in runs if run.info.run_name.startswith("dna"))
    assert {"b/thermal/counting", "b/all/perception"} <= run.data.metrics.keys()
    assert {"data_hash.train", "data_hash.b", "model.revision", "train.dna.alpha"} <= run.data.params.keys()
    for name in ("loss", "sft_loss", "preference_loss", "margin", "positive_logprob", "negative_logprob"):
        key = next(key for key in run.data.metrics if key.rpartition("/")[2] == name)
        assert [point.step for point in client.get_metric_history(run.info.run_id, key)] == [1, 2, 3, 4, 5, 6]


@pytest.mark.skipif(not TRACES, reason="needs strace, ip and the right to make a network namespace")
def test_nothing_leaves_loopback_or_writes_to_home(swept):
    trace = (swept.site.folder / "trace").read_text()
    contacted = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace)
    listened = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([^\]]*?)\]?:\d+\]", trace)
    assert contacted and listened
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in contacted + listened}
    assert {address for address in addresses if not address.is_loopback} == set()
    assert not {".ray", "ray_bootstrap_config.yaml", "ray_results"} & {
        one.name for one in (swept.site.folder / "home").iterdir()
    }


def test_a_sweep_that_can_never_fit_says_so(swept):
    printed = swept.site.run(
        *swept.command,
        "name=large",
        "train.seed=1",
        "resources.train_workers=4096",
        "train.batch_size=4096",
        status=2,
    )
    assert "can never fit: a cell needs 4096 workers" in printed


def test_ask_and_export_use_the_adapter_as_it_was_trained(swept, tmp_path):
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    name, image = "dna k=3 n=all seed=0", swept.site.folder / "test-0.png"
    replies = api.ask(image, "Where is it?", sensor="thermal", sweep=swept.folder, max_new_tokens=8)
    assert list(replies) == ["base", *adapters(swept.folder)] and replies[name] != replies["base"]

    adapter = pd.read_csv(swept.folder / "cells.csv").set_index("cell").adapter[name]
    api.export(adapter, tmp_path / "merged")
    merged, processor = (
        kind.from_pretrained(tmp_path / "merged") for kind in (AutoModelForImageTextToText, AutoProcessor)
    )
    content = [{"type": "image", "image": Image.open(image)}, {"type": "text", "text": "Where is it?"}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    output = merged.generate(**inputs, do_sample=False, max_new_tokens=8)[0, inputs["input_ids"].shape[1] :]
    assert processor.decode(output, skip_special_tokens=True).strip() == replies[name]
    model = load_model(api.load_sweep(swept.site.folder / "s.yaml", ["train.objective=sft"]).file.model)
    model.use_adapter(Location(adapter))
    with torch.no_grad():
        torch.testing.assert_close(merged(**inputs).logits, model.model(**inputs).logits, atol=1e-4, rtol=0)
    with pytest.raises(VsxError, match="is not empty"):
        api.export(adapter, tmp_path / "merged")


def test_pruning_the_cache_keeps_every_result(swept):
    assert "prunable" in swept.site.run("vsx", "cache", "out")
    swept.site.run("vsx", "cache", "out", "--prune")
    assert not (swept.folder.parent / "cache" / "features").exists()
    assert swept.site.run(*swept.command, "--dry-run").count(" done ") == 5


def test_a_search_is_stopped_by_a_closed_terminal_and_then_continues(swept, tiny_model):
    site, folder = swept.site, swept.site.folder / "search"
    settings = [
        "name=s",
        "output=search",
        "train.objective=sft",
        "train.validation=0.34",
        "train.epochs=27",
        "eval.blind=false",
        "train.lora_tokens=after_image",
        "search={space: {train.lr: [1e-7, 1e-6, 1e-2, 1e30]}, algorithm: grid, metric: loss}",
    ]
    command = ["vsx", "sweep", site.folder / "s.yaml", "plugins=[plugin.py]", *settings]
    driver = site.start("setsid", *command)
    wait_for(lambda: list(folder.glob("cells/*/progress.json")) or driver.poll() is not None)
    processes = family(driver)
    assert titled(processes, "ray::RayTrainWorker"), driver.printed()
    os.killpg(driver.pid, signal.SIGHUP)
    assert "Run the same command to continue" in finish(driver, status=130)
    wait_for(lambda: not any(map(is_alive, processes)), seconds=30)
    client, _ = cell_runs(f"sqlite:///{folder}/mlflow.db", "s")
    runs = client.search_runs([client.get_experiment_by_name("s").experiment_id])
    assert runs and "RUNNING" not in {run.info.status for run in runs}

    # With more questions, all but the first of the base's shards wait for the winner, and are answered with its own.
    benchmark = f"eval.benchmarks.b={tiny.write_questions(site.folder / 'more.jsonl', 20, seed=2)}"
    command.append(benchmark)
    site.run(*command)
    trials = pd.read_csv(folder / "s" / "trials.csv").set_index("train.lr")
    assert trials.index[trials.chosen].tolist() == [1e-2] and trials.steps[1e-2] == 27
    assert trials.stopped_early[1e30] and trials.stopped_early[[1e-7, 1e-6]].any()
    assert (
        len(list(folder.glob("cells/*/training.json"))) < 3 and len(list(folder.glob("evaluations/*"))) == 2
    )
    assert "0 to train and 0 to evaluate" in site.run(*command)
    assert [len(list(one.glob("*.json"))) > 1 for one in folder.glob("evaluations/*")] == [True, True]
    assert_scored_with_their_own_adapters(site, folder / "s", tiny_model("qwen2-vl"), benchmark)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
