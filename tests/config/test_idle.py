import pytest
from ruamel.yaml import YAML

from tests.config.helpers import SWEEPS, names, refusal, written
from vsx_ray.api import load_sweep

SERVED = ["train.objective=base", "model.endpoint=openai"]


@pytest.mark.parametrize(
    ("axis", "others", "reason"),
    [
        ("train.deepspeed.stage=[1, 2, 3]", [], "how the work is spread"),
        ("train.deepspeed=[{stage: 1}, {stage: 2}]", [], "how the work is spread"),
        ("resources.train_workers=[1, 2]", [], "how the work is spread"),
        ("resources.gpu=[true, false]", [], "how the work is spread"),
        ("model.max_tokens=[100, 200]", [], "refused as too long"),
        ("model.dtype=[auto, bfloat16]", [], "auto has the weights of bfloat16"),
        (
            "model.endpoint.concurrency=[1, 8]",
            ["train.objective=base", "model.endpoint.url=openai"],
            "server is reached",
        ),
        ("model.quantization=[nf4, none]", SERVED, "run by its server"),
        ("train.dpo.beta=[0.1, 0.5]", ["grid.train.objective=[sft, dna]"], "only dpo uses it"),
        ("train.k=[1, 3]", ["train.objective=sft"], "sft uses no negatives"),
        ("train.k=[1, 3]", ["exclude=[{train.objective: [dpo, ipo, simpo, dna]}]"], "sft uses no negatives"),
        ("train.sft_weight=[0, 1]", ["train.objective=sft"], "no preference term"),
        ("train.vision_lr=[0.1, 0.2]", [], "neither vision nor projector"),
        (
            "train.vision_lr=[null, 0.1]",
            ["train.lr=0.1", "train.lora_targets=[language, vision]"],
            "is train.lr",
        ),
        (
            "train.lr=[0.1, 0.2]",
            ["train.vision_lr=0.3", "train.lora_targets=[vision]"],
            "learns at train.vision_lr",
        ),
        ("train.lr=[0.1, 0.2]", ["train.objective=base"], "nothing is trained"),
        ("train.validate_every=[1, 2]", ["train.validation=0.2"], "does not decide which adapter is kept"),
        ("train.validation=[null, a.jsonl]", [], "does not decide which adapter is kept"),
        ("eval.reading=[strict, authors]", ["eval.protocol=letter"], "only `protocol: generate` uses it"),
        ("eval.circular=[true, false]", ["eval.protocol=text"], "no options to move"),
        ("eval.protocol=[text, letter]", ["eval.benchmarks.vs-tdx.protocol=text"], "sets its own"),
    ],
)
def test_an_axis_that_cannot_change_a_result_is_refused_with_the_reason(axis, others, reason):
    message = refusal(f"grid.{axis}", *others)
    assert f"grid: {axis.partition('=')[0]}" in message
    assert "cannot change a result" in message and reason in message


@pytest.mark.parametrize(
    ("overrides", "cells"),
    [
        (["grid.train.deepspeed.stage=[1]"], 11),
        (["grid.train.k=[1, 3]"], 19),
        (["grid.train.dpo.beta=[0.1, 0.5]"], 13),
        (["grid.train.sft_weight=[0, 1]"], 19),
        (["grid.train.vision_lr=[0.1, 0.2]", "grid.train.lora_targets=[[language], [language, vision]]"], 31),
        (["grid.train.validation=[null, 0.2]"], 21),
        (["grid.train.validate_every=[1, 2]", "train.validation=0.2", "train.patience=2"], 21),
        (["grid.model.dtype=[auto, bfloat16, float32]"], 22),
        (
            [
                "grid.eval.reading=[strict, authors]",
                "eval.protocol=text",
                "eval.benchmarks.b={data: b, protocol: generate}",
            ],
            22,
        ),
    ],
)
def test_an_axis_that_matters_somewhere_gives_one_cell_for_each_experiment(overrides, cells):
    assert len(set(names(*overrides))) == cells


def test_a_served_model_is_not_repeated_along_a_local_ones_axis():
    rows = "linked=[{model.name: m}, {model.name: g, model.endpoint: openai}]"
    found = names("train.objective=base", rows, "grid.model.quantization=[nf4, none]")
    assert [name.split()[0] for name in found] == ["m", "m", "g"]


def test_linked_rows_may_differ_in_resources_but_not_in_them_alone():
    rows = (
        "{train.lora_rank: 8}, {train.lora_rank: 256, resources.train_workers: 4, train.deepspeed.stage: 3}"
    )
    cells = load_sweep(SWEEPS / "table5.yaml", [f"linked=[{rows}]"]).cells[1:]
    assert [(cell.resources.train_workers, cell.recipe.train.deepspeed.stage) for cell in cells] == [
        (1, 2),
        (4, 3),
    ]
    message = refusal(f"linked=[{rows}, {{train.lora_rank: 8, resources.train_workers: 2}}]")
    assert "rows 1 and 3 differ only in resources.train_workers" in message


@pytest.mark.parametrize(
    ("text", "override"),
    [
        ("grid: {train.objective: [sft, dna], train.k: [1, 3]}", "train.objective=sft"),
        ("grid: {train.objective: [sft, dna], train.k: [1, 3]}", "grid.train.objective=[sft]"),
        (
            "linked: [{train.objective: sft}, {train.objective: dna, train.deepspeed.stage: 3}]",
            "train.objective=sft",
        ),
    ],
)
def test_an_override_may_leave_the_files_own_axes_idle(text, override, tmp_path):
    sweep = load_sweep(written(tmp_path, f"train: {{data: d}}\n{text}"), [override])
    assert [cell.name for cell in sweep.cells] == ["base", "sft n=all seed=0"]
    YAML().dump(sweep.document, tmp_path / "again.yaml")
    assert load_sweep(tmp_path / "again.yaml").cells == sweep.cells


def test_an_unrelated_override_excuses_nothing(tmp_path):
    file = written(tmp_path, "train: {data: d, objective: sft}\ngrid: {train.k: [1, 3]}")
    assert "train.k cannot change a result" in refusal("train.n=5", file=file)
