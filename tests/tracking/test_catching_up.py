"""`vsx ui` shows what a folder's records say, wherever they were made."""

import shutil
import signal
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

from tests.bucket import bucket  # noqa: F401
from tests.report.simulate import cell, search_of, steps_of
from tests.tracking.test_tracker import deliver, files, history, runs, sweep
from vsx_ray.cli import main
from vsx_ray.config.report import MlflowSettings
from vsx_ray.progress import plain_console, showing
from vsx_ray.report.build import build_report
from vsx_ray.report.manifest import Manifest
from vsx_ray.storage import Location
from vsx_ray.tracking import tracker as tracker_module
from vsx_ray.tracking import ui
from vsx_ray.tracking.tracker import Tracker

DNA = "dna k=3 n=8 seed=0"


def two_cells(**fields):
    return [cell(), cell("dna", 3, 8, 0, **fields)]


def opened(folder):
    """The store as `vsx ui` would serve it."""
    place = Location.of(folder)
    store, name = ui.find_store(place, None)
    ui.catch_up(store, place)
    ui.runs_page(store, name)
    return store.open()


def test_a_buckets_runs_are_rebuilt_from_its_records_and_stay_current(bucket, tmp_path, monkeypatch, caplog):  # noqa: F811
    objects, output = bucket

    def upload(cells, **fields):
        report = sweep(tmp_path / "cluster", cells, **fields)
        for file in (tmp_path / "cluster").glob("*/**/*.*"):
            objects.upload_file(str(file), f"out/{file.relative_to(tmp_path / 'cluster')}")
        shutil.rmtree(tmp_path / "cluster")
        return report

    upload(two_cells(status="pending"))
    assert set(runs(opened(output.uri))) == {"simulated", "base"}

    cells = two_cells()
    report = upload(cells, **search_of(cells, 3))
    caplog.clear()
    with caplog.at_level("INFO", "werkzeug"):
        client = opened((output / "simulated").uri)
    requests = [record.getMessage() for record in caplog.records if record.name == "werkzeug"]
    assert any("GET /runs/out/simulated/predictions.parquet" in line for line in requests)
    assert not [
        line for line in requests if "adapter_config" in line or not ("GET" in line or "HEAD" in line)
    ]
    found = runs(client)
    assert set(found) == {"simulated", "base", DNA, *(trial.trial for trial in report.manifest.trials)}
    assert {run.info.status for run in found.values()} == {"FINISHED"}
    total = report.results.query("cell == @DNA and benchmark == 'test' and sensor == task == 'all'")
    assert found[DNA].data.metrics["test/all/all"] == pytest.approx(total["accuracy"].item())
    assert len(history(client, found[DNA], "train/loss")) == 12
    assert found[DNA].data.tags["adapter"] == (output / "adapters/1").uri
    assert files(client, found[DNA]) == {"predictions.parquet"}
    assert "report.html" in files(client, found["simulated"])

    loaded = []
    monkeypatch.setattr(tracker_module, "load_report", loaded.append)
    opened(output.uri)
    assert not loaded


def test_a_local_output_without_a_store_is_shown_and_left_as_it_is(tmp_path, capsys):
    output = tmp_path / "downloaded"
    sweep(output, two_cells(), name="older", settings={"mlflow": {"uri": "mysql://me:pw@127.0.0.1:9/runs"}})
    sweep(output, [cell()], name="a newer one")
    (Location.of(output) / "broken/sweep.json").write(b"{")
    before = set(output.rglob("*"))
    with showing(plain_console()):
        client = opened(output)
    assert "broken/sweep.json is damaged" in capsys.readouterr().out
    assert set(runs(opened(output / "older"), "older")) == {"older", "base", DNA}
    page = ui.runs_page(*ui.find_store(Location.of(output), None))
    assert f"/experiments/{client.get_experiment_by_name('a newer one').experiment_id}/" in page
    assert set(output.rglob("*")) == before


def test_a_moved_output_leaves_no_dead_address(output, tmp_path):
    deliver(sweep(output, two_cells()))
    moved = output.rename(tmp_path / "moved")
    folder, adapter = Location.of(moved / "simulated"), str(moved / "adapters/1")
    assert (Manifest.read(folder).output, Manifest.read(folder).cells[1].adapter) == (str(moved), adapter)
    build_report(folder)
    assert pd.read_csv(moved / "simulated/cells.csv")["adapter"][1] == adapter
    client = opened(moved)
    found = runs(client)
    assert (found[DNA].data.tags["adapter"], found["simulated"].data.tags["folder"]) == (adapter, folder.uri)
    assert files(client, found[DNA], "adapter") == {"adapter/adapter_config.json"}
    assert not output.exists()


def test_a_copy_of_a_sweeps_folder_keeps_its_adapters_and_displaces_nothing(output, client, tmp_path):
    old = sweep(output, two_cells())
    for copy in (output / "zz backup", tmp_path / "elsewhere/simulated"):
        shutil.copytree(old.folder.uri, copy)
        assert Path(Manifest.read(Location.of(copy)).cells[1].adapter).exists()
    deliver(sweep(output, [cell()]))
    opened(output)
    assert set(runs(client)) == {"simulated", "base"}


def test_a_running_sweeps_runs_are_left_to_its_driver(output, client):
    manifest = sweep(output, two_cells(status="pending")).manifest
    driver = Tracker(manifest, MlflowSettings())
    driver.log_steps(manifest.cells[1], steps_of(manifest.cells[1]).to_dict("records"))
    opened(output)
    assert {name: run.info.status for name, run in runs(client).items()} == {
        "simulated": "RUNNING",
        DNA: "RUNNING",
    }
    del driver
    opened(output)
    assert [runs(client)[name].info.status for name in ("base", DNA)] == ["FINISHED", "KILLED"]


def test_vsx_ui_finds_a_sweep_that_ends_while_it_serves(output, client, monkeypatch, capsys):
    class Server:
        def wait(self, seconds):
            if client.get_experiment_by_name("later"):
                raise KeyboardInterrupt
            assert not (output / "later").exists()
            sweep(output, [cell()], name="later")
            raise subprocess.TimeoutExpired("mlflow", seconds)

    sweep(output, [cell()])
    monkeypatch.setattr(ui, "serve", lambda store, port: nullcontext(("http://127.0.0.1:9", Server())))
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    with pytest.raises(SystemExit, match="0"):
        main(["ui", str(output), "--no-browser"])
    assert "MLflow: http://127.0.0.1:9/vsx/#/experiments/" in capsys.readouterr().out
    assert set(runs(client, "later")) == {"later", "base"}
