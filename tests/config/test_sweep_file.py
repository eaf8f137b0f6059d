import itertools
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from tests.config.helpers import SWEEPS, TABLE6, names, refusal, written
from vsx_ray.api import load_sweep
from vsx_ray.errors import VsxError


@pytest.mark.parametrize(
    ("name", "cells"),
    {
        "table1": 10,
        "table2": 9,
        "table3": 4,
        "table4": 5,
        "table5": 2,
        "table6": 11,
        "equal-k": 31,
        "margin": 10,
        "tuned": 31,
    }.items(),
)
def test_dry_run_needs_no_model_or_data_and_writes_nothing(name, cells, tmp_path):
    command = [
        sys.executable,
        "-m",
        "vsx_ray.sweep",
        SWEEPS / f"{name}.yaml",
        "--dry-run",
        f"output={tmp_path}/out",
    ]
    assert subprocess.check_output(command, text=True).splitlines()[-1] == f"{cells} cells"
    assert not any(tmp_path.iterdir())


def test_a_wrong_key_is_refused_before_heavy_libraries_load():
    script = (
        "import sys\nfrom vsx_ray.cli import main\ntry: main(sys.argv[1:])\n"
        "finally: print(sorted({'ray', 'torch', 'mlflow', 'pandas'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "sweep", TABLE6, "train.epoch=2"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.strip()) == (2, "[]")
    assert "unknown key train.epoch. Did you mean train.epochs?" in done.stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lr=1", "Did you mean train.lr?"),
        ("train.dna.alfa=1", "Did you mean train.dna.alpha?"),
        ("eval.benchmarks.vs-tdx.limt=5", "Did you mean eval.benchmarks.vs-tdx.limit?"),
        ("train.objective=simp", "train.objective cannot be 'simp'. Did you mean simpo?"),
        ("model.quantization=nf5", "Did you mean nf4?"),
        ("grid.train.sed=[1,2]", "Did you mean train.seed?"),
        ("grid.train.k=3", "needs a list of values"),
        ("grid.output=[a,b]", "output cannot be swept"),
        ("train.k=[1,2]", "list them under grid"),
        ("train.k=true", "train.k cannot be True"),
        ("train.k=0", "train.k cannot be 0"),
        ("train.lr=.nan", "train.lr cannot be nan"),
        ("train.epochs=1.5", "train.epochs cannot be 1.5"),
        ("name=../up", "name: it names a folder"),
        ("name=" + "温" * 100, "too long for a folder's name"),
        ("name=mlflow.db", "the output folder keeps its own files under that name"),
        ("name=Cache", "the output folder keeps its own files under that name"),
        ("train.val_data=v.jsonl", "unknown key train.val_data. Did you mean train.validation?"),
        ("train.learning_rate=1", "Did you mean train.lr?"),
        ("train.dna.k=1", "Did you mean train.k?"),
        ("grid.trian.k=[1,2]", "Did you mean train.k?"),
        ("grid.k=[1,2]", "Did you mean train.k?"),
        ("train.n=2020-13-45", "train.n cannot be '2020-13-45'"),
        ("a." * 2000 + "a=1", "more than 30 parts"),
        ("train.n", "is not an override"),
        ("exclude=[{train.objective: sfft}]", "Did you mean sft?"),
        ("exclude=[{train.seed: 0}]", "removes every cell"),
        ("model.endpoint=openai", "cannot be trained"),
        (f"grid.train.seed={list(range(501))}", "5,010 points; the limit is 5,000"),
    ],
)
def test_errors_name_the_cause(override, message):
    with pytest.raises(VsxError) as error:
        names(override)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "override",
    ["eval.data=t.jsonl", "train.test_data=t.jsonl", "train.min_steps=5", "train.objective=kto", "eval.lr=1"],
)
def test_advice_that_would_change_the_meaning_is_not_given(override):
    assert "Did you mean" not in refusal(override)


@pytest.mark.parametrize(
    "override",
    [
        "model.endpoint=https://me:hunter2@example.org/v1",
        "model.endpoint={url: openai, key_env: hunter2}",
        "model.endpoint={url: openai, api_key: hunter2}",
        "model.endpoint={url: openai, extra: hunter2}",
        "model.endpoint={url: openai, extra: {a: hunter2, a: hunter2}}",
        "model.endpoint={url: openai, extra: {a: hunter2",
        "model.endpoint={url: openai, extra: {a: *hunter2}}",
        "model.endpoint={url: openai, extra: {a: !hunter2 }}",
        "model=[{endpoint: {extra: {api_key: hunter2}}}]",
        "grid.model.endpoint=https://me:hunter2@example.org/v1",
        "mlflow=postgresql://me:hunter2@example.org/db",
        "mlflow.uri=[hunter2]",
        "postgresql://me:hunter2@example.org/db?sslmode=require",
        "sk-hunter2",
    ],
)
def test_no_message_repeats_a_secret(override):
    with pytest.raises(VsxError) as error:
        names(override)
    assert "hunter2" not in str(error.value)
    assert error.value.__cause__ is None


def test_a_key_can_be_added_to_a_short_form(tmp_path):
    overrides = ["model.endpoint=openai", "model.endpoint.concurrency=2", "eval.benchmarks.b.limit=5"]
    file = load_sweep(written(tmp_path, ""), overrides).file
    assert (file.model.endpoint.provider, file.model.endpoint.concurrency) == ("openai", 2)
    assert (file.eval.benchmarks["b"].data, file.eval.benchmarks["b"].limit) == ("b.jsonl", 5)


def test_a_sweep_that_is_stored_under_one_of_our_names_still_opens(tmp_path):
    (tmp_path / "cells").mkdir()
    assert "keeps its own files" in refusal(f"output={tmp_path}", "name=cells")
    (tmp_path / "cells" / "sweep.json").write_text("{}")
    assert len(names(f"output={tmp_path}", "name=cells")) == 11


def test_the_default_precision_is_named_after_its_weights():
    found = names("train.objective=base", "linked=[{model.name: m}, {model.name: m, model.dtype: float32}]")
    assert found == ["base dtype=bfloat16", "base dtype=float32"]


def test_a_key_given_twice_is_refused(tmp_path):
    with pytest.raises(VsxError, match="duplicate key"):
        names(file=written(tmp_path, "train: {data: d, k: 1, k: 2}"))


def test_defaults_are_the_papers(tmp_path):
    recipe = load_sweep(written(tmp_path, "train: {data: d}")).cells[1].recipe
    assert (recipe.objective.name, recipe.train.k, recipe.loss.alpha, recipe.loss.beta) == ("dna", 3, 2, 0.2)
    assert (recipe.train.lr, recipe.train.lora_rank, recipe.train.lora_alpha) == (2e-5, 64, 64)


def test_an_override_outranks_the_grid_and_linked_rows():
    assert names("train.n=7", "train.objective=dpo") == ["base", "dpo k=1 n=7 seed=0"]
    cells = load_sweep(
        SWEEPS / "table2.yaml",
        [
            "model.name=m",
            "train.lora_rank=4",
            "model.processor={}",
            "eval.order=image_first",
            "eval.max_new_tokens=8",
        ],
    ).cells
    assert [cell.name for cell in cells] == ["base", "sft n=200 seed=0", "dna k=3 n=200 seed=0"]


def test_linked_values_stay_together_and_each_model_has_its_base():
    cells = load_sweep(SWEEPS / "table2.yaml").cells
    ranks = {cell.model.name.split("/")[0]: cell.recipe.train.lora_alpha for cell in cells if cell.recipe}
    assert ranks == {"BK-Lee": 256, "Qwen": 64, "OpenGVLab": 64}
    by_name = {cell.name: cell for cell in cells}
    assert all(by_name[cell.base].model == cell.model and not by_name[cell.base].recipe for cell in cells)


def test_tables_1_and_2_ask_each_model_as_the_authors_scripts_do():
    def asked(table):
        cells = load_sweep(SWEEPS / f"{table}.yaml").cells
        return {cell.model.name: (cell.eval.order, cell.eval.max_new_tokens, cell.model) for cell in cells}

    first, second = asked("table1"), asked("table2")
    assert {
        "llava-hf/llava-1.5-7b-hf": ("text_first", 64),
        "OpenGVLab/InternVL2-8B": ("image_first", 1024),
        "Qwen/Qwen2-VL-7B-Instruct": ("text_first", 32),
        "gemini-1.5-pro-002": ("text_first", 64),
        "gpt-4o-2024-08-06": ("text_first", 32),
        "claude-3-5-sonnet-20240620": ("image_first", 32),
    }.items() <= {name: how[:2] for name, how in first.items()}.items()
    assert first["gpt-4o-2024-08-06"][2].endpoint.detail == "low"
    for name, (order, length, model) in second.items():
        assert (order, length, model.model_copy(update={"quantization": "none"})) == first[name]


@pytest.mark.parametrize("table", [3, 4, 5, 6])
def test_the_override_that_a_table_names_gives_table_2_s_phantom(table):
    file = SWEEPS / f"table{table}.yaml"
    overrides = shlex.split(next(line for line in file.read_text().splitlines() if "model.name=" in line)[1:])
    phantom = load_sweep(SWEEPS / "table2.yaml").cells[1]
    cell = load_sweep(file, overrides).cells[-1]
    assert (cell.model, cell.recipe.train.lora_alpha, cell.recipe.train.deepspeed.stage) == (
        phantom.model,
        256,
        0,
    )
    assert (cell.eval.order, cell.eval.max_new_tokens) == (phantom.eval.order, phantom.eval.max_new_tokens)


def test_exclude_drops_only_matching_points():
    left = names("exclude=[{train.objective: [dpo, ipo, simpo]}, {train.objective: sft, train.n: 50}]")
    assert left == ["base", "sft n=200 seed=0", "dna k=3 n=200 seed=0", "dna k=3 n=50 seed=0"]


def test_recorded_settings_give_the_same_cells(tmp_path):
    sweep = load_sweep(
        SWEEPS / "table2.yaml", ["train.lora_rank=4", "grid.train.seed=[1,2]", "train.objective=ipo"]
    )
    YAML().dump(sweep.document, tmp_path / "again.yaml")
    assert load_sweep(tmp_path / "again.yaml").cells == sweep.cells


def subsets(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3)


@given(subsets("sft", "dpo", "dna", "base"), subsets(1, 3, None), subsets(1.0, 2), subsets(8, 16))
def test_cells_are_exactly_the_distinct_experiments(objectives, ks, alphas, ranks):
    axes = {"objective": objectives, "k": ks, "dna.alpha": alphas, "lora_rank": ranks}
    overrides = [f"grid.train.{key}={values}".replace("None", "null") for key, values in axes.items()]
    users = {"k": {"dpo", "dna"}, "dna.alpha": {"dna"}, "lora_rank": {"sft", "dpo", "dna"}}
    if any(len(set(axes[key])) > 1 and users[key].isdisjoint(objectives) for key in users):
        assert "cannot change a result" in refusal(*overrides)
        return
    found = names("train.n=5", *overrides)
    expected = {
        (name, {"sft": None, "dpo": k or 1, "dna": k or 3}[name], alpha if name == "dna" else None, rank)
        for name, k, alpha, rank in itertools.product(*axes.values())
        if name != "base"
    }
    assert len(set(found)) == len(found) == len(expected) + 1
