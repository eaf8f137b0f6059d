"""The loop with validation, early stopping, dropout and too little memory."""

import math
from dataclasses import replace

import pytest
import torch

from tests.loaded import load, recipe, relative_gap, source
from tests.training.workers import Run, adapter, seen, train_in_workers
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.schema import Resources
from vsx_ray.config.train import DeepSpeedSettings
from vsx_ray.data.sampling import sample
from vsx_ray.evaluation.validation import ACCURACY, LOSS, Validation
from vsx_ray.models.outside_adapter import OutsideAdapter
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob, data_hash

# Six images in steps of four and two.
SETTINGS = {"objective": "dpo", "k": 2, "batch_size": 4, "epochs": 2, "lr": 1e-2}
LONG = {"objective": "dna", "epochs": 5, "lora_dropout": 0.3}
PATIENT = LONG | {"validate_every": 1, "patience": 3, "keep": "best"}
# The best is at step 3. Step 2 is no gain but is forgiven, and step 5 only equals the best.
ACCURACIES = (50, 40, 60, 55, 60, 59, 99)
STAGES = range(4)


@pytest.fixture(scope="module")
def jobs(tiny_model, questions, tmp_path_factory):
    folder, examples = tmp_path_factory.mktemp("events"), sample(questions, None, 2, 0)
    runs = {}

    def add(name, protocol=None, stage=2, model=None, run=None, **train):
        held = protocol and Validation(
            questions, EvalSettings(benchmarks={"b": "unused"}, protocol=protocol, max_new_tokens=3)
        )
        plan = recipe(
            deepspeed=DeepSpeedSettings(stage=stage), validation=held and "held", **SETTINGS | train
        )
        base, output = source(tiny_model("qwen2-vl"), **model or {}), Location.of(folder / name)
        job = TrainingJob(
            base, plan, examples, data_hash(examples), Resources(checkpoint_seconds=0.0), output, held
        )
        runs[name] = Run(job, **run or {})
        return job

    for stage in STAGES:
        add(f"two-validated-{stage}", "generate", stage, validate_every=3)
    for stage in (2, 3):
        add(f"two-plain-{stage}", stage=stage)
        first = add(
            f"two-patient-{stage}",
            "text",
            stage,
            **PATIENT,
            run={"accuracies": ACCURACIES, "keep_checkpoint": 4},
        )
        add(
            f"two-resumed-{stage}",
            "text",
            stage,
            **PATIENT,
            run={"accuracies": ACCURACIES[4:], "resume": first},
        )
    add("two-three-steps", **LONG, max_steps=3)
    add("two-stopped", "text", validate_every=2, run={"stop_from": 1})
    add("two-diverged", "text", validate_every=1, lr=1e30)
    for where in ("forward", "backward", "reference"):
        add(f"two-{where}", run={"out_of_memory": where})
    add("two-small-card", stage=3, run={"memory": 1.0})
    add("two-nf4", "generate", 3, {"quantization": "nf4", "dtype": "bfloat16"}, validate_every=1, max_steps=2)
    train_in_workers(runs.values(), 2, folder / "two.store")
    two = len(runs)

    add("validated", "generate", validate_every=3)
    add("stopped-at-the-end", "text", validate_every=2, run={"stop_from": 4})
    add("cut-short", max_steps=2, schedule="linear")
    add("no-room", run={"out_of_memory": "backward", "room": 0})
    add("backward", run={"out_of_memory": "backward", "room": 2})
    add("restarted", stage=3, run={"out_of_memory": "backward"})
    add("dropout", lora_dropout=0.3)
    add("dropout-validated", "text", validate_every=1, lora_dropout=0.3)
    add("dropout-recomputed", "generate", validate_every=1, lora_dropout=0.3)
    recomputed = runs["dropout-recomputed"]
    recomputed.job = replace(recomputed.job, resources=Resources(activation_checkpointing=True))
    # In the output of a run from the base, whose reference log-probs are for the very same passes.
    output = add("from-the-base", max_steps=4).output
    for name, stage in (("continued", 2), ("continued-3", 3), ("continued-resumed", 2)):
        job = add(name, stage=stage, init_adapter="given")
        init = OutsideAdapter.read(runs["two-plain-2"].job.adapter.uri, job.cache)
        init.make_copy()
        runs[name].job = replace(job, init=init, output=output if name == "continued" else job.output)
    runs["continued-resumed"].resume = runs["continued"].job
    train_in_workers(list(runs.values())[two:], 1, folder / "one.store")
    return {name: run.job for name, run in runs.items()}


def curve(job, figure):
    return {step["step"]: step[figure] for step in job.steps_so_far() if figure in step}


@pytest.mark.parametrize("stage", STAGES)
def test_validation_is_the_same_on_two_workers_under_each_stage(jobs, stage):
    assert list(curve(jobs["validated"], LOSS)) == [3, 4]
    for figure in (LOSS, ACCURACY):
        one = curve(jobs["validated"], figure)
        assert curve(jobs[f"two-validated-{stage}"], figure) == pytest.approx(one, rel=1e-4)


@pytest.mark.parametrize("name", ["validated", "dropout-validated", "dropout-recomputed", "two-nf4"])
def test_the_last_validation_is_that_of_the_stored_adapter(jobs, name):
    job = jobs[name]
    model = load(job.source.name, **job.source.settings.model_dump(include={"quantization", "dtype"}))
    model.use_adapter(job.adapter)
    last = job.record()["steps"][-1]
    assert job.validation.measure(model) == pytest.approx(
        {ACCURACY: last[ACCURACY], LOSS: last[LOSS]}, rel=1e-2 if "nf4" in name else 1e-5
    )
    assert job.record()["kept_step"] == last["step"]


@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("two-validated-2", "two-plain-2"),
        ("two-validated-3", "two-plain-3"),
        ("dropout-validated", "dropout"),
        ("dropout-recomputed", "dropout"),
    ],
)
def test_neither_validating_nor_recomputing_changes_the_training(jobs, name, twin):
    assert_same(adapter(jobs[name]), adapter(jobs[twin]))


def assert_same(first, second):
    # A GPU's backward pass adds in no fixed order.
    assert relative_gap(first, second) <= (1e-3 if torch.cuda.is_available() else 0)


def test_a_continued_run_starts_at_its_adapter_which_is_also_its_reference(jobs):
    first, from_base = jobs["continued"].steps_so_far()[0], jobs["from-the-base"].steps_so_far()[0]
    assert first["sft_loss"] < 0.99 * from_base["sft_loss"]
    assert first["preference_loss"] == pytest.approx(math.log(2), abs=1e-5)
    assert relative_gap(adapter(jobs["continued"]), adapter(jobs["two-plain-2"])) > 0.05
    assert relative_gap(adapter(jobs["continued-3"]), adapter(jobs["continued"])) < 1e-2
    assert jobs["continued-resumed"].record()["resumed_at_step"] == 2
    assert_same(adapter(jobs["continued-resumed"]), adapter(jobs["continued"]))


def test_dropout_changes_the_training(jobs):
    assert relative_gap(adapter(jobs["dropout"]), adapter(jobs["validated"])) > 0.05


def test_patience_stops_the_run_and_leaves_the_best_adapter(jobs):
    record = jobs["two-patient-2"].record()
    assert (len(record["steps"]), record["kept_step"], record["stopped_early"]) == (6, 3, True)
    assert_same(adapter(jobs["two-patient-2"]), adapter(jobs["two-three-steps"]))
    assert not jobs["two-patient-2"].checkpoint.exists()


@pytest.mark.parametrize("stage", [2, 3])
def test_the_best_adapter_patience_and_dropout_survive_a_resume(jobs, stage):
    whole, resumed = jobs[f"two-patient-{stage}"], jobs[f"two-resumed-{stage}"]
    assert (resumed.record()["resumed_at_step"], resumed.record()["kept_step"]) == (4, 3)
    assert_same(*(torch.tensor(list(curve(job, "loss").values())) for job in (resumed, whole)))
    assert_same(adapter(resumed), adapter(whole))


def test_a_false_report_stops_all_workers_at_the_next_validation(jobs):
    job = jobs["two-stopped"]
    # Each step, and how many steps were on record when it was reported.
    assert [seen(job, rank)["reported"] for rank in (0, 1)] == [[[1, 0], [2, 2]], []]
    assert list(curve(job, LOSS)) == [2]
    assert not (job.record() or job.adapter.exists() or job.checkpoint.exists())


def test_a_run_that_is_over_keeps_its_adapter_whatever_the_report(jobs):
    assert not jobs["stopped-at-the-end"].record()["stopped_early"]


def test_the_schedule_spans_max_steps(jobs):
    assert curve(jobs["cut-short"], "lr") == {1: 1e-2, 2: 5e-3}


def test_every_worker_sees_a_divergence(jobs):
    assert all(seen(jobs["two-diverged"], rank)["error"].startswith("Diverged") for rank in (0, 1))


@pytest.mark.parametrize("name", ["two-forward", "two-backward", "two-reference", "backward", "restarted"])
def test_running_out_of_memory_changes_only_the_rounding(jobs, name):
    job, plain = jobs[name], jobs["two-plain-2"]
    notes = seen(job, job.record()["workers"] - 1)
    assert notes["failures"]
    assert bool(notes["restarts"]) == (name == "restarted")
    for figure in ("loss", "grad_norm"):
        assert curve(job, figure) == pytest.approx(curve(plain, figure), rel=1e-3)
    assert relative_gap(adapter(job), adapter(plain)) < 1e-3


def test_passes_are_planned_for_the_worker_with_the_least_memory(jobs):
    small, plain = jobs["two-small-card"], jobs["two-plain-3"]
    assert seen(small, 0)["passes"] == seen(small, 1)["passes"] > seen(plain)["passes"]
    assert relative_gap(adapter(small), adapter(plain)) < 1e-3


def test_a_single_question_that_does_not_fit_is_named(jobs):
    assert (
        "VsxError: Training ran out of memory on the single question train-" in seen(jobs["no-room"])["error"]
    )
