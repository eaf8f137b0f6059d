"""A cell's identity changes with whatever determines its result, and with nothing else."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import tiny
from vsx_ray.api import load_sweep
from vsx_ray.config.objectives import OBJECTIVES
from vsx_ray.data.sampling import batches, sample
from vsx_ray.errors import VsxError
from vsx_ray.experiment.plan import Plan
from vsx_ray.training.job import data_hash


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_questions(tmp_path / "data" / "train.jsonl", 6)
    tiny.write_questions(tmp_path / "data" / "test.jsonl", 3, seed=1)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    (tmp_path / "model" / "model.safetensors").write_text("weights")
    sweep = {"model": {"name": "model"}, "train": {"data": "data/train.jsonl"}, "output": "out"}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep | {"eval": {"benchmarks": {"b": "data/test.jsonl"}}}))
    return tmp_path


def identities(*overrides):
    work = Plan.of(load_sweep("s.yaml", overrides)).cells[-1]
    return work.training.id, work.evaluations[0].key


def edit(file, change):
    rows = [json.loads(line) for line in Path(file).read_text().splitlines()]
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in change(rows)))


def one_pixel(file):
    image = Image.open(file)
    image.putpixel((0, 0), tuple(255 - value for value in image.getpixel((0, 0))))
    image.save(file)


TRAINING = (
    "k=2 n=2 seed=1 lr=1e-4 epochs=2 batch_size=3 lora_rank=8 lora_alpha=8 dna.beta=0.3 objective=simpo"
)
TRAINING += " schedule=cosine warmup_steps=1 weight_decay=0.1 max_grad_norm=0 lora_targets=[vision]"
MODEL = "quantization=none dtype=float32 processor.max_pixels=99 fast_path=false"


def test_each_setting_that_matters_changes_the_training_and_not_the_questions(folder):
    changes = [f"train.{one}" for one in TRAINING.split()] + [f"model.{one}" for one in MODEL.split()]
    found = [identities(), *map(identities, changes)]
    assert len({training for training, _ in found}) == len(found)
    assert len({questions for _, questions in found}) == 1


def test_what_does_not_matter_changes_nothing(folder):
    before = identities()
    shutil.copytree("data", "moved")
    shutil.copytree("model", "renamed")
    edit("moved/train.jsonl", lambda rows: [row | {"id": f"other-{row['id']}"} for row in reversed(rows)])
    edit("moved/test.jsonl", reversed)
    moved = ["train.data=moved/train.jsonl", "eval.benchmarks={c: moved/test.jsonl}", "model.name=renamed"]
    idle = [
        "name=x",
        "resources.train_workers=2",
        "train.deepspeed.stage=1",
        "train.dpo.beta=1",
        "train.n=3",
        "train.k=3",
    ]
    assert identities(*moved, *idle) == before


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda: one_pixel("data/train-0.png"), (True, False)),
        (lambda: one_pixel("data/test-0.png"), (False, True)),
        (
            lambda: edit("data/train.jsonl", lambda rows: [rows[0] | {"answer": "A cat."}, *rows[1:]]),
            (True, False),
        ),
        (
            lambda: edit("data/test.jsonl", lambda rows: [rows[0] | {"question": "Well?"}, *rows[1:]]),
            (False, True),
        ),
        (lambda: Path("model/model.safetensors").write_text("Weights"), (True, False)),
    ],
)
def test_changed_content_is_never_reused(folder, change, stale):
    before = identities()
    change()
    assert tuple(old != new for old, new in zip(before, identities(), strict=True)) == stale


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.n=4", "train.n is 4 images per sensor, but thermal has 3, depth has 3"),
        ("grid.train.k=[1,4]", "train.k is 4, but these rows have fewer negatives: train-"),
        ("eval.benchmarks.b=data/train.jsonl", "6 training images are also in the benchmark b"),
        ("train.data=data/absent.jsonl", "absent.jsonl"),
    ],
)
def test_unsound_data_is_refused_before_training(folder, override, message):
    with pytest.raises(VsxError, match=message):
        identities(override)


def test_table3_shares_its_k3_cell_and_its_base_with_table6(folder):
    def work(table, n):
        small = [
            "model.name=model",
            "output=out",
            "train.data=data/train.jsonl",
            "eval.benchmarks.vs-tdx=data/test.jsonl",
        ]
        return Plan.of(load_sweep(Path(__file__).parents[2] / "sweeps" / table, [*small, n])).cells

    done = {one.training and one.training.id for one in work("table6.yaml", "grid.train.n=[3,1]")}
    left = [
        one.cell.name
        for one in work("table3.yaml", "train.n=3")
        if (one.training and one.training.id) not in done
    ]
    assert left == ["dna k=1 n=3 seed=0", "dna k=2 n=3 seed=0"]


def test_editing_a_plugin_objective_changes_its_identity(folder, monkeypatch):
    monkeypatch.setitem(OBJECTIVES, "own", OBJECTIVES["sft"])  # so that the registration is undone

    def identity_with(scale):
        Path("own.py").write_text(
            f"from vsx_ray.api import *\nSCALE = {scale}\n"
            "register_objective(Objective('own', lambda scores, _: SCALE * margins(scores.logprob)))"
        )
        return identities("plugins=[own.py]", "train.objective=own")

    assert identity_with(1) == identity_with(1) != identity_with(2)


def test_a_leak_is_found_by_pixels_under_another_name_and_format(folder):
    Image.open("data/train-2.png").save("data/copy.bmp")
    edit("data/test.jsonl", lambda rows: [rows[0] | {"image": "copy.bmp"}, *rows[1:]])
    with pytest.raises(VsxError, match=r"train-2\.png = .*copy\.bmp"):
        identities()


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32 - 1), n=st.integers(1, 2), k=st.integers(1, 2), order=st.randoms())
def test_smaller_samples_nest_in_larger_ones_whatever_the_row_order(questions, seed, n, k, order):
    def triples(n, k):
        return {
            (one.id, wrong)
            for example in sample(questions, n, k, seed)
            for one in example
            for wrong in one.negatives
        }

    assert triples(n, k) < triples(n + 1, k) and triples(n, k) < triples(n, k + 1)
    examples = sample(order.sample(questions, len(questions)), n, k, seed)
    assert data_hash(examples) == data_hash(sample(questions, n, k, seed))
    assert sorted(example[0].sensor for example in examples) == ["depth"] * n + ["thermal"] * n
    assert sorted(index for step in batches(examples, 3, 2, seed) for index in step) == sorted(
        [*range(2 * n)] * 2
    )
