from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tests.building.helpers import records
from vsx_ray.build.synthetic import generate
from vsx_ray.data.fingerprints import ORIENTATIONS, look_alike
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.leaks import find_leaks
from vsx_ray.data.questions import read_questions
from vsx_ray.data.record import TASKS
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


def made(uri, folder):
    return Path(generate(uri, Location.of(folder)).uri)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    return made(
        "synthetic://train?images=20&sensors=thermal,depth,xray,rgb", tmp_path_factory.mktemp("scenes")
    )


def test_answers_are_balanced(train):
    rows = records(train)
    assert Counter(row["task"] for row in rows) == dict.fromkeys(TASKS, 80)
    assert all(row["id"].startswith("synthetic-") and len(set(row["negatives"])) == 3 for row in rows)
    for task in TASKS:
        counts = Counter(row["answer"] for row in rows if row["task"] == task)
        assert max(counts.values()) <= 0.3 * 80, task


def test_counts_and_positions_can_be_read_from_the_pixels(train):
    rows = [row for row in records(train) if row["sensor"] == "depth"]
    for counting, position in zip(rows[1::6], rows[2::6], strict=True):
        nearness = np.asarray(Image.open(train.parent / counting["image"]).convert("L"))
        _, count = ndimage.label(ndimage.binary_opening(nearness > 115, iterations=2))
        assert counting["answer"] == ["One.", "Two.", "Three.", "Four."][count - 1]
        y, x = np.array(ndimage.center_of_mass(nearness > 200)) / len(nearness)
        assert (
            position["answer"] == f"At the {'top' if y < 0.5 else 'bottom'} {'left' if x < 0.5 else 'right'}."
        )


def test_train_and_test_do_not_resemble_each_other_unless_mirrored(train, tmp_path):
    image_store = ImageStore(Location.of(tmp_path), Sensors())
    test = made("synthetic://test?images=20&sensors=thermal,xray", tmp_path)
    pictures = ([one.picture for one in read_questions(str(file), image_store)] for file in (train, test))
    leaks = find_leaks(image_store, *pictures)
    assert not leaks.same
    for pair in leaks.similar:
        ours, theirs = (image_store.facts(picture).fingerprint for picture in pair)
        assert not look_alike(ours, theirs[: len(theirs) // ORIENTATIONS] * ORIENTATIONS)


def test_a_smaller_set_is_part_of_a_larger_one_and_the_seed_matters(train, tmp_path):
    small, other = (made(f"synthetic://train?images=1&sensors=xray&seed={seed}", tmp_path) for seed in (0, 1))
    first, same, different = (
        (file.parent / "images/xray-0.png").read_bytes() for file in (train, small, other)
    )
    assert first == same != different
    assert all(row in records(train) for row in records(small))


def test_a_set_is_reused_only_if_complete(tmp_path):
    file = made("synthetic://test?images=1", tmp_path)
    written = file.stat().st_ino
    assert made("synthetic://test?seed=0&images=1", tmp_path).stat().st_ino == written
    (file.parent / "images/depth-0.png").unlink()
    assert (made("synthetic://test?images=1", tmp_path).parent / "images/depth-0.png").exists()


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("val", "synthetic://train or"),
        ("train?image=3", "Did you mean 'images'"),
        ("train?images=0", "between 1 and"),
        ("train?seed=x", "whole number"),
        ("train?sensors=sar", "cannot render 'sar'"),
    ],
)
def test_a_wrong_uri_is_refused(ending, message, tmp_path):
    with pytest.raises(VsxError, match=message):
        made(f"synthetic://{ending}", tmp_path)
