import json
import shutil
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.building.helpers import built, left_out, picture, records, vsx, yolo_set
from vsx_ray.api import load_sweep
from vsx_ray.build.splits import split
from vsx_ray.errors import VsxError


@pytest.fixture
def images(tmp_path):
    return yolo_set(tmp_path / "frames", 48)


def build(images, *options, sensor="thermal"):
    output = images.parent / "out"
    vsx("build", images, "--sensor", sensor, "-o", output, *options)
    return output


def copy_of(images, name, labels=None):
    text = (images / "labels/00005.txt").read_text() if labels is None else labels
    (images / f"labels/{name}.txt").write_text(text)
    return Image.open(images / "images/00005.png")


def test_unusable_and_repeated_frames_are_left_out_and_named(images):
    copy_of(images, "same").save(images / "images/same.tiff")
    copy_of(images, "resized").resize((192, 128)).save(images / "images/resized.jpg", quality=80)
    copy_of(images, "tiny").resize((30, 20)).save(images / "images/tiny.png")
    copy_of(images, "broken")
    (images / "images/broken.png").write_bytes(b"not a picture")
    copy_of(images, "lost")
    picture(images / "images/unlabelled.png", 999)
    (images / "images/._00001.png").write_bytes(b"a resource fork")
    output = build(images)
    reasons = {Path(entry["what"]).stem: entry["reason"] for entry in left_out(output)}
    assert {name: reason for name, reason in reasons.items() if not name.isdecimal()} == {
        "same": "duplicate image",
        "resized": "near-duplicate image",
        "tiny": "image with a side under 64 pixels (--min-side)",
        "broken": "unreadable image",
        "lost": "labels without an image",
        "unlabelled": "image without labels",
    }
    assert all(Path(row["image"]).stem.isdecimal() for row in built(output))


def test_identical_images_with_different_labels_are_all_left_out(images):
    copy_of(images, "other", labels="").save(images / "images/other.png")
    disputed = [entry["what"] for entry in left_out(build(images)) if "disagree" in entry["reason"]]
    assert [Path(file).stem for file in disputed] == ["00005", "other"]


def test_lookalikes_stay_on_one_side_however_they_are_turned(images):
    for turn, file in zip(cycle([None, *Image.Transpose]), sorted((images / "images").iterdir())):
        copy = Image.open(file).resize((120, 80))
        (copy if turn is None else copy.transpose(turn)).save(file.with_name(f"{file.stem}-again.jpg"))
        shutil.copy(images / f"labels/{file.stem}.txt", images / f"labels/{file.stem}-again.txt")
    output = build(images, "--keep-lookalikes", "--test-share", 0.5)
    train, test = (
        {Path(row["image"]).name for row in records(output / name)} for name in ("train.jsonl", "test.jsonl")
    )
    assert min(len(train), len(test)) > 40
    assert not {name[:5] for name in train} & {name[:5] for name in test}


def test_one_scene_cannot_be_split():
    with pytest.raises(VsxError, match="no two of the 3 usable ones look different"):
        split([[None] * 3], 0.2, 0)


def test_a_rerun_is_the_same_and_a_different_build_overwrites_only_when_told(images):
    first = built(build(images))
    assert built(build(images)) == first
    with pytest.raises(VsxError, match="--overwrite"):
        build(images, "--seed", 1)
    assert built(images.parent / "out") == first
    output = build(images, "--overwrite", "--test-share", 0)
    assert not (output / "test.jsonl").exists()
    assert not (output / "sweep.yaml").exists()


def test_a_rerun_adds_boxes_to_a_set_without_them(images):
    output = build(images)
    first = built(output)
    assert any("labelled_boxes" in row for row in first)
    for file in output.glob("*.jsonl"):
        rows = [{name: row[name] for name in row if name != "labelled_boxes"} for row in records(file)]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert built(build(images)) == first


def test_a_new_sensor_goes_from_raw_arrays_to_a_sweep_file(tmp_path):
    for seed in range(20):
        file = picture(tmp_path / "sar" / ("ship", "iceberg")[seed % 2] / f"{seed}.png", seed)
        np.save(file.with_suffix(".npy"), np.asarray(Image.open(file)) / 100 + 0.01)
        file.unlink()
    (tmp_path / "sensors.yaml").write_text("sensors: {sar: {display: {scale: log, range: [0.01, 3]}}}")
    output = build(tmp_path / "sar", "--sensors", tmp_path / "sensors.yaml", sensor="SAR")
    sweep = load_sweep(output / "sweep.yaml")
    assert sweep.file.sensors["sar"].display.range == (0.01, 3)
    assert (sweep.file.train.k, sweep.file.train.data) == (1, str(output / "train.jsonl"))
    assert len(sweep.cells) == 3
    assert {(row["sensor"], row["answer"], *row["negatives"]) for row in built(output)} == {
        ("sar", "Ship.", "Iceberg."),
        ("sar", "Iceberg.", "Ship."),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ignore", "dgo"], "Did you mean 'dog'"),
        (["--rename", "dog"], "joined by `=`"),
        (["--format", "yolov8"], "The formats are voc, coco, yolo"),
        (["--format", "voc"], "has voc labels"),
        (["--k", 20], "lower --k"),
        (["--min-side", 500], "No image can be used"),
        (["--task", "counting"], "need --writer"),
    ],
)
def test_wrong_options_write_no_questions(options, message, images):
    with pytest.raises(VsxError, match=message):
        build(images, *options)
    assert built(images.parent / "out") == []
