"""Holding out validation images."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from vsx_ray.config.sensors import Display, Sensor
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.leaks import lookalike_groups
from vsx_ray.data.record import Question
from vsx_ray.data.sampling import hold_out, sample
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A library, and for each of 30 scenes a question on each of three resized copies."""
    folder = tmp_path_factory.mktemp("scenes")
    image_store, found = ImageStore(Location.of(folder / "cache"), Sensors()), []
    for scene in range(30):
        blocks = Image.fromarray(np.random.default_rng(scene).integers(0, 256, (8, 8, 3), dtype=np.uint8))
        files = [folder / f"{scene}-{size}.png" for size in (128, 160, 192)]
        for file, size in zip(files, (128, 160, 192), strict=True):
            blocks.resize((256, 256), Image.BICUBIC).resize((size, size)).save(file)
        pictures = image_store.pictures((Location.of(file), "rgb") for file in files)
        found.append(
            [Question(one.file.name, one, "rgb", "existence", "Any?", "Yes", ("No",)) for one in pictures]
        )
    return image_store, found


def scene_of(question):
    return question.id.partition("-")[0]


def test_each_sensor_gives_its_share_with_all_questions_of_an_image(scenes):
    image_store, found = scenes
    images = [replace(one[0], sensor="thermal" if i < 20 else "depth") for i, one in enumerate(found)]
    questions = images + [replace(one, id=f"{one.id}+", question="More?") for one in images]
    training, validation = hold_out(questions, 0.2, image_store)
    assert Counter(one.sensor for one in validation) == {"thermal": 2 * 4, "depth": 2 * 2}
    assert len(training) == 2 * 24
    assert {one.picture for one in training}.isdisjoint(one.picture for one in validation)


@settings(max_examples=30)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=30), st.floats(0.01, 0.99), st.randoms())
def test_lookalikes_stay_together_whatever_the_row_order(scenes, copies, share, random):
    image_store, found = scenes
    questions = [one for scene, count in zip(found, copies, strict=False) for one in scene[:count]]
    training, validation = hold_out(questions, share, image_store)
    assert training
    assert validation
    assert set(map(scene_of, training)).isdisjoint(map(scene_of, validation))
    assert abs(len(validation) - share * len(questions)) <= 3
    assert set(hold_out(random.sample(questions, len(questions)), share, image_store)[1]) == set(validation)


def test_one_file_under_two_display_rules_stays_together(scenes, tmp_path):
    sensors = {f"band{band}": Sensor(display=Display(bands=(band,))) for band in (0, 1)}
    image_store = ImageStore(Location.of(tmp_path), Sensors(sensors))
    cubes = [tmp_path / f"{index}.npy" for index in range(30)]
    for index, cube in enumerate(cubes):
        np.save(cube, np.random.default_rng(index).random((8, 8, 2)).repeat(8, axis=0).repeat(8, axis=1))
    questions = [
        replace(scenes[1][0][0], sensor=sensor, picture=picture)
        for cube in cubes
        for sensor in sensors
        for picture in image_store.pictures([(Location.of(cube), sensor)])
    ]
    assert len(lookalike_groups(image_store, [one.picture for one in questions])) == 60
    held = Counter(one.picture.file for one in hold_out(questions, 0.5, image_store)[1])
    assert list(held.values()) == [2] * 15


@pytest.mark.parametrize(("copies", "cause"), [(1, "one image"), (3, "3 images that look alike")])
def test_a_sensor_that_cannot_be_split_is_named(scenes, copies, cause):
    image_store, found = scenes
    questions = [one[0] for one in found[1:]] + [replace(one, sensor="xray") for one in found[0][:copies]]
    with pytest.raises(VsxError, match=f"some xray images .* only {cause}"):
        hold_out(questions, 0.2, image_store)


def test_too_few_images_for_n_blames_the_hold_out(scenes):
    image_store, found = scenes
    training, _ = hold_out([one[0] for one in found[:10]], 0.2, image_store)
    with pytest.raises(VsxError, match=r"rgb has 8 once train\.validation is held out"):
        sample(training, 10, 1, 0, after_hold_out=True)
