import json

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from vsx_ray.cli import app


def vsx(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def records(*files):
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def built(folder):
    return records(*folder.glob("train.jsonl"), *folder.glob("test.jsonl"))


def left_out(folder):
    return json.loads((folder / "left-out.json").read_text())["left_out"]


def picture(file, seed, size=(96, 64)):
    """Pictures with different seeds do not look alike."""
    file.parent.mkdir(parents=True, exist_ok=True)
    blotches = np.random.default_rng(seed).integers(0, 256, (12, 12), dtype=np.uint8)
    Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC).save(file)
    return file


def yolo_set(folder, images, size=(96, 64)):
    """Image i holds i % 4 dogs and i // 4 % 4 people."""
    rng = np.random.default_rng(0)
    (folder / "labels").mkdir(parents=True)
    (folder / "data.yaml").write_text("names: [dog, person]\n")
    for index in range(images):
        picture(folder / "images" / f"{index:05}.png", index, size)
        classes = [0] * (index % 4) + [1] * (index // 4 % 4)
        lines = [
            f"{name} {rng.uniform(0.1, 0.9):.3f} {rng.uniform(0.1, 0.9):.3f} 0.1 0.1\n" for name in classes
        ]
        (folder / "labels" / f"{index:05}.txt").write_text("".join(lines))
    return folder
