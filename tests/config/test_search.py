import pickle

import pytest
from ruamel.yaml import YAML

from tests.config.helpers import SWEEPS, TABLE6, names, refusal, written
from vsx_ray.api import load_sweep
from vsx_ray.config.search import Range, SearchSettings
from vsx_ray.errors import VsxError

TUNED = SWEEPS / "tuned.yaml"


def cells(*overrides, file=TUNED):
    loaded = load_sweep(file, ["train.n=50", "train.seed=0", *overrides])
    return {cell.recipe.objective.name if cell.recipe else "base": cell for cell in loaded.cells}


def test_each_objective_searches_the_keys_that_it_has():
    found = cells("search.space.train.k=[1, 2]")
    assert {name: cell.search and sorted(cell.search.space) for name, cell in found.items()} == {
        "base": None,
        "sft": ["train.lr"],
        "dpo": ["train.dpo.beta", "train.k", "train.lr"],
        "ipo": ["train.ipo.beta", "train.k", "train.lr"],
        "simpo": ["train.k", "train.lr", "train.simpo.beta", "train.simpo.gamma"],
        "dna": ["train.dna.alpha", "train.dna.beta", "train.k", "train.lr"],
    }
    # The data is checked for the most negatives that a trial can ask for, not for DNA's default of three.
    assert (found["dna"].name, found["dna"].recipe.train.k) == ("dna n=50 seed=0", 2)


def test_the_tuned_table_has_the_cells_of_table_six_and_ranges_around_its_settings():
    tuned, plain = (
        load_sweep(TUNED).cells,
        load_sweep(TABLE6, ["grid.train.n=[null, 50]", "grid.train.seed=[0, 1, 2]"]).cells,
    )
    assert [cell.name for cell in tuned] == [cell.name for cell in plain]
    for searched, fixed in zip(tuned[1:], plain[1:], strict=True):
        assert searched.point == searched.name.partition(" seed=")[0]
        assert all(one.low < fixed.settings()[key] < one.high for key, one in searched.search.space.items())


def test_cells_share_a_point_only_if_they_differ_in_seed_alone():
    rows = (
        "linked=[{train: {seed: 0, epochs: 1}}, {train: {seed: 1, epochs: 2}}, {train: {seed: 2, epochs: 2}}]"
    )
    found = load_sweep(TUNED, ["grid={}", "train.objective=sft", rows]).cells[1:]
    assert [cell.point for cell in found] == [
        "sft n=all epochs=1",
        "sft n=all epochs=2",
        "sft n=all epochs=2",
    ]


@pytest.mark.parametrize(("given", "alpha"), [("null", 8), ("64", 64)])
def test_values_give_the_cell_that_setting_them_gives(given, alpha):
    searched = cells(
        "search.space.train.lora_rank=[8, 64]", f"train.lora_alpha={given}", "search.metric=loss"
    )
    values = {"train.lr": 1e-4, "train.dpo.beta": 0.5, "train.lora_rank": 8}
    trial = pickle.loads(pickle.dumps(searched["dpo"])).with_values(values)
    assert (trial.name, trial.search, trial.recipe.train.lora_alpha) == ("dpo k=1 n=50 seed=0", None, alpha)
    same = [f"{key}={value}" for key, value in values.items()]
    same += [
        f"train.lora_alpha={given}",
        "train.validation=0.15",
        "train.keep=best",
        "train.validation_metric=loss",
    ]
    assert trial.settings() == cells(*same, file=TABLE6)["dpo"].settings()
    undecided = trial.settings().keys() - searched["dpo"].settings().keys()
    assert undecided == values.keys() | ({"train.lora_alpha"} if given == "null" else set())


def test_values_are_checked():
    with pytest.raises(VsxError, match=r"train\.lr cannot be -1"):
        cells()["sft"].with_values({"train.lr": -1})
    with pytest.raises(ValueError, match="does not search exactly"):
        cells()["dpo"].with_values({"train.lr": 1e-4})


def test_an_alpha_that_follows_the_rank_is_another_cell_than_a_given_one():
    found = names("grid={train.lora_alpha: [null, 64]}", "search.space.train.lora_rank=[8, 64]", file=TUNED)
    assert len(set(found)) == len(found) == 3


def test_overrides_change_the_search_and_pin_its_keys():
    found = cells("search.trials=8", "search.space.train.dna.alpha=[1, 2, 2.0]", "train.lr=1e-4")
    search = found["dna"].search
    assert (search.budget, search.space["train.dna.alpha"]) == (8, [1.0, 2.0])
    assert "train.lr" not in search.space and found["dna"].settings()["train.lr"] == 1e-4
    assert (found["sft"].search, found["sft"].recipe.train.keep) == (None, "best")
    assert list(cells("search.space.train.dpo.beta=null")["dpo"].search.space) == ["train.lr"]
    assert cells("search.space.train.lr.uniform=[0.1, 0.2]")["sft"].search.space["train.lr"].high == 0.2
    assert cells("search=null")["sft"].recipe.train.keep == "last"


def test_pinning_every_key_gives_that_trial(tmp_path):
    file = written(
        tmp_path, "train: {data: d, validation: 0.2}\nsearch: {space: {train: {lr: [0.1]}}, metric: loss}"
    )
    trial = load_sweep(file).cells[1].with_values({"train.lr": 0.1})
    assert load_sweep(file, ["train.lr=0.1"]).cells[1] == trial


def test_ranges_over_whole_numbers_are_marked_and_stored():
    search = cells(
        "search.space={train.lora_rank: {loguniform: [4, 64]}, train.dna.alpha: {uniform: [1, 4]}}"
    )["dna"].search
    assert [(one.integer, one.log, repr(one.high)) for one in search.space.values()] == [
        (True, True, "64"),
        (False, False, "4.0"),
    ]
    again = SearchSettings.model_validate(search.model_dump(mode="json"))
    assert again == search and isinstance(again.space["train.lora_rank"], Range)


@pytest.mark.parametrize(
    ("block", "budget"),
    [
        ("{space: {train.lr: {uniform: [0.1, 1]}}}", 16),
        ("{space: {train.epochs: {uniform: [1, 3]}, train.k: [1, 2]}}", 6),
        ("{space: {train.epochs: [1, 2, 3], train.k: [1, 2, 3], train.lr: [1, 2, 3]}, algorithm: grid}", 27),
    ],
)
def test_the_budget_is_never_more_than_the_space(block, budget):
    assert cells(f"search={block}")["dna"].search.budget == budget


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.validation=null", "A search needs train.validation"),
        ("train.keep=last", "cannot have `train.keep: last`"),
        ("train.validation_metric=loss", "Set search.metric alone"),
        ("search.algorithm=grid", "needs a list of values for train.lr"),
        ("search.trails=3", "Did you mean search.trials?"),
        ("search.space={}", "search.space cannot be"),
        ("search.space.train.lr=0.1", "search.space.train.lr cannot be 0.1: it takes a list"),
        ("search.space.train.lr={min: [1], max: [2]}", "search.space.train.lr takes a list"),
        ("search.space.train.lr=[]", "search.space.train.lr cannot be []"),
        ("search.space.train.lr=[0.1, -1]", "train.lr cannot be -1"),
        ("search.space.train.lr={uniform: [0, 1]}", "train.lr cannot be 0"),
        ("search.space.train.lr={uniform: [2, 1]}", "search.space.train.lr: a range is [low, high]"),
        ("search.space.train.weight_decay={loguniform: [0, 1]}", "needs bounds above 0"),
        ("search.space.train.lora_dropout={uniform: [0, 1]}", "train.lora_dropout cannot be 1"),
        ("search.space.train.epochs={uniform: [1, 2.5]}", "its bounds must be too"),
        ("search.space.train.schedule={uniform: [1, 2]}", "Valid: constant, linear, cosine"),
        ("search.space.train.learning_rate=[1]", "Did you mean train.lr?"),
        ("search.space.lr=[1]", "Did you mean train.lr?"),
        ("search.space.train.dna=[{alpha: 1}]", "train.dna is a block"),
        ("search.space.model.dtype=[float32]", "only keys under train can"),
        ("search.space.train.data=[a, b]", "train.data cannot be searched"),
        ("search.space.train.validation=[0.1]", "train.validation cannot be searched"),
        ("search.space.train.deepspeed.stage=[1, 2]", "does not change the adapter"),
        ("search.space.train.seed=[1, 2]", "train.seed"),
        ("search.space.train.n=[1, 2]", "train.n is in both grid and search.space"),
        ("linked=[{train.lr: 0.1}]", "train.lr is in both linked and search.space"),
        ("exclude=[{train.lr: 0.1}]", "exclude cannot match it"),
    ],
)
def test_errors_name_the_cause(override, message):
    assert message in refusal(override, file=TUNED)


def test_a_search_that_no_objective_can_use_is_refused(tmp_path):
    file = written(
        tmp_path, "train: {data: d, validation: 0.2, objective: sft}\nsearch: {space: {train.k: [1, 2]}}"
    )
    assert "no objective that is trained has train.k" in refusal(file=file)


def test_evaluation_alone_ignores_the_search():
    sweep = load_sweep(TUNED, ["train.validation=null"], train=False)
    assert (sweep.file.search, [cell.name for cell in sweep.cells]) == (None, ["base"])


def test_a_served_base_stands_beside_a_search():
    rows = "linked=[{train.objective: sft}, {train.objective: base, model.name: g, model.endpoint: openai}]"
    found = load_sweep(TUNED, ["grid={}", rows]).cells
    assert [(bool(cell.model.endpoint), bool(cell.search)) for cell in found] == [
        (False, False),
        (False, True),
        (True, False),
    ]


def test_recorded_settings_give_the_same_search(tmp_path):
    sweep = load_sweep(TUNED, ["search.space.train.k={uniform: [1, 3]}", "train.dna.beta=1", "search.seed=3"])
    YAML().dump(sweep.document, tmp_path / "again.yaml")
    assert load_sweep(tmp_path / "again.yaml").cells == sweep.cells
