import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.building.helpers import built, vsx
from vsx_ray.build.labels.annotation import FRACTIONS, Annotation, Box
from vsx_ray.build.placement import BoxConvention, place

STORED = (90, 60)


def tagged(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[274] = orientation
    return image


def placed(edges, declared, upright=STORED, orientation=1, **convention):
    annotation = Annotation(Path(), (Box("dog", *edges),), declared)
    (box,), doubt = place(annotation, upright, orientation, BoxConvention(**convention))
    return doubt or pytest.approx(
        np.multiply((box.left, box.top, box.right, box.bottom), upright * 2).tolist()
    )


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_follow_the_pixels_once_their_frame_is_known(orientation):
    pixels = np.zeros(STORED[::-1], np.uint8)
    pixels[5:15, 60:80] = 255
    upright = ImageOps.exif_transpose(tagged(pixels, orientation))
    right, size = list(upright.getbbox()), upright.size
    for frame, edges, extent in (("stored", (60, 5, 80, 15), STORED), ("upright", right, size)):
        fractions = np.divide(edges, extent * 2)
        for given, declared in ((edges, None), (edges, STORED), (fractions, FRACTIONS)):
            assert "--box-frame" in placed(given, declared, size, orientation)
            assert placed(given, declared, size, orientation, frame=frame) == right
        assert (
            placed(np.multiply(edges, 2), (180, 120), size, orientation, frame=frame, size="declared")
            == right
        )


def test_the_upright_size_of_a_quarter_turn_settles_the_frame():
    assert placed((5, 70, 15, 80), (60, 90), (60, 90), 6) == [5, 70, 15, 80]


def test_the_frame_matters_only_to_turned_images():
    assert placed((60, 5, 80, 15), STORED, frame="stored") == [60, 5, 80, 15]


@pytest.mark.parametrize("declared", [(180, 120), (60, 90), (30, 20), (90, 90)])
def test_a_size_that_disagrees_must_be_chosen(declared):
    assert "--box-size" in placed((60, 5, 80, 15), declared)
    assert placed((60, 5, 80, 15), declared, size="actual") == [60, 5, 80, 15]
    assert placed((0, 0, *declared), declared, size="declared") == [0, 0, *STORED]


def test_a_box_that_fits_no_size_is_refused():
    with pytest.raises(ValueError, match="outside"):
        placed((300, 5, 320, 15), (180, 120))


def test_build_asks_no_position_of_turned_images_until_told(tmp_path):
    corners = {"top left": (10, 10), "top right": (70, 10), "bottom left": (10, 50), "bottom right": (70, 50)}
    labels = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 0, "name": "dog"}, {"id": 1, "name": "car"}],
    }
    for number, (name, (x, y)) in enumerate(2 * list(corners.items())):
        image = tagged(np.random.default_rng(number).integers(0, 256, (72, 96), np.uint8), 3)
        image.save(tmp_path / f"{number}-{name}.jpg", exif=image.getexif())
        labels["images"].append(
            {"id": number, "file_name": f"{number}-{name}.jpg", "width": 96, "height": 72}
        )
        box = [96 - x - 10, 72 - y - 10, 10, 10]
        labels["annotations"].append({"image_id": number, "category_id": number // 4, "bbox": box})
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    command = ("build", tmp_path, "--sensor", "rgb", "--test-share", 0, "-k", 1, "-o", tmp_path / "out")
    assert "--box-frame stored" in vsx(*command)
    assert all(row["task"] != "position" and "labelled_boxes" not in row for row in built(tmp_path / "out"))
    assert "--box-frame" not in vsx(*command, "--box-frame", "stored", "--overwrite")
    quarters = [row for row in built(tmp_path / "out") if "quarter" in row["question"]]
    assert quarters
    assert all(row["answer"] == f"The {Path(row['image']).stem[2:]}." for row in quarters)
    for row in built(tmp_path / "out"):
        (box,), (x, y) = row["labelled_boxes"], corners[Path(row["image"]).stem[2:]]
        assert np.multiply(box["edges"], (96, 72, 96, 72)) == pytest.approx([x, y, x + 10, y + 10], abs=0.01)
