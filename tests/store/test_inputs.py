"""What planning refuses, notes and records about a sweep's data."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from tests.project import edit, evaluate, finish, plan, write_questions
from vsx_ray.build.synthetic import generate
from vsx_ray.data import image_store
from vsx_ray.errors import MissingInput, VsxError
from vsx_ray.experiment.plan import plan_cell
from vsx_ray.experiment.record import Record
from vsx_ray.report.manifest import Manifest
from vsx_ray.storage import Location

LEAK = "eval.benchmarks.b=data/train.jsonl"


def recorded(*overrides):
    planned = plan(*overrides)
    record = Record(planned)
    for cell in planned.cells:
        if cell.training:
            finish(cell.training)
        evaluate(cell)
        record.update(cell)
    record.write()
    return Manifest.read(planned.folder), pd.read_parquet("out/s/predictions.parquet")


def add_copy(file, original, name, task="existence"):
    Image.open(f"data/{original}.png").resize((48, 48), Image.Resampling.NEAREST).save(f"data/{name}.png")
    edit(file, lambda rows: [*rows, rows[0] | {"id": name, "image": f"{name}.png", "task": task}])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.n=5"], r"train.n is 5 images per sensor, but thermal has 4, xray has 4\."),
        (
            ["train.n=4", "train.validation=0.25"],
            "has 3 once train.validation is held out",
        ),
        (["grid.train.k=[1,4]"], "train.k is 4, but these rows have fewer negatives: "),
        ([LEAK], "8 training images are also in the benchmark b"),
        ([LEAK, "train.validation=0.25"], "8 training images are also in the benchmark b"),
        (
            ["train.validation=data/train.jsonl"],
            "8 validation images are also in the training data data/train",
        ),
        (["train.validation=data/test.jsonl"], "3 validation images are also in the benchmark b"),
        # What is not here yet hides nothing.
        ([LEAK, "model.name=nobody/nothing"], "also in the benchmark b"),
        (["eval.benchmarks={a: absent.jsonl, b: data/train.jsonl}"], "also in the benchmark b"),
    ],
)
def test_unsound_data_is_fatal(offline, overrides, message):
    with pytest.raises(VsxError, match=message) as raised:
        plan(*overrides)
    assert not isinstance(raised.value, MissingInput)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    "override",
    [
        "model.name=nobody/nothing",
        "train.data=absent.jsonl",
        "eval.benchmarks.b=hf://datasets/nobody/nothing",
    ],
)
def test_what_is_not_here_yet_is_told_apart(offline, override):
    with pytest.raises(MissingInput, match=r"nobody/nothing|absent"):
        plan(override)


def test_a_leak_is_found_by_pixels_under_another_name_and_format():
    Image.open("data/2.png").save("data/copy.bmp")
    edit("data/test.jsonl", lambda rows: [rows[0] | {"image": "copy.bmp"}, *rows[1:]])
    with pytest.raises(VsxError, match=r"2\.png = .*copy\.bmp"):
        plan()


def test_every_cell_holds_out_the_same_images_before_it_draws_its_own():
    jobs = [
        one.training
        for one in plan("train.validation=0.25", "grid.train={n: [1, 3], seed: [0, 1]}").cells[1:]
    ]
    (held,) = {frozenset(job.validation.pictures) for job in jobs}
    assert len(held) == 2 and sorted(len(job.examples) for job in jobs) == [2, 2, 6, 6]
    for job in jobs:
        trained_on = {example[0].picture for example in job.examples}
        assert held.isdisjoint(trained_on) and set(job.cached_pictures) == held | trained_on


def test_predictions_mark_lookalikes_and_near_copies_of_training_images():
    add_copy("data/test.jsonl", 100, "frame")
    add_copy("data/test.jsonl", 3, "near")
    # Two benchmark pictures near one training picture: both are marked, and not only the closer.
    add_copy("data/test.jsonl", "near", "nearer", "position")
    Image.open("data/nearer.png").resize((64, 64)).save("data/nearer.png")
    manifest, table = recorded("eval.blind=true")
    assert manifest.notes == ["1 training images have a near-duplicate in b; `vsx check` lists them."]
    assert table.groupby(["cell", "benchmark"]).ngroups == 4
    for _, rows in table.groupby(["cell", "benchmark"]):
        assert set(rows.id[rows.near_training]) == {"near", "nearer"}
        assert {frozenset(ids) for _, ids in rows.groupby("lookalikes").id} == {
            frozenset({"existence-100", "counting-100", "frame"}),
            frozenset({"existence-101", "counting-101"}),
            frozenset({"existence-102", "counting-102"}),
            frozenset({"near", "nearer"}),
        }


def test_a_near_copy_in_the_validation_set_is_noted():
    add_copy("data/held.jsonl", 100, "copy")
    assert plan("train.validation=data/held.jsonl").inputs.notes == [
        "1 validation images have a near-duplicate in b; `vsx check` lists them."
    ]


def test_data_is_synthetic_by_its_origin_and_not_by_its_ids():
    for file in ("data/train.jsonl", "data/test.jsonl"):
        edit(file, lambda rows: [row | {"id": f"synthetic-aperture-{n}"} for n, row in enumerate(rows)])
    assert not plan().inputs.synthetic
    assert plan("eval.benchmarks.b=synthetic://test?images=1").inputs.synthetic

    shutil.copytree(generate("synthetic://train?images=1", Location.of("made")).parent.uri, "copied")
    edit("copied/questions.jsonl", lambda rows: [row | {"id": f"q{n}"} for n, row in enumerate(rows)])
    for key in ("train.data", "train.validation", "eval.benchmarks.b"):
        assert plan(f"{key}=copied/questions.jsonl").inputs.synthetic


def test_each_file_of_a_swept_benchmark_is_recorded_with_its_cells():
    manifest, _ = recorded(
        "train.objective=base", "grid.eval.benchmarks.b=[data/test.jsonl, data/held.jsonl]"
    )
    first, second = (info.cell for info in manifest.cells)
    found = [(one.name, one.source, one.cells) for one in manifest.benchmarks]
    assert found == [("b", "data/test.jsonl", [first]), ("b", "data/held.jsonl", [second])]


def test_a_moved_output_is_reused_and_names_its_adapters_where_they_are():
    recorded()
    Path("out").rename("moved")
    assert Path(Manifest.read(Location.of("moved/s")).cells[-1].adapter).is_dir()
    planned = plan("output=moved")
    info = Record(planned).update(planned.cells[-1])
    assert info.status == "done" and Path(info.adapter).is_relative_to(Path("moved").resolve())


def test_a_searched_cell_is_pending_until_its_winner_is_recorded():
    planned = plan("train.validation=0.25", "search.space={train.k: [1, 2]}")
    record, searched = Record(planned), planned.cells[-1]
    finish(searched.training)
    evaluate(searched)
    info = record.update(searched)
    assert (info.status, info.k, info.adapter) == ("pending", None, None)
    info.chosen = {"train.k": 1}
    winner = plan_cell(searched.cell.with_values(info.chosen), planned.inputs)
    assert record.update(winner, "It broke.").status == "failed"
    finish(winner.training)
    evaluate(winner)
    assert record.update(winner) is record.manifest.cells[-1]
    assert (info.status, info.error, info.k, info.chosen) == ("done", None, 1, {"train.k": 1})
    assert len(record.predictions(info.cell)) == 6 and len(record.steps(info.cell)) == 1


def test_a_stop_during_planning_keeps_the_image_hashes(monkeypatch):
    write_questions("data/train.jsonl", 40)
    decoded, render = [], image_store.render_content

    def stop_once(content, display, name):
        decoded.append(name)
        if name.endswith("/30.png") and decoded.count(name) == 1:
            raise KeyboardInterrupt
        return render(content, display, name)

    monkeypatch.setattr(image_store, "render_content", stop_once)
    with pytest.raises(KeyboardInterrupt):
        plan()
    plan()
    assert [Path(name).name for name in set(decoded) if decoded.count(name) > 1] == ["30.png"]
