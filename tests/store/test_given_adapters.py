"""`eval.adapters` and `train.init_adapter`, as far as planning and storing go."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.project import describe_adapters, evaluate, finish, plan, write_adapter
from vsx_ray.config.load import adapter_overrides, load_sweep
from vsx_ray.config.sensors import Display
from vsx_ray.errors import VsxError
from vsx_ray.experiment.backlog import Backlog
from vsx_ray.experiment.record import Record
from vsx_ray.models.provenance import Provenance
from vsx_ray.storage import Location

MINE, FROM_IT = "eval.adapters.mine=adapter", "train.init_adapter=adapter"


@pytest.fixture(autouse=True)
def adapter(folder, monkeypatch):
    write_adapter("adapter")
    describe_adapters(monkeypatch)


def as_from_a_sweep(**fields):
    model = plan().cells[0].source.pinned
    Provenance(**{"model": model, "displays": {"thermal": Display()}} | fields).write(Location.of("adapter"))


def test_an_adapter_is_one_cell_and_nothing_else_is_asked_or_renamed():
    grid = "grid={train.seed: [0, 1], train.lr: [0.1, 0.2]}"
    before = plan(grid)
    for one in before.cells:
        if one.training:
            finish(one.training, one.training.id.encode())
        evaluate(one)

    after = plan(grid, MINE)
    *same, mine = after.cells
    assert [one.cell for one in same] == [one.cell for one in before.cells]
    assert [evaluate(one) for one in after.cells] == [0] * 5 + [6]
    info = Record(after).update(mine)
    assert (info.cell, info.objective, info.base, info.status) == ("mine", "adapter", "base", "done")
    assert info.adapter == str(Path("adapter").absolute())


def test_replies_follow_the_weights_and_the_config_and_not_the_path():
    assert evaluate(plan(MINE).cells[-1]) == 6
    shutil.copytree("adapter", "elsewhere")
    Path("elsewhere/README.md").write_text("A card.")
    assert evaluate(plan("eval.adapters.other=elsewhere").cells[-1]) == 0
    for changed in ({"weights": "other"}, {"lora_alpha": 3}):
        shutil.rmtree("adapter")
        write_adapter("adapter", **changed)
        assert evaluate(plan(MINE).cells[-1]) == 6


def test_workers_read_a_copy_in_the_output():
    planned = plan(MINE, "train.objective=base")

    _, copy = (task.adapter for task in Backlog(planned, Mock()).take_shards())
    assert copy.uri.startswith(planned.inputs.output.uri)

    given = planned.cells[-1].outside
    Path("adapter/adapter_model.safetensors").write_text("trained on")
    with pytest.raises(VsxError, match="rewritten"):
        given.make_copy()
    Path("adapter/adapter_model.safetensors").write_text("weights")
    given.make_copy()
    assert (copy / "adapter_model.safetensors").read() == b"weights"


def test_with_several_bases_each_gets_the_adapter():
    cells = plan(MINE, "train.objective=base", "grid.eval.protocol=[text, letter]").cells
    assert [(one.cell.name, one.cell.base) for one in cells[2:]] == [
        ("mine protocol=text", "base protocol=text"),
        ("mine protocol=letter", "base protocol=letter"),
    ]


@pytest.mark.parametrize("name", ["base", "dna k=3 n=all"])
def test_a_taken_name_is_refused(name):
    with pytest.raises(VsxError, match="two cells would be named"):
        load_sweep("s.yaml", [f"eval.adapters={{{name}: adapter}}"])


@pytest.mark.parametrize("use", [MINE, FROM_IT])
def test_another_base_is_refused_by_name_unless_the_user_equates_them(use):
    shutil.rmtree("adapter")
    write_adapter("adapter", base_model_name_or_path="someone/model-bnb-4bit")
    with pytest.raises(
        VsxError, match=r"made for someone/model-bnb-4bit, not for /.*/model\b.*model.same_as"
    ):
        plan(use)
    assert "equates" in plan(use, "model.same_as=someone/model-bnb-4bit").inputs.notes[0]


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_copy_of_the_base_is_known_by_its_files(is_ours):
    if is_ours:
        as_from_a_sweep()
    shutil.copytree("model", "copy")
    plan(MINE, "model.name=copy")
    Path("copy/model.safetensors").write_text("other weights")
    with pytest.raises(VsxError, match="was made for"):
        plan(MINE, "model.name=copy")


def test_a_folder_in_the_hubs_cache_is_its_repository():
    shutil.copytree("model", snapshot := f"hub/models--someone--model/snapshots/{'a' * 40}")
    write_adapter("theirs", base_model_name_or_path="Someone/Model", revision="b" * 40)
    assert "made for commit bbb" in plan("eval.adapters.x=theirs", f"model.name={snapshot}").inputs.notes[0]


def test_our_adapter_knows_a_base_that_was_overwritten():
    as_from_a_sweep()
    Path("model/model.safetensors").write_text("other weights")
    with pytest.raises(VsxError, match="files have changed"):
        plan(MINE)


@pytest.mark.parametrize(
    "change",
    ["model.system_prompt=Look.", "model.processor={max_pixels: 9}", "sensors.thermal.display.invert=true"],
)
def test_our_adapter_gets_other_inputs_only_on_request(change):
    as_from_a_sweep()
    plan(MINE, "sensors.depth.display.invert=true")  # which no benchmark shows
    with pytest.raises(VsxError, match=change.partition("=")[0].removesuffix(".invert")):
        plan(MINE, change)
    assert "other inputs" in plan(MINE, change, "eval.allow_other_inputs=true").inputs.notes[0]


def test_another_quantisation_is_noted_and_refused_only_where_it_breaks_the_adapter():
    as_from_a_sweep()
    assert "trained with quantization: nf4" in plan(MINE, "model.quantization=none").inputs.notes[0]
    write_adapter("pissa", init_lora_weights="pissa")
    plan("eval.adapters.x=pissa", "model.quantization=none")
    with pytest.raises(VsxError, match="exact weights"):
        plan("eval.adapters.x=pissa")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.adapters.x=nowhere"], "no such folder"),
        (["eval.adapters.x=model"], "no adapter_config.json"),
        (["eval.adapters.x=adapter/adapter_model.safetensors"], "Name its folder"),
        ([MINE, "train.objective=base", "model.endpoint=http://127.0.0.1:9/v1"], "cannot take the adapter"),
        ([FROM_IT, "train.lora_rank=64"], "train.lora_rank is 64 where it has 8"),
        ([FROM_IT, "grid.train.lora_alpha=[16, 32]"], "train.lora_alpha is 32"),
        ([FROM_IT, "train.lora_targets=[vision]"], "train.lora_targets"),
        ([FROM_IT, "train.lora_tokens=after_image"], "train.lora_tokens"),
        ([FROM_IT, "train.validation=0.25", "search.space={train.lora_rank: [4, 8]}"], "cannot be searched"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(VsxError, match=message):
        plan(*overrides)


def test_continuing_takes_the_adapters_settings(monkeypatch):
    job = plan(FROM_IT).cells[-1].training
    assert (job.recipe.train.lora_rank, job.recipe.train.lora_alpha) == (8, 16)
    assert plan(FROM_IT, "train.lora_rank=8", "train.deepspeed.stage=3").cells[-1].training.id == job.id
    describe_adapters(monkeypatch, is_plain=False)
    with pytest.raises(VsxError, match="Use stage 2"):
        plan(FROM_IT, "train.deepspeed.stage=3")


def test_the_command_line_names_an_adapter_after_its_folder():
    given = ["runs/lora-2.5: b", "runs/a/checkpoint-500", "first=runs/lr=1", "runs/lr=2"]
    cells = load_sweep("s.yaml", [MINE, *adapter_overrides(given)], train=False).cells
    assert dict(cell.adapter for cell in cells[1:]) == {
        "mine": "adapter",
        "lora-2_5: b": given[0],
        "a/checkpoint-500": given[1],
        "first": "runs/lr=1",
        "lr_2": given[3],
    }
    with pytest.raises(VsxError, match="Two adapters"):
        adapter_overrides(["a/lora", "b/lora"])
