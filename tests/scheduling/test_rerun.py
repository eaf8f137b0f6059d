"""A finished sweep is shown again without being graded again, and never once anything has changed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from tests import project
from tests.scheduling.test_run import cluster, runs_of  # noqa: F401
from vsx_ray import api
from vsx_ray.evaluation.layouts import LAYOUTS
from vsx_ray.experiment import rerun, run


def test_a_rerun_grades_again_only_after_a_change(cluster, monkeypatch, capfd):  # noqa: F811
    completions, complete = [], run._complete
    monkeypatch.setattr(run, "_complete", lambda *given: completions.append(1) or complete(*given))

    def is_made_again():
        completions.clear()
        assert {cell.status for cell in api.sweep("s.yaml").cells} == {"done"}
        return bool(completions)

    first = api.sweep("s.yaml")
    printed = capfd.readouterr().out
    with monkeypatch.context() as patch:
        patch.setattr(run.Tracker, "finish", lambda *_: pytest.fail("MLflow was written to"))
        completions.clear()
        assert api.sweep("s.yaml").cells == first.cells and not completions
    tables = capfd.readouterr().out.partition("sweep.log\n")[2]
    assert "dna k=3" in tables and printed.endswith(tables)

    # Damage that keeps the size, and a deleted run.
    results = Path("out/s/results.csv").read_bytes()
    Path("out/s/results.csv").write_bytes(bytes(len(results)))
    assert is_made_again() and Path("out/s/results.csv").read_bytes() == results
    with run.Store.of(run.Location.of("out"), project.plan().sweep.file.mlflow).opened() as client:
        client.set_terminated(first.cells[0].mlflow_run_id, "KILLED")
        assert not is_made_again() and {one.info.status for one in runs_of("s")} == {"FINISHED"}
        client.delete_run(first.cells[0].mlflow_run_id)
    assert not is_made_again() and len(runs_of("s")) == 2

    # A stored reply.
    shard = next(Path("out/evaluations").glob("*/*.json"))
    record = json.loads(shard.read_text())
    record["replies"][0][1] = "Edited"
    shard.write_text(json.dumps(record))
    assert is_made_again() and "Edited" in set(pd.read_parquet("out/s/predictions.parquet").reply)
    assert not is_made_again()


def test_the_note_is_keyed_by_all_that_the_files_are_made_from(cluster, monkeypatch):  # noqa: F811
    console = run.progress.plain_console()

    def note(*overrides):
        plan = project.plan(*overrides)
        store = run.Store.of(plan.inputs.output, plan.sweep.file.mlflow)
        record = run.Record(plan)
        return rerun.RerunNote(plan, record.manifest, store, console), record

    def finish():
        own, record = note()
        for cell in record.manifest.cells:
            cell.status = "done"
        record.write()
        own.write(record.manifest, "tables", is_tracked=False)
        assert note()[0].read().tables == "tables"

    def move_a_picture():
        shutil.move("data/100.png", "data/moved.png")
        text = Path("data/test.jsonl").read_text()
        Path("data/test.jsonl").write_text(text.replace("100.png", "moved.png"))

    def change_the_headline():
        layout = replace(LAYOUTS["questions"], headline=lambda graded: {"score": 0.0})
        monkeypatch.setattr(rerun, "named_layout", lambda name: layout)

    for change in (
        move_a_picture,
        change_the_headline,
        lambda: project.edit("data/test.jsonl", lambda rows: [rows[0] | {"task": "position"}, *rows[1:]]),
        lambda: project.edit("data/train.jsonl", lambda rows: rows[1:]),
        lambda: project.finish(project.plan().cells[1].training),
        lambda: Path("model/model.safetensors").write_text("others"),
        lambda: Path("out/s/predictions.parquet").unlink(),
        lambda: monkeypatch.setattr(rerun, "_installed_code", lambda: "newer"),
        lambda: setattr(console, "width", 60),
    ):
        finish()
        change()
        assert note()[0].read() is None
    finish()
    assert note("eval.reading=authors")[0].read() is None
