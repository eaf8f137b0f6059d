import re
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from tests.building.helpers import built, left_out, records, vsx
from tests.building.oracle import check
from vsx_ray.data.record import PERCEPTION

BLADES = ["scissors", "folding knife", "straight knife", "utility knife", "multi-tool knife"]


def yolo_boxes(image, names):
    label = Path(str(image.with_suffix(".txt")).replace("/images/", "/labels/"))
    lines = [line.split() for line in label.read_text().splitlines()]
    return [(names[int(line[0])], float(line[1]), float(line[2])) for line in lines]


def voc_boxes(image):
    boxes = []
    for each in ElementTree.parse(image.parents[1] / "Annotations" / f"{image.stem}.xml").iter("object"):
        left, top, right, bottom = (int(edge.text) for edge in each.find("bndbox"))
        name = each.findtext("name").replace("OtherV", "other v").lower()
        boxes.append((name, (left + right) / 1280, (top + bottom) / 1024))
    return boxes


def build(shared, folder, output, *options):
    vsx("build", shared / "data/sensors" / folder, "-o", output, *options)
    vsx("check", output / "train.jsonl", output / "test.jsonl")
    train, test = records(output / "train.jsonl"), records(output / "test.jsonl")
    assert not {row["image"] for row in train} & {row["image"] for row in test}
    assert learnt_guess(train, test) < 0.36
    return [(row, (output / row["image"]).resolve()) for row in train + test]


def learnt_guess(train, test):
    """The test score of picking the option that was most often right for that question in training."""
    right = defaultdict(Counter)
    for row in train:
        right[row["question"]][row["answer"]] += 1
    guesses = [
        max(sorted([row["answer"], *row["negatives"]]), key=right[row["question"]].__getitem__)
        for row in test
    ]
    return sum(guess == row["answer"] for guess, row in zip(guesses, test, strict=True)) / len(test)


@pytest.mark.parametrize("label_format", ["voc", "coco"])
def test_drone_images(label_format, shared, tmp_path):
    rows = build(shared, "thermal_hit_uav", tmp_path, "--sensor", "thermal", "--format", label_format)
    assert {row["task"] for row, _ in rows} == set(PERCEPTION)
    for row, image in rows:
        boxes = voc_boxes(image)
        check(row["question"], row["answer"], row["negatives"], boxes)
        assert "care" not in str([row["question"], row["answer"], row["negatives"]]).lower()
        assert row["task"] not in ("counting", "position") or all(name != "dontcare" for name, *_ in boxes)


@pytest.mark.parametrize(
    ("folder", "sensor", "names", "tasks"),
    [
        ("thermal_dogs_people", "thermal", ["dog", "person"], set(PERCEPTION)),
        ("rgb_coco", "rgb", None, set(PERCEPTION)),
        # Every bag holds exactly one blade, so a count could be guessed.
        ("xray_baggage_yolo", "X-ray", BLADES, set(PERCEPTION) - {"counting"}),
    ],
)
def test_yolo_sets(folder, sensor, names, tasks, shared, tmp_path):
    renames = [f"--rename={number}={name}" for number, name in enumerate(BLADES) if names is BLADES]
    names = names or YAML().load(shared / "data/sensors/rgb_coco/config.yaml")["names"]
    rows = build(shared, folder, tmp_path, "--sensor", sensor, *renames)
    assert {row["task"] for row, _ in rows} == tasks
    for row, image in rows:
        check(row["question"], row["answer"], row["negatives"], yolo_boxes(image, names))
    unlabelled = [
        Path(entry["what"]).name for entry in left_out(tmp_path) if entry["reason"] == "image without labels"
    ]
    assert unlabelled == (["000000000508.jpg"] if folder == "rgb_coco" else [])


def test_rooms(shared, tmp_path):
    rows = build(shared, "depth_nyu_v2/depth", tmp_path, "--sensor", "depth")
    assert len(built(tmp_path)) + len(left_out(tmp_path)) == 205
    for row, image in rows:
        assert row["answer"] == image.parent.name.replace("_", " ").capitalize() + "."
        if row["answer"] == "Office.":
            assert not re.search("office", str(row["negatives"]), re.IGNORECASE)
