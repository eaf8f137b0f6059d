"""Seeded synthetic question sets, named by URIs such as `synthetic://train?images=8&seed=0`."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from vsx_ray.build.scenes import BACKDROPS, OUTLINES, QUARTERS, Scene, Solid, photograph
from vsx_ray.data.questions import COLUMN_NAMES
from vsx_ray.data.tables import rows
from vsx_ray.errors import VsxError, did_you_mean
from vsx_ray.identity import synthetic_key
from vsx_ray.storage import Location, identity

# Raise this whenever pictures or questions change, so that stored sets are not reused.
GENERATOR_VERSION = 2
SCHEME = "synthetic://"
# In the `made_by` column of every generated row.
MADE_BY = "synthetic scene"
MAX_IMAGES = 10_000
COUNTS = ("One", "Two", "Three", "Four")


class Quantity(NamedTuple):
    """What a sensor measures. One solid of each scene is extreme in it."""

    field: str
    usual: tuple[float, float]
    extreme: tuple[float, float]
    superlative: str
    consequence: str
    cause: str


QUANTITIES = {
    "thermal": Quantity("celsius", (32, 42), (75, 90), "hottest", "would burn your hand", "heat"),
    "depth": Quantity("metres", (3.4, 4.2), (0.6, 1.2), "nearest", "would you reach first", "distance"),
    "xray": Quantity("density", (1.6, 2.4), (7, 9), "densest", "is most likely steel", "density"),
    "rgb": Quantity("reflectance", (0.15, 0.3), (0.9, 1), "brightest", "reflects the most light", "colour"),
}


@dataclass(frozen=True)
class SyntheticSet:
    split: str
    images: int = 8
    seed: int = 0
    sensors: tuple[str, ...] = ("thermal", "depth", "xray")

    @classmethod
    def parse(cls, uri: str) -> SyntheticSet:
        parts = urlsplit(uri)
        if parts.scheme != "synthetic" or parts.netloc not in ("train", "test") or parts.path.strip("/"):
            raise VsxError(f"{uri}: a synthetic set starts with synthetic://train or synthetic://test.")
        options: dict[str, Any] = {}
        for key, value in parse_qsl(parts.query, keep_blank_values=True):
            if key == "sensors":
                options[key] = tuple(dict.fromkeys(name.strip().lower() for name in value.split(",")))
            elif key not in ("images", "seed"):
                advice = did_you_mean(key, ["images", "seed", "sensors"], quote=True)
                raise VsxError(f"{uri}: unknown option '{key}'.{advice or ' Use images, seed or sensors.'}")
            elif value.isdecimal():
                options[key] = int(value)
            else:
                raise VsxError(f"{uri}: {key} must be a whole number, not '{value}'.")
        synthetic = cls(parts.netloc, **options)
        if not 1 <= synthetic.images <= MAX_IMAGES:
            raise VsxError(f"{uri}: images must be between 1 and {MAX_IMAGES:,}.")
        if unknown := [name for name in synthetic.sensors if name not in QUANTITIES]:
            raise VsxError(f"{uri}: cannot render '{unknown[0]}'. Choose from {', '.join(QUANTITIES)}.")
        return synthetic

    def rng(self, *purpose: str | int) -> np.random.Generator:
        # Without `images` and `sensors`, so that a smaller set is part of every larger one.
        return np.random.default_rng(int(identity([self.split, self.seed, *purpose]), 16))

    def deal(self, deck: Sequence[str], sensor: str, index: int) -> str:
        """Image `index`'s card from a deck that is reshuffled when it runs out, which balances answers."""
        shuffles, card = divmod(index, len(deck))
        return deck[self.rng(sensor, *deck, shuffles).permutation(len(deck)).item(card)]


def compose(synthetic: SyntheticSet, sensor: str, index: int) -> Scene:
    """A scene whose first solid is the extreme one. The others share a second shape."""
    rng = synthetic.rng(sensor, "scene", index)
    count = COUNTS.index(synthetic.deal(COUNTS, sensor, index)) + 1
    shape = synthetic.deal(list(OUTLINES), sensor, index)
    quarter = synthetic.deal(list(QUARTERS), sensor, index)
    # One step for a whole pass through the deck, so that the second shapes are balanced too.
    shapes = list(OUTLINES)
    step = synthetic.rng(sensor, "step", index // len(shapes)).integers(1, len(shapes))
    other_shape = shapes[(shapes.index(shape) + step) % len(shapes)]
    other_quarters = rng.permutation([name for name in QUARTERS if name != quarter]).tolist()

    def solid(shape: str, quarter: str, extreme: bool) -> Solid:
        physics = {
            quantity.field: rng.uniform(*quantity.extreme if extreme and name == sensor else quantity.usual)
            for name, quantity in QUANTITIES.items()
        }
        return Solid(shape, quarter, **physics)

    others = [solid(other_shape, place, False) for place in other_quarters[: count - 1]]
    backdrop = synthetic.deal(list(BACKDROPS), sensor, index)
    return Scene((solid(shape, quarter, True), *others), backdrop, clockwise=synthetic.split == "train")


def ask(scene: Scene, sensor: str, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """One question per task."""
    quantity, extreme = QUANTITIES[sensor], scene.solids[0]
    present = list(dict.fromkeys(solid.shape for solid in scene.solids))
    absent = [shape for shape in rng.permutation(list(OUTLINES)).tolist() if shape not in present]

    def question(task: str, text: str, form: str, right: str, choices: Sequence[str]) -> dict[str, Any]:
        wrong = rng.permutation([choice for choice in choices if choice != right][:3])
        negatives = [form.format(choice) for choice in wrong]
        return {"task": task, "question": text, "answer": form.format(right), "negatives": negatives}

    yield question("existence", "Which shape is in the picture?", "A {}.", present[-1], absent)
    yield question("counting", "How many shapes are there?", "{}.", COUNTS[len(scene.solids) - 1], COUNTS)
    where = f"Where is the {quantity.superlative} shape?"
    yield question("position", where, "At the {}.", extreme.quarter, list(QUARTERS))
    yield question(
        "description", "What is the background like?", "It is {}.", scene.backdrop, list(BACKDROPS)
    )
    which = f"Which shape {quantity.consequence}?"
    yield question("contextual", which, "The {}.", extreme.shape, present + absent)
    # Worded alike for every sensor, so that only the picture tells which cause is right.
    why, causes = "What makes the shapes stand out?", [each.cause for each in QUANTITIES.values()]
    yield question("sensor_understanding", why, "Their {}.", quantity.cause, causes)


def generate(uri: str, folder: Location) -> Location:
    """The question file of the set that `uri` names, rendered below `folder` unless it is already there."""
    synthetic = SyntheticSet.parse(uri)
    home = folder / f"synthetic-{synthetic.split}-{synthetic_key(GENERATOR_VERSION, asdict(synthetic))}"
    questions = home / "questions.jsonl"
    wanted = [(sensor, index) for sensor in synthetic.sensors for index in range(synthetic.images)]
    stored = {file.name for file in (home / "images").children()}
    if questions.exists() and all(f"{sensor}-{index}.png" in stored for sensor, index in wanted):
        return questions
    lines = []
    for sensor, index in wanted:
        scene, image = compose(synthetic, sensor, index), f"images/{sensor}-{index}.png"
        png = io.BytesIO()
        photograph(scene, sensor, synthetic.rng(sensor, "view", index)).save(png, "PNG", compress_level=1)
        (home / image).write(png.getvalue())
        for record in ask(scene, sensor, synthetic.rng(sensor, "questions", index)):
            name = f"synthetic-{synthetic.split}-{sensor}-{index}-{record['task']}"
            origin = {"id": name, "image": image, "sensor": sensor}
            lines.append(json.dumps({**origin, **record, "made_by": MADE_BY}) + "\n")
    questions.write("".join(lines).encode())
    return questions


def has_generated_rows(source: str, split: str | None = None) -> bool:
    """Whether a question file has rows from `generate`, however they were copied, mixed or renamed since."""
    return any(row.values.get("made_by") == MADE_BY for row in rows(source, split=split, expect=COLUMN_NAMES))
