import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.report.simulate import cell, four_cells, manifest_of, questions, search_of, steps_of, write_sweep
from vsx_ray.cli import main
from vsx_ray.config.report import MlflowSettings
from vsx_ray.errors import VsxError
from vsx_ray.report.results import load_report
from vsx_ray.storage import Location
from vsx_ray.tracking import content, ui
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.tracker import Tracker, check_store, ui_command

ASKED = questions(4, ["thermal", "rgb"], ["counting", "contextual"])


def sweep(output, cells=None, asked=ASKED, **fields):
    folder = write_sweep(output, cells or four_cells(), asked, **fields)
    (folder / "report.html").write(b"page")
    (folder / "plots/time.pdf").write(b"plot")
    return load_report(folder)


def deliver(report, **settings):
    tracker = Tracker(report.manifest, MlflowSettings(**settings))
    tracker.finish(report.manifest, report)
    assert tracker.problem is None
    return tracker


def runs(client, name="simulated"):
    found = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    by_name = {run.info.run_name: run for run in found}
    assert len(by_name) == len(found)
    return by_name


def history(client, run, key):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key))


def files(client, run, folder=None):
    return {file.path for file in client.list_artifacts(run.info.run_id, folder)}


def test_a_sweep_is_a_parent_with_a_child_per_cell(output, client):
    cells = [*four_cells(), cell("ipo", 1, 8, 0, status="failed", error="No memory")]
    cells[3].params = {"train.lr": 2e-5, "data_hash.train": "abc"}
    cells[3].versions, cells[3].devices = {"torch": "1"}, ["NVIDIA L40S"]
    report = sweep(output, cells)
    deliver(report)
    found = runs(client)
    parent, dna, failed = found["simulated"], found[cells[3].cell], found[cells[4].cell]
    assert set(found) == {"simulated", *(one.cell for one in cells)}
    assert dna.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert len({run.data.tags["mlflow.runColor"] for run in found.values()}) == len(found)
    assert (
        dna.data.params.items()
        >= {"objective": "dna", "k": "3", "train.lr": "2e-05", "data_hash.train": "abc"}.items()
    )
    assert dna.data.tags.items() >= {"version.torch": "1", "rgb_verdict": "inconclusive"}.items()
    assert (dna.data.tags["devices"], parent.data.tags["version.torch"]) == ("NVIDIA L40S", "2")
    assert "version.torch" not in found["base"].data.tags
    assert "test/thermal/perception" in dna.data.tags["partial_averages"]
    for line in report.results[report.results["cell"] == cells[3].cell].itertuples():
        assert dna.data.metrics[f"{line.benchmark}/{line.sensor}/{line.task}"] == pytest.approx(line.accuracy)
    change = dna.data.metrics["test/score"] - found["base"].data.metrics["test/score"]
    assert dna.data.metrics["test/score_change"] == pytest.approx(change, abs=1e-5)
    assert history(client, dna, "train/margin") == list(enumerate(steps_of(cells[3])["margin"], 1))
    assert "train/margin" not in found[cells[1].cell].data.metrics
    assert [run.info.status for run in (parent, dna, failed)] == ["FAILED", "FINISHED", "FAILED"]
    assert failed.data.tags["error"] == "No memory"
    assert files(client, parent) == {"report.html", "plots", "settings.json"}
    assert files(client, dna, "adapter") == {"adapter/adapter_config.json"}
    saved = pd.read_parquet(client.download_artifacts(dna.info.run_id, "predictions.parquet"))
    assert saved["cell"].tolist() == [cells[3].cell] * 2 * len(ASKED)


def test_curves_appear_live_and_neither_a_resume_nor_a_rerun_repeats_anything(output, client):
    report = sweep(output)
    dna = report.manifest.cells[3]
    steps = steps_of(dna).to_dict("records")
    interrupted = Tracker(report.manifest, MlflowSettings())
    interrupted.log_steps(dna, steps[:3])
    interrupted.log_steps(dna, steps[:5])
    live = runs(client)[dna.cell]
    assert (live.info.status, len(history(client, live, "train/loss"))) == ("RUNNING", 5)
    interrupted.stop()
    assert {run.info.status for run in runs(client).values()} == {"KILLED"}

    Tracker(report.manifest, MlflowSettings()).log_steps(dna, steps[3:8])
    deliver(report)
    assert deliver(report).run_id(dna) == live.info.run_id
    assert len(runs(client)) == 5
    assert [step for step, _ in history(client, live, "train/loss")] == list(range(1, 13))
    assert len(history(client, live, "test/all/all")) == 1


def test_what_a_cell_sends_as_it_ends_is_neither_changed_nor_repeated_at_the_end(output, client):
    report = sweep(
        output, [cell(), cell("dna", 3, 8, 0), cell("sft", n=8, seed=0, status="failed", error="No")]
    )
    base, dna, failed = report.manifest.cells
    replies = dict(list(report.predictions.groupby("cell")))
    tracker = Tracker(report.manifest, MlflowSettings())
    tracker.finish_cell(dna, replies[dna.cell], steps_of(dna), None)
    assert set(runs(client)) == {"simulated", dna.cell}
    tracker.finish_cell(base, replies["base"], [], replies["base"])
    tracker.finish_cell(dna, replies[dna.cell], steps_of(dna), replies["base"])
    tracker.finish_cell(failed, None, None, replies["base"])
    assert tracker.problem is None
    early = runs(client)
    assert [early[one.cell].info.status for one in (base, dna, failed)] == ["FINISHED", "FINISHED", "FAILED"]
    assert files(client, early[dna.cell]) == {"adapter", "predictions.parquet"}

    deliver(report)
    for one in (base, dna):
        before, after = early[one.cell], runs(client)[one.cell]
        assert after.data.metrics.items() >= before.data.metrics.items()
        assert after.data.tags.items() >= before.data.tags.items()
        later = {key.rpartition("/")[2] for key in after.data.metrics.keys() - before.data.metrics.keys()}
        assert later == {"ci_low", "ci_high"}
        for key in after.data.metrics:
            assert len(history(client, after, key)) == (12 if key.startswith("train/") else 1)


def test_trials_are_nested_in_the_sweep_and_sent_once(output, client):
    cells = [cell(), cell("dna", 3, 8, 0)]
    report = sweep(output, cells, **search_of(cells, 3))
    loser, winner, _ = report.manifest.trials
    tracker = Tracker(report.manifest, MlflowSettings())
    steps = [{"step": step, "loss": 1.0} for step in range(1, 13)]
    for validation in winner.validations:
        steps[int(validation["step"]) - 1] = validation
    tracker.log_trial(winner.model_copy(update={"chosen": False}), steps)
    assert set(runs(client)) == {"simulated", winner.trial}
    deliver(report)
    deliver(report)
    found = runs(client)
    run = found[winner.trial]
    assert len(found) == 1 + 2 + 3
    assert run.data.tags["mlflow.parentRunId"] == found["simulated"].info.run_id
    assert (run.data.tags["chosen"], found[loser.trial].data.tags["stopped_early"]) == ("true", "true")
    assert run.data.params["train.lr"] == found[cells[1].cell].data.params["train.lr"] == "0.0001"
    assert history(client, run, "validation/accuracy") == [(4, 54), (8, 58), (12, 62)]
    assert (len(history(client, run, "train/loss")), history(client, run, "validation/best")) == (
        12,
        [(0, 62)],
    )
    assert {run.info.status for run in found.values()} == {"FINISHED"}


def test_a_stop_leaves_no_run_open_even_after_an_outage(output, client, monkeypatch):
    report = sweep(output, [cell(), cell("sft", n=8, seed=0, status="pending")])
    tracker = deliver(report)
    tracker.run_id(cell("dna", 3, 8, 0))
    with monkeypatch.context() as patch:
        patch.setattr(type(client), "log_batch", None)
        tracker.run_id(cell("ipo", 1, 8, 0))
    assert tracker.problem
    tracker.stop()
    assert sorted(run.info.status for run in runs(client).values()) == ["FINISHED", *["KILLED"] * 3]


def test_a_changed_cell_replaces_its_run_which_returns_with_the_old_settings(output, client):
    def dna_run(key):
        deliver(sweep(output, [cell(), cell("dna", 3, 8, 0, key=key, params={"train.lr": key})]))
        assert len(runs(client)) == 3
        return runs(client)["dna k=3 n=8 seed=0"]

    old, new, again = dna_run("1"), dna_run("2"), dna_run("1")
    assert new.data.params["train.lr"] == "2"
    assert old.info.run_id == again.info.run_id != new.info.run_id


def test_an_adapter_that_is_trained_again_gets_a_new_run_with_its_own_files(output, client):
    def dna_run(seconds):
        report = sweep(output, [cell("dna", 3, 8, 0, train_seconds=seconds)])
        Path(report.manifest.cells[0].adapter, "weights").write_text(str(seconds))
        deliver(report)
        return runs(client)["dna k=3 n=8 seed=0"].info.run_id

    first, second, again = dna_run(1.23456789), dna_run(2.3456789), dna_run(2.3456789)
    assert first != second == again
    assert Path(client.download_artifacts(second, "adapter/weights")).read_text() == "2.3456789"


def test_a_cell_that_failed_and_then_succeeds_loses_its_error(output, client):
    deliver(sweep(output, [cell(status="failed", error="No memory")]))
    deliver(sweep(output, [cell()]))
    base = runs(client)["base"]
    assert (base.info.status, "error" in base.data.tags, "test/all/all" in base.data.metrics) == (
        "FINISHED",
        False,
        True,
    )


def test_a_reused_cell_appears_in_full_in_another_sweep(output, client):
    deliver(sweep(output))
    deliver(sweep(output, name="second", synthetic=True))
    before, after = runs(client)["sft n=8 seed=0"], runs(client, "second")["sft n=8 seed=0 (synthetic)"]
    assert after.data.metrics == before.data.metrics
    assert history(client, after, "train/loss") == history(client, before, "train/loss")
    assert files(client, after) == {"adapter", "predictions.parquet"}


def test_any_sensor_name_gets_a_metric_of_its_own(output, client):
    sensors = ["IR (8%)", "IR [8%]", "..", "a/b", "x" * 300]
    deliver(sweep(output, [cell()], questions(2, sensors, ["counting"])))
    keys = {content.name("test", sensor, "counting") for sensor in sensors}
    assert len(keys & runs(client)["base"].data.metrics.keys()) == len(sensors)


def test_an_outage_is_noted_and_the_next_run_delivers_to_the_server(output, client):
    report = sweep(output)
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        port = down.getsockname()[1]
        uri = f"http://me:secret@127.0.0.1:{port}"
        tracker = Tracker(report.manifest, MlflowSettings(uri=uri))
        assert tracker.run_id(report.manifest.cells[0]) is None
        tracker.finish(report.manifest, report)
    assert f"127.0.0.1:{port}" in tracker.problem
    assert "secret" not in tracker.problem + ui_command(Location.of(output), MlflowSettings(uri=uri))

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(output)  # where the server keeps the files that it is sent
        with ui.serve(Store.of(Location.of(output), MlflowSettings()), port):
            remote = deliver(report, uri=uri).store.open()
            sft = runs(remote)["sft n=8 seed=0"]
            assert len(history(remote, sft, "train/loss")) == 12
            assert files(remote, sft) == {"adapter", "predictions.parquet"}


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:hunter@two@127.0.0.1:{port}",
        "http://127.0.0.1:hunter/two@127.0.0.1:{port}",
        "http://127.0.0.1:{port}?password=hunter",
        "nosuchdatabase://me:hunter/two@127.0.0.1:{port}/runs?password=hunter",
    ],
)
def test_no_part_of_a_password_is_printed_or_logged(uri, output, monkeypatch, caplog, capsys):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(port=down.getsockname()[1]))
        tracker = Tracker(manifest_of([], output=str(output)), MlflowSettings())
        assert tracker.run_id(cell()) is None
        with pytest.raises(VsxError, match=r"Cannot open MLflow at \w+://127"):
            check_store(Location.of(output), MlflowSettings())
        with pytest.raises(SystemExit, match="2"):
            main(["ui", str(output), "--no-browser"])
    said = [
        tracker.problem,
        ui_command(Location.of(output), MlflowSettings()),
        caplog.text,
        *capsys.readouterr(),
    ]
    assert not re.search("hunter|two", " ".join(said))


def test_a_key_that_an_earlier_version_logged_is_removed_from_the_store(output, client):
    run_id = deliver(sweep(output, [cell()])).run_id(cell())
    client.log_param(run_id, "model.endpoint.extra.api_key", "hunter2")
    deliver(sweep(output, [cell(key="another")]))
    assert client.get_run(run_id).data.params["model.endpoint.extra.api_key"] == "***"


def test_a_damaged_store_is_noted_and_left_as_it_is(output):
    (output / "mlflow.db").write_bytes(b"not a database" * 100)
    tracker = Tracker(manifest_of([], output=str(output)), MlflowSettings())
    assert tracker.run_id(cell()) is None
    assert "mlflow.db" in tracker.problem
    assert (output / "mlflow.db").read_bytes() == b"not a database" * 100


def test_two_sweeps_can_create_one_store_at_once_and_telemetry_is_off(tmp_path):
    program = """
import os, sys
loaded_with = []
def note(event, details):
    if event == "import" and details[0] == "mlflow.telemetry":
        loaded_with.append(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))
sys.addaudithook(note)
from vsx_ray.report.manifest import CellInfo, Manifest
from vsx_ray.tracking.tracker import MlflowSettings, Tracker
tracker = Tracker(Manifest(name=sys.argv[1], output=sys.argv[2]), MlflowSettings())
base = CellInfo(cell="base", key="", model="", objective="base", protocol="", base="base")
assert tracker.run_id(base), tracker.problem
assert loaded_with == ["true"]
assert not [name for name in os.environ if name.startswith("MLFLOW_")]
"""
    unset = {key: value for key, value in os.environ.items() if not key.startswith("MLFLOW_")}
    commands = [[sys.executable, "-c", program, name, str(tmp_path / "runs")] for name in ("one", "two")]
    processes = [subprocess.Popen(command, env=unset, cwd=tmp_path) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]
    client = Store.of(Location.of(tmp_path / "runs"), MlflowSettings()).open()
    assert set(runs(client, "one")) == {"one", "base"}
    assert set(runs(client, "two")) == {"two", "base"}
    assert [file.name for file in tmp_path.iterdir()] == ["runs"]


def test_which_store_is_used_and_how_to_open_it(tmp_path, monkeypatch):
    here, bucket, default = Location.of("/my runs"), Location.of("s3://bucket/runs"), MlflowSettings()
    assert ui_command(here, default) == "vsx ui '/my runs'"
    local = Store.of(bucket, default).file
    assert Path(local).is_relative_to(tmp_path)
    assert ui_command(bucket, default) == "vsx ui s3://bucket/runs"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    assert ui_command(here, default) == "http://127.0.0.1:9"
    assert ui_command(here, MlflowSettings(uri="sqlite:///a.db")) == "vsx ui '/my runs' --uri sqlite:///a.db"
