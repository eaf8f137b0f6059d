"""Whole sweeps, with a stand-in for the cluster that does at once what the backlog asks for."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

from tests import project
from tests.sweeps.harness import cell_runs
from vsx_ray import api
from vsx_ray.cli import main
from vsx_ray.cluster.workload import Failure, Update
from vsx_ray.evaluation.shards import Shard
from vsx_ray.experiment import preview, run

SEARCH = [
    "train.validation=0.25",
    "train.epochs=9",
    "grid={train.objective: [sft, dpo], train.seed: [0, 1]}",
    "search={space: {train.lr: [1e-5, 1e-4, 1e-3, 1e-2], train.dpo.beta: [0.1, 0.5]}, trials: 4, algorithm: random}",
]


class Cluster:
    def __init__(self):
        self.trained, self.asked, self.failure, self.on_shard = [], [], None, lambda: None

    def __call__(self, backlog, plan):
        while not backlog.is_done():
            for task in backlog.take_shards():
                self.on_shard()
                task.shard.run(project.Echo(), task.replies)
                self.asked.append(task.adapter)
                backlog.on_shard_end(task, None)
            for job in backlog.trainings()[:1]:
                self.train(backlog, job)

    def train(self, backlog, job):
        self.trained.append(job)
        if failure := self.failure and self.failure(job):
            return backlog.on_training_end(job, failure)
        steps = []
        for number in range(1, job.steps + 1):
            steps.append({"step": number, "loss": 1.0})
            if number in job.validation_steps:
                steps[-1] |= {
                    "validation_accuracy": 90 - abs(job.recipe.train.lr - 1e-3) * 1e3,
                    "validation_loss": 1.0,
                }
                job.note_steps(steps)
            if not backlog.on_update(job, Update(steps[-1:])) and number < job.steps:
                return None
        (job.adapter / "adapter_model.safetensors").write(job.id.encode())
        job.finish({"steps": steps, "train_seconds": 1.0, "device": "cpu, float32"})
        return backlog.on_training_end(job, None)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    project.write_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "_run_on_the_cluster", stand_in := Cluster())
    for module in (run, preview):
        monkeypatch.setattr(module, "check_all_rows", lambda cells, inputs: None)
    monkeypatch.setattr("vsx_ray.report.build.stored_plots", lambda report: {})
    return stand_in


def runs_of(name):
    return cell_runs(f"sqlite:///{Path.cwd()}/out/mlflow.db", name)[1]


def test_only_each_points_winner_meets_the_benchmark_and_a_rerun_does_nothing(cluster, capfd):
    manifest = api.sweep("s.yaml", SEARCH)
    trials = pd.read_csv("out/s/trials.csv")
    assert trials.objective.tolist() == ["sft"] * 4 + ["dpo"] * 4 and trials.stopped_early.any()
    assert trials["train.dpo.beta"].isna().tolist() == [True] * 4 + [False] * 4
    winners = trials[trials.chosen].set_index("objective")
    assert winners.validation.to_dict() == trials.groupby("objective").validation.max().to_dict()
    for cell in manifest.cells[1:]:
        assert cell.status == "done" and cell.params["train.lr"] == cell.chosen["train.lr"]
        assert cell.chosen["train.lr"] == winners["train.lr"][cell.objective]
    assert {adapter and adapter.uri for adapter in cluster.asked} == {cell.adapter for cell in manifest.cells}
    # The winning trial is the first seed's adapter.
    assert len(cluster.trained) == 8 + 2 and len(runs_of("s")) >= 5 + 8

    cluster.trained.clear()
    assert api.sweep("s.yaml", SEARCH).trials == manifest.trials and not cluster.trained
    capfd.readouterr()
    with pytest.raises(SystemExit):
        main(["sweep", "s.yaml", *SEARCH, "--dry-run"])
    assert capfd.readouterr().out.count(" done ") == 5


def test_a_diverged_trial_is_a_result_and_any_other_failure_is_tried_again(cluster):
    overrides = [*SEARCH, "train.objective=sft"]
    cluster.failure = lambda job: {1e-2: Failure("NaN", diverged=True), 1e-5: Failure("No space")}.get(
        job.recipe.train.lr
    )
    assert {cell.error for cell in api.sweep("s.yaml", overrides).cells[1:]} == {
        "A trial of its search failed: No space"
    }
    cluster.failure = lambda job: {1e-2: Failure("NaN", diverged=True)}.get(job.recipe.train.lr)
    manifest = api.sweep("s.yaml", overrides)
    assert {cell.status for cell in manifest.cells} == {"done"}
    assert [trial.settings for trial in manifest.trials if trial.error] == [{"train.lr": 1e-2}]
    cluster.trained.clear()
    api.sweep("s.yaml", overrides)
    assert not cluster.trained


def test_each_cell_is_in_the_table_and_in_mlflow_before_the_next_is_evaluated(cluster):
    seen = []

    def look():
        done = (pd.read_csv("out/s/cells.csv").status == "done").sum()
        seen.append((done, done and sum("b/all/all" in one.data.metrics for one in runs_of("s"))))

    cluster.on_shard = look
    api.sweep("s.yaml", ["grid.train.objective=[sft, dpo]"])
    assert seen == [(0, 0), (1, 1), (2, 2)]


def test_replies_that_shared_storage_shows_late_still_finish_their_cell(cluster, monkeypatch):
    held_back, store = [], Shard.store
    monkeypatch.setattr(Shard, "store", lambda *arguments: held_back.append(arguments))
    monkeypatch.setattr("vsx_ray.storage.time.sleep", lambda _: [store(*one) for one in held_back])
    assert [cell.status for cell in api.evaluate("s.yaml").cells] == ["done"]


def test_eval_leaves_a_sweeps_report_and_runs_alone(cluster):
    api.sweep("s.yaml")
    before = Path("out/s/results.csv").read_bytes()
    assert api.evaluate("s.yaml").name == "s-eval"
    assert Path("out/s/results.csv").read_bytes() == before and len(runs_of("s")) == 2
    assert (
        api.evaluate("s.yaml", ["name=fresh"]).name == api.evaluate("s.yaml", ["name=fresh"]).name == "fresh"
    )


def test_a_stop_closes_the_runs_and_keeps_what_is_done(cluster):
    def stop(job):
        raise KeyboardInterrupt

    cluster.failure = stop
    with pytest.raises(KeyboardInterrupt):
        api.sweep("s.yaml")
    assert [cell["status"] for cell in json.loads(Path("out/s/sweep.json").read_text())["cells"]] == [
        "done",
        "pending",
    ]
    assert "RUNNING" not in {one.info.status for one in runs_of("s")}


def test_the_callers_environment_is_left_alone(cluster):
    before = dict(os.environ)
    cluster.on_shard = lambda: os.environ.update(SET_BY_A_LIBRARY="1")
    api.sweep("s.yaml")
    assert dict(os.environ) == before


def test_a_dry_run_fails_on_a_leak_with_the_whole_reason_and_writes_nothing(cluster, capfd):
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", "s.yaml", "train.data=data/test.jsonl", "--dry-run"])
    assert "3 training images are also in the benchmark b" in capfd.readouterr().err
    project.edit("data/test.jsonl", lambda rows: [rows[0] | {"image": "gone.png"}, *rows[1:]])
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", "s.yaml", "--dry-run"])
    assert "gone.png" in capfd.readouterr().err and not Path("out").exists()
