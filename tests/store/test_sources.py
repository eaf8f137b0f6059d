"""Planning a sweep on several sources, on questions with two images, and with a plugin's metric."""

import json
from pathlib import Path

import pytest

from tests.project import Echo, edit, evaluate, plan, write_questions
from vsx_ray.api import load_sweep
from vsx_ray.errors import VsxError
from vsx_ray.experiment.record import Record

BOTH = "train.data=[data/train.jsonl, {data: data/talk.json, sensor: depth}]"


@pytest.fixture
def talk():
    """Two answers on each of four new images, under ids that the question file has too."""
    write_questions("data/unused.jsonl", 4, first=300)
    turns = [{"from": ("human", "gpt")[place % 2], "value": said} for place, said in enumerate("QARB")]
    rows = [{"id": "counting-0", "image": f"{300 + index}.png", "conversations": turns} for index in range(4)]
    Path("data/talk.json").write_text(json.dumps(rows))


def with_pairs(file, second):
    def paired(row):
        images = [row["image"], f"{second(int(Path(row['image']).stem))}.png"]
        return row | {"image": None, "images": images, "sensor": ["rgb", "thermal"]}

    edit(file, lambda rows: map(paired, rows))


def test_sft_trains_and_validates_on_all_sources(talk):
    job = plan(BOTH, "train.objective=sft", "train.validation=0.25", "eval.protocol=text").cells[-1].training
    trained = [question for example in job.examples for question in example]
    assert (len(job.examples), len(trained), len(job.validation.questions)) == (9, 18, 6)
    assert len({one.label for one in (*trained, *job.validation.questions)}) == 24
    assert sum(bool(one.history) for one in trained) == 3
    assert job.validation.measure(Echo("A"))["validation_loss"] > 0


def test_a_preference_objective_says_what_to_do_about_rows_without_negatives(talk):
    with pytest.raises(VsxError, match=r"no negatives: counting-0\S* of data/talk.json.*objective: sft"):
        plan(BOTH)


def test_ids_that_repeat_between_files_stay_apart_in_validation():
    write_questions("data/more.jsonl", 2, first=300)
    for name in ("held", "more"):
        edit(f"data/{name}.jsonl", lambda rows: [row | {"id": number} for number, row in enumerate(rows)])
    validation = plan("train.validation=[data/held.jsonl, data/more.jsonl]").cells[-1].training.validation
    assert len(set(validation.content()["answers"])) == 4


def test_every_source_is_checked_for_leaks():
    with pytest.raises(VsxError, match=r"also in the benchmark b.*Remove them from data/test.jsonl"):
        plan("train.data=[data/train.jsonl, data/test.jsonl]")


def test_a_list_is_one_value_and_the_grid_may_vary_it():
    assert len(load_sweep("s.yaml", [BOTH]).cells) == 2
    cells = load_sweep("s.yaml", ["grid.train.data=[a, [a, {data: b, sensor: xray}]]"]).cells
    assert [cell.name.partition("data=")[2] for cell in cells] == ["", "a", "a+b:xray"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[a, a]", "train.data: a is listed twice"),
        ("{data: a, sensr: xray}", r"unknown key train.data.0.sensr. Did you mean train.data.0.sensor\?$"),
        ("[{sensor: xray}]", "train.data.0.data is required"),
        ("3", "train.data cannot be 3"),
    ],
)
def test_a_wrong_source_is_named(value, message):
    with pytest.raises(VsxError, match=message):
        load_sweep("s.yaml", [f"train.data={value}"])


def test_a_pair_counts_as_one_image_and_pairs_that_share_one_are_held_out_together():
    write_questions("data/unused.jsonl", 4, first=300)
    with_pairs("data/train.jsonl", lambda index: 300 + index // 2)
    job = plan("train.validation=0.25", "train.n=5").cells[-1].training
    trained = {picture for example in job.examples for picture in example[0].pictures}
    assert [len(example[0].pictures) for example in job.examples] == [2] * 5
    assert (len(job.validation.pictures), trained & set(job.validation.pictures)) == (3, set())


def test_a_second_image_leaks_too():
    with_pairs("data/train.jsonl", lambda index: 100)
    with pytest.raises(VsxError, match="1 training images are also in the benchmark"):
        plan()


def test_pairs_in_a_benchmark_its_blind_pass_and_its_predictions():
    with_pairs("data/test.jsonl", lambda index: 200 + index // 102)
    planned = plan("train.objective=base", "eval.blind=true")
    (base,), record = planned.cells, Record(planned)
    assert {one.prompt.pictures for one in base.evaluations[1].requests} == {
        (planned.inputs.image_store.blank(),) * 2
    }
    evaluate(base)
    rows = record.predictions(record.update(base).cell)
    assert (set(rows["sensor"]), rows["image"].nunique(), rows["lookalikes"].nunique()) == (
        {"rgb+thermal"},
        3,
        2,
    )


def test_editing_a_metric_changes_the_scores_and_asks_nothing_again():
    edit("data/test.jsonl", lambda rows: [row | {"negatives": []} for row in rows])
    found = []
    for task in ("counting", "none"):
        Path("own.py").write_text(
            f"from vsx_ray import api\napi.register_metric('own', lambda reply, item: item.task == {task!r})\n"
        )
        overrides = ["plugins=[own.py]", "eval.metric=own", "train.objective=base"]
        with load_sweep("s.yaml", overrides).plugins.active():
            planned = plan(*overrides)
            asked, record = evaluate(planned.cells[0]), Record(planned)
            info = record.update(planned.cells[0])
        found.append((asked, record.predictions(info.cell)["correct"].sum(), info.key))
    assert [row[:2] for row in found] == [(6, 3), (0, 0)]
    assert found[0][2] != found[1][2]
    with pytest.raises(VsxError, match="no metric 'own'"):
        plan("eval.metric=own")


def test_the_report_is_told_what_the_averages_leave_out():
    edit(
        "data/test.jsonl", lambda rows: [rows[0] | {"task": "Existance"}, rows[1] | {"task": None}, *rows[2:]]
    )
    notes = " ".join(plan().inputs.notes)
    assert "Did you mean existence?" in notes
    assert "2 of 6 questions have tasks other than the paper's (existance, unspecified)" in notes
