"""Replies are found again by the weights that gave them and by what was asked."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.project import Echo, edit, evaluate, finish, plan, write_questions
from vsx_ray.evaluation.shards import cut
from vsx_ray.experiment.record import Record
from vsx_ray.identity import labelled_requests_key
from vsx_ray.storage import Location


@pytest.fixture
def large():
    """Eighty questions, which make four shards."""
    write_questions("data/test.jsonl", 40, first=100)


def replies(*overrides, cell=-1):
    planned = plan(*overrides)
    record = Record(planned)
    return record.predictions(record.update(planned.cells[cell]).cell)


def test_an_adapter_that_is_trained_again_has_replies_only_if_its_weights_are_the_same():
    def retrained(weights):
        shutil.rmtree("out/cells", ignore_errors=True)
        trained = plan().cells[-1]
        assert not trained.is_trained() and trained.missing_shards() == trained.shards
        finish(trained.training, weights)
        return trained

    assert evaluate(retrained(b"first"), Echo("A")) == 6
    assert evaluate(retrained(b"other"), Echo("B")) == 6
    assert set(replies().reply) == {"B"}
    assert evaluate(retrained(b"first")) == 0
    assert set(replies().reply) == {"A"}


def test_weights_replaced_in_place_get_none_of_the_replies():
    trained = plan().cells[-1]
    finish(trained.training, b"first")
    evaluate(trained)
    (trained.training.adapter / "adapter_model.safetensors").write(b"other")
    assert evaluate(plan().cells[-1]) == 6


@pytest.mark.parametrize("numbered", [False, True])
def test_only_new_questions_are_asked(large, numbered):
    if numbered:  # by their place in the file, so that removing a row renames all the later ones
        edit("data/test.jsonl", lambda rows: [row | {"id": None} for row in rows])
    assert evaluate(plan().cells[0]) == 80
    edit("data/test.jsonl", lambda rows: rows[1:])
    assert evaluate(plan().cells[0]) == 0
    edit("data/test.jsonl", lambda rows: [*rows[:-1], rows[-1] | {"question": "Well?"}])
    assert evaluate(plan().cells[0], Echo("B")) == 1
    table = replies(cell=0)
    assert len(table) == 79 and table[table.reply == "B"].question.tolist() == ["Well?"]


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(order=st.randoms(), stop=st.integers(0, 8))
def test_a_resumed_run_asks_the_shards_of_an_undisturbed_one(large, order, stop):
    """With some replies stored already, equal blind questions, and two cells whose questions overlap."""
    shutil.rmtree("out/evaluations", ignore_errors=True)
    edit("data/test.jsonl", lambda rows: [row | {"answer": "One", "negatives": ["Two"]} for row in rows])
    evaluate(plan("eval.benchmarks.b={data: data/test.jsonl, limit: 20}").cells[0])

    def missing():
        cells = plan("train.objective=base", "eval.blind=true", "grid.eval.circular=[false, true]").cells
        return {shard.key: shard for cell in cells for shard in cell.missing_shards()}, cells[0].replies

    undisturbed, folder = missing()
    # Two orders of 80 questions, less the 20, and two orders of two questions without their picture.
    assert sum(len(shard.requests) for shard in undisturbed.values()) == 160 - 20 + 4
    done = order.sample(sorted(undisturbed), min(stop, len(undisturbed)))
    for key in done:
        undisturbed[key].run(Echo(), folder)
    assert missing()[0].keys() == undisturbed.keys() - set(done)


def test_a_stored_shard_is_neither_asked_nor_written_again():
    base = plan().cells[0]
    (shard,) = base.shards

    class Overtaken(Echo):
        def generate(self, prompts, max_new_tokens):
            shard.run(Echo("first"), base.replies)
            self.stamp = shard.file(base.replies).stamp()
            return super().generate(prompts, max_new_tokens)

    shard.run(slow := Overtaken("second"), base.replies)
    shard.run(late := Echo("third"), base.replies)
    assert not late.asked and shard.file(base.replies).stamp() == slow.stamp
    assert set(replies(cell=0).reply) == {"first"}


@pytest.mark.parametrize("damage", [b"", b'{"format_version": 1, "repl', b"[]", b"{}"])
def test_a_damaged_shard_is_asked_again(damage):
    base = plan().cells[0]
    evaluate(base)
    base.shards[0].file(base.replies).write(damage)
    assert evaluate(plan().cells[0]) == 6 and evaluate(plan().cells[0]) == 0


def test_a_reply_is_stored_with_whether_it_was_cut_off():
    evaluate(plan().cells[0], Echo("Let me think", cut_off=True))
    assert replies(cell=0).cut_off.all()


def as_released(trained):
    """The files that version 0.2.0 left for a trained cell. test_released.py makes real ones."""
    job = trained.training
    finish(job, b"first", device="cpu")
    record = job.record()
    del record["versions"]
    (job.adapter.parent / "training.json").write_record(record)
    for evaluation in trained.evaluations:
        for group in cut(evaluation.requests):
            file = job.output / "evaluations" / job.id / f"{labelled_requests_key(group)}.json"
            stored = [[one.id, f"{evaluation.name} {one.id}", []] for one in group]
            file.write_record({"replies": stored, "seconds": 2.0})


def test_released_replies_are_found_and_then_outlast_an_edit(large):
    as_released(plan("eval.blind=true").cells[-1])
    assert evaluate(plan("eval.blind=true").cells[-1]) == 0
    edit("data/test.jsonl", lambda rows: rows[1:])
    assert evaluate(plan("eval.blind=true").cells[-1]) == 0
    table = replies("eval.blind=true")
    assert len(table) == 2 * 79 and (table.reply == table.benchmark + " " + table.id).all()


def test_a_released_reply_is_not_taken_for_another_question_with_its_id(large):
    as_released(plan().cells[-1])
    edit("data/test.jsonl", lambda rows: [rows[0] | {"question": "Well?"}, *rows[1:]])
    # The shard that held it can no longer be told from a stale one. The other three can.
    assert 1 <= evaluate(plan().cells[-1], Echo("new")) <= 24
    assert replies().set_index("question").reply["Well?"] == "new"


@pytest.mark.parametrize("opened_first", [False, True])
def test_released_replies_stay_with_the_released_weights(opened_first):
    as_released(plan().cells[-1])
    if opened_first:
        assert evaluate(plan().cells[-1]) == 0
    shutil.rmtree("out/cells")
    finish(plan().cells[-1].training, b"other")
    assert evaluate(plan().cells[-1]) == 6


def test_a_released_cell_is_not_stamped_with_todays_versions():
    as_released(plan().cells[-1])
    planned = plan()
    info = Record(planned).update(planned.cells[-1])
    assert (info.status, info.versions, info.devices, info.eval_seconds) == (
        "done",
        {},
        ["cpu, bfloat16"],
        2.0,
    )


def test_a_cell_reports_the_versions_and_devices_that_made_it():
    trained = plan().cells[-1]
    finish(trained.training, device="NVIDIA L40S, bfloat16")
    evaluate(trained)
    for file in [*Path("out/evaluations").rglob("*.json"), *Path("out/cells").rglob("training.json")]:
        record = json.loads(file.read_text())
        record["versions"] |= {"torch": "1.0", "peft": "0.1" if "replies" in record else "0.2"}
        file.write_text(json.dumps(record))
    planned = plan()
    info = Record(planned).update(planned.cells[-1])
    assert (info.versions["torch"], info.versions["peft"]) == ("1.0", "0.1, 0.2")
    assert info.devices == ["NVIDIA L40S, bfloat16", "cpu, float32"]


def test_a_finished_cell_reads_only_its_own_shards_and_no_weights(large, monkeypatch):
    finish(plan().cells[-1].training)
    for protocol in ("text", "generate"):
        evaluate(plan(f"eval.protocol={protocol}").cells[-1])
    trained, opened, original = plan().cells[-1], [], Location.open
    monkeypatch.setattr("vsx_ray.models.file_hashes._in_memory", {})
    monkeypatch.setattr(Location, "open", lambda file: opened.append(file) or original(file))
    assert trained.missing_shards() == []
    assert sum(file.parent == trained.replies for file in opened) == len(trained.shards) == 4
    assert not any(file.parent == trained.training.adapter for file in opened)
