"""`sweep.json` as a sweep file."""

import json
import shutil
from pathlib import Path

import pytest

from tests.project import evaluate, finish, plan, write_adapter
from vsx_ray.config.load import load_sweep
from vsx_ray.errors import VsxError
from vsx_ray.experiment.plan import Plan
from vsx_ray.experiment.record import Record


def finished(*overrides):
    planned = plan(*overrides)
    record = Record(planned)
    for one in planned.cells:
        if one.training:
            finish(one.training, one.training.id.encode())
        evaluate(one)
        record.update(one)
    record.write()
    return Path(planned.folder.uri, "sweep.json")


def edit(file, change):
    record = json.loads(file.read_text())
    change(record)
    file.write_text(json.dumps(record, indent=2))


@pytest.mark.parametrize(
    "where", ["here", "another folder", "another folder, from 0.2.0", "moved", "copied out"]
)
def test_it_reuses_every_cell(where, folder, monkeypatch):
    write_adapter("adapter", base_model_name_or_path=str(folder / "model"))
    sources = "grid.train.data=[data/train.jsonl, [{data: data/held.jsonl}]]"
    file = finished(sources, "train.objective=sft", "eval.adapters.mine=adapter")
    keys = [cell["key"] for cell in json.loads(file.read_text())["cells"]]
    if "0.2.0" in where:
        edit(file, lambda record: record.pop("working_folder"))
    if where == "moved":
        file = Path(shutil.move("out", folder / "moved"), "s", "sweep.json")
    if where == "copied out":
        file = Path(shutil.copy(file, folder / "copy.json"))
    if where != "here":
        (folder / "another" / "data").mkdir(parents=True)
        (folder / "another" / "data" / "test.jsonl").write_text("another file of that name")
        monkeypatch.chdir(folder / "another")

    again = Plan.of(load_sweep(file))
    assert [cell.key for cell in Record(again).manifest.cells] == keys and len(keys) == 4
    assert again.folder.name == "s"
    assert all(one.is_trained() and not one.missing_shards() for one in again.cells)
    assert [cell.recipe.train.n for cell in load_sweep(file, ["train.n=2"]).cells if cell.recipe] == [2, 2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_runs_as_an_editor_or_powershell_saved_it(encoding):
    file = finished("train.objective=sft")
    cells = load_sweep(file).cells
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2, sort_keys=True), encoding)
    assert load_sweep(file).cells == cells


def test_a_secret_that_was_dropped_is_asked_for():
    file = finished("mlflow.uri=postgresql://me:hunter2@db/runs")
    with pytest.raises(VsxError, match=r"mlflow\.uri was left out"):
        load_sweep(file)
    assert load_sweep(file, ["mlflow.uri=sqlite:///runs.db"]).file.mlflow.uri == "sqlite:///runs.db"


def test_a_hub_model_stays_at_its_commit():
    def from_the_hub(record):
        record["settings"]["model"]["name"] = "someone/model"
        for cell in record["cells"]:
            cell["params"]["model.revision"] = "a" * 40

    edit(file := finished(), from_the_hub)
    assert load_sweep(file).file.model.revision == "a" * 40
    assert load_sweep(file, ["model.name=someone/other"]).file.model.revision is None


def test_a_damaged_record_is_refused_and_a_sweep_file_may_still_be_json():
    file = finished()
    file.write_text(file.read_text()[:200])
    with pytest.raises(VsxError, match="cannot be run"):
        load_sweep(file)
    assert len(load_sweep(shutil.copy("s.yaml", "s.json")).cells) == 2
