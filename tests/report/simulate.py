"""Simulated sweeps, whose true accuracies are known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import special

from vsx_ray.config.search import SearchSettings
from vsx_ray.config.sensors import Display
from vsx_ray.data.record import TASKS
from vsx_ray.identity import pixel_key
from vsx_ray.report.manifest import BenchmarkInfo, CellInfo, Manifest, TrialInfo
from vsx_ray.report.results import analyse
from vsx_ray.report.rows import pool_seeds
from vsx_ray.storage import Location

SENSORS = ("thermal", "depth", "xray")
AWKWARD = "=1+1 <b id='x'>|*a*_b_ [c](d) $e^{2}$ \\f 50% & #1 ~ é [red]"
LETTERS = np.array(list("ABCD"))


def cell(objective="base", k=None, n=None, seed=None, **fields):
    settings = {"k": k, "n": n, "seed": seed} | fields.get("swept", {})
    words = [f"{key.removeprefix('train.')}={value}" for key, value in settings.items() if value is not None]
    name = " ".join([objective, *words])
    defaults = {
        "cell": name,
        "key": name,
        "status": "done",
        "model": "tiny",
        "protocol": "text",
        "base": "base",
    }
    times = {"train_seconds": None if n is None else 3.0 * n, "eval_seconds": 40.0}
    return CellInfo(objective=objective, k=k, n=n, seed=seed, **defaults | times | fields)


def questions(images=20, sensors=SENSORS, tasks=TASKS):
    """One question per task on each of `images` images per sensor."""
    lines = [(sensor, f"{sensor}-{i}", task) for sensor in sensors for i in range(images) for task in tasks]
    table = pd.DataFrame(lines, columns=["sensor", "image", "task"])
    table["id"] = table["unit"] = table["image"] + "-" + table["task"]
    return table.assign(
        question="What of " + table["id"] + "?",
        answer=np.random.default_rng(0).choice(LETTERS, len(table)),
        options=4,
        choices=json.dumps({letter: f"Option {letter}" for letter in "ABCD"}),
        image_file="",
        image_display=Display().model_dump_json(),
    )


def graded(asked, correct, cell_name, benchmark="test"):
    correct = np.broadcast_to(correct, len(asked)).astype(bool)
    shift = np.where(correct, 0, 1 + np.arange(len(asked)) % 3)
    predicted = LETTERS[(LETTERS.searchsorted(asked["answer"].to_numpy(str)) + shift) % 4]
    table = asked.assign(cell=cell_name, benchmark=benchmark, correct=correct, predicted=predicted)
    return table.assign(
        reply=predicted,
        answer_text="Option " + table["answer"],
        predicted_text="Option " + table["predicted"],
    )


def outcomes(rng, difficulty, accuracy):
    """Right with probability `accuracy`. `difficulty`, standard normal, is half of the variance."""
    return (difficulty + rng.normal(size=difficulty.shape)) / np.sqrt(2) < special.ndtri(accuracy)


def manifest_of(cells, benchmarks=("test",), layout="questions", **fields):
    blind = {"test-blind": "test"}
    infos = [
        BenchmarkInfo(name=one, layout=layout, source=blind.get(one, one), blind_of=blind.get(one))
        for one in benchmarks
    ]
    return Manifest(cells=cells, benchmarks=infos, **{"name": "simulated", "output": "runs"} | fields)


def report_of(cells, tables, **fields):
    predictions = pd.concat(tables, ignore_index=True)
    manifest = manifest_of(cells, predictions["benchmark"].unique(), **fields)
    return analyse(Location.of("unused"), manifest, predictions, pd.DataFrame(columns=["cell", "step"]))


def steps_of(one, count=12):
    step = np.arange(1, count + 1)
    gap = np.log1p(step) * 0.2 * (one.k or np.nan)
    positive = -2 * np.exp(-step / count) + np.random.default_rng(one.seed).normal(0, 0.05, count)
    validated = np.where(step % 4 == 0, 1, np.nan)
    validation = {
        "validation_accuracy": validated * (70 + 12 * positive),
        "validation_loss": validated * -positive,
    }
    return pd.DataFrame(
        {"cell": one.cell, "step": step, "loss": -positive, "sft_loss": -positive, "margin": gap}
        | {"positive_logprob": positive, "negative_logprob": positive - gap, "lr": 2e-5}
        | (validation if one.chosen else {})
    )


def write_sweep(output, cells, asked=None, *, blind=True, control=None, **fields):
    """A sweep's folder as the driver leaves it. Accuracy grows with k and n, on all sensors but RGB.

    `control` is the questions of a second benchmark, which has no pictures.
    """
    asked = questions(sensors=(*SENSORS, "rgb")) if asked is None else asked
    rng = np.random.default_rng(0)
    image, names = pd.factorize(asked["image"])
    difficulty = rng.normal(size=len(names))[image]
    output.mkdir(exist_ok=True)
    pictures = [Image.linear_gradient("L").resize((32, 32)).convert("RGB") for _ in names]
    for number, picture in enumerate(pictures):
        picture.putpixel((0, 0), (number % 256, number // 256, 0))
        picture.save(output / f"{number}.png")
    keys = np.array([pixel_key(picture) for picture in pictures])
    asked = asked.assign(image=keys[image], image_file=[str(output / f"{number}.png") for number in image])

    tables, steps = [], []
    for one in (one for one in cells if one.status == "done"):
        gain = 0.05 * np.log(one.n) + 0.04 * (one.k or 0) if one.n else 0
        accuracy = 0.4 + gain * (asked["sensor"] != "rgb").to_numpy()
        tables.append(graded(asked, outcomes(rng, difficulty, accuracy), one.cell))
        if blind:
            tables.append(graded(asked, outcomes(rng, difficulty, 0.25 + gain / 3), one.cell, "test-blind"))
        if control is not None:
            tables.append(graded(control, outcomes(rng, np.zeros(len(control)), 0.7), one.cell, "control"))
        if one.n:
            steps.append(steps_of(one))
            one.adapter = str(output / "adapters" / str(len(steps)))
            (Location(one.adapter) / "adapter_config.json").write(b"{}")
    defaults = {"output": str(output), "command": "vsx sweep simulated.yaml", "versions": {"torch": "2"}}
    manifest = manifest_of(cells, ["test", "test-blind"][: 1 + blind], **defaults | fields)
    if control is not None:
        manifest.benchmarks.append(BenchmarkInfo(name="control", layout="mmbench", source="control"))
    folder = Location.of(output) / manifest.name
    manifest.write(folder)
    for name, parts in (("predictions", tables), ("steps", steps)):
        (folder / f"{name}.parquet").write((pd.concat(parts) if parts else pd.DataFrame()).to_parquet())
    return folder


def search_of(cells, count=6):
    """A manifest's fields for a search whose validation peaks at a rate of 1e-4. Marks the cells' values."""
    space = {"train.lr": {"loguniform": [1e-5, 1e-3]}, "train.lora_rank": [8, 64], "train.dna.alpha": [1, 2]}
    trials = []
    for row in (row for row in pool_seeds(cells) if not row.is_base):
        ours = []
        for number, lr in enumerate(np.geomspace(1e-5, 1e-3, count).tolist()):
            settings = {"train.lr": lr, "train.lora_rank": [8, 64][number % 2]}
            settings |= {"train.dna.alpha": 1 + number // 3} if row.first.objective == "dna" else {}
            best = 60.0 + (row.first.k or 0) - 10 * abs(np.log10(lr) + 4.1)
            steps = [4] if best < 55 else [4, 8, 12]
            curve = [
                {
                    "step": step,
                    "loss": 1.0,
                    "validation_accuracy": best - steps[-1] + step,
                    "validation_loss": 2.0,
                }
                for step in steps
            ]
            name, names = f"{row.name} trial {number}", [one.cell for one in row.cells]
            fields = {
                "steps": steps[-1],
                "validation": best,
                "validations": curve,
                "stopped_early": best < 55,
            }
            ours.append(
                TrialInfo(
                    trial=name,
                    key=name,
                    cells=names,
                    objective=row.first.objective,
                    settings=settings,
                    **fields,
                )
            )
        winner = max(ours, key=lambda trial: trial.validation)
        winner.chosen = True
        for one in row.cells:
            one.chosen = winner.settings
        trials += ours
    return {"search": SearchSettings(space=space, trials=count), "trials": trials}


def four_cells():
    return [cell(), cell("sft", n=8, seed=0), cell("dna", 1, 8, 0), cell("dna", 3, 8, 0)]


def table6(seeds=(0,)):
    """The cells of sweeps/table6.yaml."""
    methods = [("sft", None), ("dpo", 1), ("ipo", 1), ("simpo", 1), ("dna", 3)]
    return [cell(), *(cell(*method, n, seed) for method in methods for n in (200, 50) for seed in seeds)]


def margin():
    """The cells of sweeps/margin.yaml."""
    grid = [
        {"train.dna.alpha": alpha, "train.dna.beta": beta}
        for alpha in (1.0, 2.0, 4.0)
        for beta in (0.0, 0.2, 1.0)
    ]
    return [cell(), *(cell("dna", 3, 200, 0, swept=swept) for swept in grid)]


def first(share, asked):
    return np.arange(len(asked)) < round(share * len(asked))


def path(report, name):
    return Path(report.folder.uri, name)
