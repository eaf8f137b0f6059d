"""Sweeping and searching the system prompt and the vision side's learning rate."""

import json

import pytest

from tests.config.helpers import SWEEPS
from vsx_ray.api import load_sweep
from vsx_ray.errors import VsxError

EXPERT = "You are an expert in reading\nthe images of sensors."


def cells(*overrides):
    return load_sweep(SWEEPS / "table6.yaml", ["train.seed=0", "train.n=5", *overrides]).cells


@pytest.mark.parametrize(
    ("prompts", "labels"),
    [
        ([None, "Be brief.", "Be exact."], ["None", '"Be brief."', '"Be exact."']),
        ([None, EXPERT], ["None", '"You are an expert in reading the…"']),
        ([f"{EXPERT} Be brief.", f"{EXPERT} Be exact."], ['"…brief."', '"…exact."']),
        (
            ["Hi.", f"{EXPERT} Be brief.", f"{EXPERT} Be exact."],
            ['"Hi."', '"You are an expert in reading the…"', '"You are an expert in reading the…" #3'],
        ),
    ],
)
def test_cells_are_named_by_a_few_words_of_their_system_prompt(prompts, labels):
    base, trained = (
        [
            cell
            for cell in cells("train.objective=sft", f"grid.model.system_prompt={json.dumps(prompts)}")
            if bool(cell.recipe) == kind
        ]
        for kind in (False, True)
    )
    assert [cell.name for cell in base] == [f"base system_prompt={label}" for label in labels]
    assert [cell.base for cell in trained] == [cell.name for cell in base]
    assert [cell.model.system_prompt for cell in trained] == prompts


def test_a_search_keeps_the_vision_rate_wherever_a_trial_can_use_it():
    searched = ["train.objective=sft", "train.validation=0.2", "train.vision_lr=0.2"]
    space = (
        "search.space={train.lr: [0.1, 0.2], train.lora_targets: [[language], [vision], [language, vision]]}"
    )
    cell = cells(*searched, space)[-1]
    rates = [
        cell.with_values({"train.lr": 0.1, "train.lora_targets": targets}).recipe.train.learning_rates()
        for targets in (["language"], ["vision"], ["language", "vision"])
    ]
    assert rates == [(0.1, None), (0.2, None), (0.1, 0.2)]


def test_a_search_of_a_rate_that_no_layer_has_is_refused(tmp_path):
    file = tmp_path / "sweep.yaml"
    sweep = {
        "model": {"name": "m"},
        "train": {"data": "d", "validation": 0.2},
        "eval": {"benchmarks": {"b": "b"}},
    }
    file.write_text(json.dumps(sweep | {"search": {"space": {"train.vision_lr": [0.1, 0.2]}}}))
    with pytest.raises(VsxError, match=r"cannot change a result: .* train\.vision_lr"):
        load_sweep(file)
