"""An identity changes with whatever determines its result, and with nothing else."""

import json
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel

from tests.data.test_dicom import dicom
from tests.project import describe_adapters, edit, plan, write_adapter, write_questions
from vsx_ray.api import load_sweep
from vsx_ray.config.objectives import OBJECTIVES
from vsx_ray.config.schema import SweepFile
from vsx_ray.data.sampling import batches, sample
from vsx_ray.experiment.plan import Plan, plan_cell
from vsx_ray.experiment.record import Record
from vsx_ray.identity import model_key
from vsx_ray.training.job import data_hash

# The identities that a change moves: the base's replies, the adapter, what is asked, and the graded cell.
NOTHING = set()
SCORE = {"cell"}
QUESTIONS = {"requests", "cell"}
ADAPTER = {"training", "cell"}
MODEL = {"model", "training", "cell"}
SERVED = {"model", "cell"}


def identities(*overrides):
    planned = plan(*overrides)
    last = planned.cells[-1]
    if last.cell.search:
        last = plan_cell(last.cell.with_values({"train.lr": 0.5}), planned.inputs)
    return {
        "model": model_key(last.source),
        "training": last.training and last.training.id,
        "requests": {key for shard in last.shards for key in shard.request_keys},
        "cell": Record(planned).update(last).key,
    }


def moved(before, after):
    return {name for name in before if before[name] != after[name]}


VALIDATED = "train.validation=data/held.jsonl"
BEST = f"{VALIDATED} train.keep=best"
AT_SERVER = "train.objective=base model.endpoint.url=http://127.0.0.1:9/v1"
SEARCHED = f"{VALIDATED} search.space={{train.lr:[0.1,0.5]}}"
RAW, CUBE, FRAMES = (f"eval.benchmarks.b=data/{name}.jsonl" for name in ("raw", "cube", "frames"))
B, DISPLAY = "eval.benchmarks.b", "sensors.thermal.display"
WITH_FILE = f"{B}={{data:data/test.jsonl}}"
OPEN = f"{B}={{data:data/open.jsonl}}"

# Each row: a change, what it moves, and the settings under which it is made.
SETTINGS = [
    ("name=other", NOTHING, ""),
    ("output=elsewhere", NOTHING, ""),
    ("plugins=[plugin.py]", NOTHING, ""),
    ("model.name=copy", NOTHING, ""),
    ("model.name=other", MODEL, ""),
    ("model.name=other", SERVED, AT_SERVER),
    ("model.revision=june", SERVED, AT_SERVER),
    ("model.quantization=none", MODEL, ""),
    ("model.quantization=none", NOTHING, AT_SERVER),
    ("model.dtype=float32", MODEL, ""),
    ("model.dtype=bfloat16", NOTHING, ""),
    ("model.processor={max_pixels:99}", MODEL, ""),
    ("model.trust_remote_code=true", NOTHING, ""),
    ("model.trust_remote_code=true", MODEL, "model.name=with-code"),
    ("model.system_prompt=Look.", MODEL, ""),
    ("model.system_prompt=Look.", SERVED, AT_SERVER),
    ("model.fast_path=false", MODEL, ""),
    ("model.max_tokens=999", NOTHING, ""),
    ("model.endpoint.url=http://127.0.0.1:9/v2", SERVED, AT_SERVER),
    ("model.endpoint.key_env=MY_KEY", NOTHING, AT_SERVER),
    ("model.endpoint.concurrency=1", NOTHING, AT_SERVER),
    ("model.endpoint.retries=1", NOTHING, AT_SERVER),
    ("model.endpoint.timeout=1", NOTHING, AT_SERVER),
    ("model.endpoint.max_side=9", SERVED, AT_SERVER),
    ("model.endpoint.detail=low", SERVED, AT_SERVER),
    ("model.endpoint.accept_empty=true", SERVED, AT_SERVER),
    ("model.endpoint.extra={seed:1}", SERVED, AT_SERVER),
    ("train.data=data/held.jsonl", ADAPTER, ""),
    ("train.data=moved/train.jsonl", NOTHING, ""),
    ("train.data=[data/train.jsonl]", NOTHING, ""),
    ("train.data=[data/train.jsonl,data/held.jsonl]", ADAPTER, ""),
    (
        "train.data=[moved/held.jsonl,data/train.jsonl]",
        NOTHING,
        "train.data=[data/train.jsonl,data/held.jsonl]",
    ),
    *(
        row
        for key, moves in (("train.data", ADAPTER), ("train.validation", ADAPTER), (B, QUESTIONS))
        for bare in [f"{key}={{data:data/bare.jsonl,sensor:xray}}"]
        for row in (
            (f"{key}.data=moved/bare.jsonl", NOTHING, bare),
            (f"{key}.sensor=thermal", moves, f"{bare} {DISPLAY}.invert=true"),
            (f"{key}.image_root=moved", NOTHING, bare),
            (f"{key}.split=train", NOTHING, bare),
            (f"{key}.text_only=skip", NOTHING, bare),
        )
    ),
    ("train.format=choices", ADAPTER, ""),
    ("train.objective=simpo", ADAPTER, ""),
    ("train.k=2", ADAPTER, ""),
    ("train.k=3", NOTHING, ""),
    ("train.k=2", NOTHING, "train.objective=sft"),
    ("train.n=2", ADAPTER, ""),
    ("train.n=4", NOTHING, ""),
    ("train.seed=1", ADAPTER, ""),
    ("train.lr=1e-4", ADAPTER, ""),
    ("train.schedule=cosine", ADAPTER, ""),
    ("train.warmup_steps=1", ADAPTER, ""),
    ("train.weight_decay=0.1", ADAPTER, ""),
    ("train.max_grad_norm=0", ADAPTER, ""),
    ("train.epochs=2", ADAPTER, ""),
    ("train.max_steps=1", ADAPTER, ""),
    ("train.max_steps=2", NOTHING, ""),
    ("train.batch_size=3", ADAPTER, ""),
    ("train.lora_rank=8", ADAPTER, ""),
    ("train.lora_alpha=8", ADAPTER, ""),
    ("train.lora_alpha=64", NOTHING, ""),
    ("train.lora_dropout=0.1", ADAPTER, ""),
    ("train.lora_targets=[vision]", ADAPTER, ""),
    ("train.vision_lr=1e-3", ADAPTER, "train.lora_targets=[vision]"),
    ("train.vision_lr=1e-3", ADAPTER, "train.lora_targets=[language,projector]"),
    ("train.vision_lr=2e-5", NOTHING, "train.lora_targets=[language,projector]"),
    ("train.vision_lr=1e-3", NOTHING, "train.objective=dna"),
    ("train.lr=1e-4", NOTHING, "train.lora_targets=[vision] train.vision_lr=1e-3"),
    ("train.sft_weight=0", ADAPTER, "train.objective=dpo"),
    ("train.sft_weight=0", NOTHING, "train.objective=sft"),
    ("train.orpo.beta=1", ADAPTER, "train.objective=orpo"),
    ("train.lora_tokens=after_image", ADAPTER, ""),
    ("train.init_adapter=adapter", ADAPTER, ""),
    ("train.init_adapter=other-adapter", ADAPTER, "train.init_adapter=adapter"),
    ("train.init_adapter=moved/adapter", NOTHING, "train.init_adapter=adapter"),
    ("eval.adapters.mine=other-adapter", SCORE, "eval.adapters.mine=adapter"),
    ("eval.adapters={mine:moved/adapter}", NOTHING, "eval.adapters.mine=adapter"),
    ("eval.allow_other_inputs=true", NOTHING, "eval.adapters.mine=adapter"),
    ("model.same_as=[mirror]", NOTHING, "eval.adapters.mine=adapter"),
    ("train.validation=0.25", ADAPTER, ""),
    ("train.validation=0.26", NOTHING, "train.validation=0.25"),
    (VALIDATED, ADAPTER, ""),
    ("train.validation=moved/held.jsonl", NOTHING, VALIDATED),
    ("train.validate_every=2", ADAPTER, VALIDATED),
    ("train.validate_every=1", NOTHING, VALIDATED),
    ("train.validation_metric=loss", ADAPTER, BEST),
    ("train.validation_metric=loss", NOTHING, VALIDATED),
    ("train.patience=1", ADAPTER, BEST),
    ("train.keep=best", ADAPTER, VALIDATED),
    ("train.keep=last", NOTHING, ""),
    ("train.deepspeed.stage=1", NOTHING, ""),
    ("train.deepspeed.offload=cpu", NOTHING, ""),
    ("train.dna.alpha=1", ADAPTER, ""),
    ("train.dna.beta=1", ADAPTER, ""),
    ("train.dpo.beta=1", NOTHING, ""),
    ("train.dpo.beta=1", ADAPTER, "train.objective=dpo"),
    ("train.ipo.beta=1", ADAPTER, "train.objective=ipo"),
    ("train.simpo.beta=1", ADAPTER, "train.objective=simpo"),
    ("train.simpo.gamma=3", ADAPTER, "train.objective=simpo"),
    # A search chooses which trials run. Only its metric changes what one of them gives.
    ("search.space={train.lr:[0.2,0.5]}", NOTHING, SEARCHED),
    ("search.trials=1", NOTHING, SEARCHED),
    ("search.algorithm=random", NOTHING, SEARCHED),
    ("search.scheduler=none", NOTHING, SEARCHED),
    ("search.seed=1", NOTHING, SEARCHED),
    ("search.metric=loss", ADAPTER, SEARCHED),
    ("eval.protocol=letter", QUESTIONS, ""),
    ("eval.protocol=letter", QUESTIONS | ADAPTER, VALIDATED),
    ("eval.max_new_tokens=5", QUESTIONS, ""),
    ("eval.max_new_tokens=5", NOTHING, "eval.protocol=text"),
    ("eval.blind=true", QUESTIONS, VALIDATED),
    ("eval.circular=true", QUESTIONS, ""),
    ("eval.order=text_first", QUESTIONS, ""),
    ("eval.order=text_first", QUESTIONS | ADAPTER, "train.format=choices"),
    ("eval.reading=authors", SCORE, ""),
    ("eval.metric=mmmu", NOTHING, VALIDATED),
    ("eval.metric=mmmu", SCORE, OPEN),
    ("eval.metric=mmmu", ADAPTER, "train.validation=data/open.jsonl"),
    ("eval.tolerance=5%", NOTHING, VALIDATED),
    ("eval.tolerance=5%", SCORE, OPEN),
    ("eval.tolerance=0.0", NOTHING, OPEN),
    ("eval.tolerance=1", ADAPTER, "train.validation=data/open.jsonl"),
    (f"{B}.metric=mmmu", SCORE, OPEN),
    (f"{B}.tolerance=1", SCORE, OPEN),
    (f"{B}.data=data/held.jsonl", QUESTIONS, WITH_FILE),
    (f"{B}.data=moved/test.jsonl", NOTHING, WITH_FILE),
    (f"{B}.layout=questions", NOTHING, WITH_FILE),
    (f"{B}.split=test", QUESTIONS, f"{B}={{data:splits,split:val}}"),
    (f"{B}.limit=4", QUESTIONS, WITH_FILE),
    (f"{B}.limit=99", NOTHING, WITH_FILE),
    (f"{B}.seed=1", QUESTIONS, WITH_FILE),
    (f"{B}.protocol=text", QUESTIONS, WITH_FILE),
    (f"{B}.circular=true", QUESTIONS, WITH_FILE),
    ("sensors.thermal.physics=Heat.", NOTHING, ""),
    ("sensors.thermal.misreadings=[light]", NOTHING, ""),
    ("sensors.thermal.aliases=[heat]", NOTHING, ""),
    # A display rule acts through the pixels, so one that leaves them alone moves nothing.
    ("sensors.depth.display.invert=true", NOTHING, ""),
    (f"{DISPLAY}.invert=true", QUESTIONS | ADAPTER, ""),
    (f"{DISPLAY}.range=[0,9000]", QUESTIONS, f"{RAW} train.objective=base"),
    (f"{DISPLAY}.percentiles=[20,80]", QUESTIONS, f"{RAW} train.objective=base"),
    (f"{DISPLAY}.missing=2020", QUESTIONS, f"{RAW} train.objective=base"),
    (f"{DISPLAY}.scale=log", QUESTIONS, f"{RAW} train.objective=base"),
    (f"{DISPLAY}.colormap=inferno", QUESTIONS, f"{RAW} train.objective=base"),
    (f"{DISPLAY}.rotate_bits=3", QUESTIONS, f"{RAW} train.objective=base"),
    (f"{DISPLAY}.bands=[1]", QUESTIONS, f"{CUBE} train.objective=base {DISPLAY}.bands=[0]"),
    (f"{DISPLAY}.band_axis=first", QUESTIONS, f"{CUBE} train.objective=base {DISPLAY}.bands=[0]"),
    (f"{DISPLAY}.frame=1", QUESTIONS, f"{FRAMES} train.objective=base {DISPLAY}.frame=0"),
    ("resources.train_workers=2", NOTHING, ""),
    ("resources.eval_workers=2", NOTHING, ""),
    ("resources.cpus_per_worker=2", NOTHING, ""),
    ("resources.gpu=true", NOTHING, ""),
    ("resources.max_cells=1", NOTHING, ""),
    ("resources.pass_tokens=99", NOTHING, ""),
    ("resources.activation_checkpointing=true", NOTHING, ""),
    ("resources.checkpoint_seconds=1", NOTHING, ""),
    ("report.rgb_margin=1", NOTHING, ""),
    ("report.names={dna:Ours}", NOTHING, ""),
    ("report.pictures=false", NOTHING, ""),
    ("mlflow.uri=sqlite:///other.db", NOTHING, ""),
    ("mlflow.copy_adapters=false", NOTHING, ""),
]


def overrides(text):
    """The table leaves out the space that YAML wants after a colon in braces, so that it can be split."""
    return [one.replace(":", ": ") if "{" in one else one for one in text.split()]


@pytest.fixture
def variants(folder, monkeypatch):
    import pandas as pd

    for name, column in (("bare", "sensor"), ("open", "negatives")):
        write_questions(f"data/{name}.jsonl", 2, first=300)
        edit(f"data/{name}.jsonl", lambda rows, column=column: [row | {column: None} for row in rows])
    shutil.copytree("data", "moved")
    for name, weights in (("adapter", "one"), ("moved/adapter", "one"), ("other-adapter", "two")):
        write_adapter(name, weights)
    describe_adapters(monkeypatch)
    for name in ("copy", "other", "with-code"):
        shutil.copytree("model", name)
    Path("other/model.safetensors").write_text("Weights")
    Path("with-code/config.json").write_text('{"auto_map": {"AutoModel": "own.Model"}}')
    Path("plugin.py").write_text("")
    readings = np.random.default_rng(0).permutation(np.arange(2000, 2512, dtype=np.uint16)).reshape(8, 8, 8)
    Image.fromarray(readings.reshape(16, 32)).save("data/raw.png")
    np.save("data/cube.npy", readings)
    Path("data/frames.dcm").write_bytes(dicom(readings))
    row = json.loads(Path("data/test.jsonl").read_text().splitlines()[0])
    for name in ("raw.png", "cube.npy", "frames.dcm"):
        Path("data", name).with_suffix(".jsonl").write_text(json.dumps(row | {"image": name}))
    Path("splits").mkdir()
    for split, image in (("val", "100.png"), ("test", "101.png")):
        pd.DataFrame([row | {"image": str(folder / "data" / image)}]).to_parquet(f"splits/{split}.parquet")


@pytest.mark.parametrize(("change", "expected", "under"), SETTINGS, ids=[f"{c} {u}" for c, _, u in SETTINGS])
def test_a_setting_moves_exactly_what_it_can_change(variants, change, expected, under):
    changed = dict(one.split("=", 1) for one in overrides(f"{under} {change}"))
    after = identities(*map("=".join, changed.items()))
    assert moved(identities(*overrides(under)), after) == expected


def leaves(schema, prefix=""):
    def sections(annotation):
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return [annotation]
        return [found for one in get_args(annotation) for found in sections(one)]

    examples = {"sensors": "sensors.thermal", "eval.benchmarks": B}
    for name, field in schema.model_fields.items():
        key = prefix + name
        inner = [] if key == "search.space" else sections(field.annotation)
        yield from (
            (leaf for one in inner for leaf in leaves(one, f"{examples.get(key, key)}.")) if inner else [key]
        )


def test_every_setting_is_classified():
    """For a new setting, add a row to SETTINGS, and keep it out of identity.py's keys while it is at its default."""
    losses = [
        leaf for name, one in OBJECTIVES.built_in.items() for leaf in leaves(one.settings, f"train.{name}.")
    ]
    assert {*leaves(SweepFile), *losses} - {change.partition("=")[0] for change, *_ in SETTINGS} == set()


# These can be made together without one undoing another.
FREE = [
    (change, expected)
    for change, expected, under in SETTINGS
    if not under
    and not change.startswith(("train.n", "train.data", "train.max_steps", "train.lora_alpha=64"))
    if change not in ("train.format=choices", "train.init_adapter=adapter")
    if change not in ("train.k=3", "train.objective=simpo", "train.keep=last", "train.lora_targets=[vision]")
    if not change.startswith("train.validation")
]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(FREE), min_size=2, max_size=5, unique_by=lambda row: row[0].partition("=")[0])
)
def test_changes_neither_cancel_nor_add_to_each_other(variants, rows):
    after = identities(*overrides(" ".join(change for change, _ in rows)))
    assert moved(identities(), after) == set().union(*(expected for _, expected in rows))


def one_pixel(file):
    image = Image.open(file)
    image.putpixel((0, 0), tuple(255 - value for value in image.getpixel((0, 0))))
    image.save(file)


def first_row(file, **values):
    return lambda: edit(f"data/{file}.jsonl", lambda rows: [rows[0] | values, *rows[1:]])


def written(file, text="new"):
    def write():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(text)

    return write


INPUTS = {
    "a training pixel": (lambda: one_pixel("data/0.png"), ADAPTER),
    "a validation pixel": (lambda: one_pixel("data/200.png"), ADAPTER),
    "a benchmark pixel": (lambda: one_pixel("data/100.png"), QUESTIONS),
    "the same pixels in other bytes": (
        lambda: Image.open("data/0.png").save("data/0.png", compress_level=0),
        NOTHING,
    ),
    "a training question": (first_row("train", question="Well?"), ADAPTER),
    "a training answer": (first_row("train", answer="A cat."), ADAPTER),
    "a training negative": (first_row("train", negatives=["x", "y", "z"]), ADAPTER),
    "a training id": (first_row("train", id="other"), NOTHING),
    "a training task": (first_row("train", task="position"), NOTHING),
    "the training rows' order": (lambda: edit("data/train.jsonl", reversed), NOTHING),
    "a validation answer": (
        first_row("held", answer="Two 200", negatives=["One 200", "Three 200", "Four 200"]),
        ADAPTER,
    ),
    "the validation rows' order": (lambda: edit("data/held.jsonl", reversed), NOTHING),
    "a benchmark question": (first_row("test", question="Well?"), QUESTIONS),
    "a benchmark's key": (
        first_row("test", answer="Two 100", negatives=["One 100", "Three 100", "Four 100"]),
        SCORE,
    ),
    "a benchmark task": (first_row("test", task="position"), SCORE),
    "the benchmark rows' order": (lambda: edit("data/test.jsonl", reversed), NOTHING),
    "the weights": (written("model/model.safetensors", "Weights"), MODEL),
    "the same weights again": (written("model/model.safetensors", "weights"), NOTHING),
    "a template in a subfolder": (written("model/additional_chat_templates/default.jinja"), MODEL),
    "code two folders down": (written("model/code/vision/tower.py"), MODEL),
    "the hub's download notes": (written("model/.cache/huggingface/download/x.metadata"), NOTHING),
    "an export for another runtime": (written("model/onnx/model.onnx"), NOTHING),
    "a trainer's checkpoint": (written("model/checkpoint-500/model.safetensors"), NOTHING),
    "a link back to the folder": (lambda: Path("model/again").symlink_to("."), NOTHING),
}


@pytest.mark.parametrize(("change", "expected"), INPUTS.values(), ids=INPUTS)
def test_an_input_moves_exactly_what_it_can_change(change, expected):
    before = identities(VALIDATED)
    change()
    assert moved(before, identities(VALIDATED)) == expected


def test_an_output_inside_the_model_folder_is_no_part_of_the_model():
    assert identities("output=model/out") == identities("output=model/out")


@pytest.mark.parametrize(
    ("under", "released"),
    [
        (
            "",
            (
                "5becac7b1ecb5791e93c627db5b2e3c5",
                "4d93b7f6cd6ffe06824b6d3b9f1a6975",
                "209db25d23e05a248dab4e5edd946c7b",
            ),
        ),
        (
            "train.objective=sft model.dtype=float32 eval.blind=true eval.protocol=text",
            (
                "3fc2b04f00890ffa481f491023a627cd",
                "a53b7dbdc578764d32864866bbdc2125",
                "0d1839cff97807cb90b135ced0beabed",
            ),
        ),
        (
            "train.objective=dpo train.n=2 model.trust_remote_code=true eval.circular=true",
            (
                "5becac7b1ecb5791e93c627db5b2e3c5",
                "b93be68f4f072985c43cd615b2679cd9",
                "953e02894805c2e6177a4df0c6f430cf",
            ),
        ),
        (
            "train.objective=base model.endpoint.url=http://127.0.0.1:9/v1",
            ("6631daa1aedbb2d03b0fbf1029dfa4db", None, "9db528c9e6c86074284cd04752547175"),
        ),
    ],
)
def test_the_names_of_version_0_2_0_still_hold(under, released):
    """The model's, the training's and the cell's, as commit c854356 gives them for this project."""
    found = identities(*overrides(under))
    assert (found["model"], found["training"], found["cell"]) == released


def test_table3_shares_its_k3_cell_and_its_base_with_table6():
    write_questions("data/train.jsonl", 6)

    def cells(table, n):
        small = ["model.name=model", "output=out", "train.data=data/train.jsonl", n]
        sweep = load_sweep(
            Path(__file__).parents[2] / "sweeps" / table, [*small, "eval.benchmarks.vs-tdx=data/test.jsonl"]
        )
        return {info.key: info.cell for info in Record(Plan.of(sweep)).manifest.cells}

    done = cells("table6.yaml", "grid.train.n=[3,1]")
    left = [name for key, name in cells("table3.yaml", "train.n=3").items() if key not in done]
    assert left == ["dna k=1 n=3 seed=0", "dna k=2 n=3 seed=0"]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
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
