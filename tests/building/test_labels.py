import json
import math

import pytest

from tests.building.helpers import picture
from vsx_ray.build.evidence import Vocabulary
from vsx_ray.build.labels.files import Files
from vsx_ray.build.labels.formats import detect, read_labels
from vsx_ray.build.placement import BoxConvention, place
from vsx_ray.errors import VsxError

DOG = ("dog", 0.25, 0.25, 0.5, 0.75)
DECLARED = '<?xml version="1.0" encoding="{}"?>'


def evidence(folder, files, images=("a.png",), **changes):
    for seed, name in enumerate(images):
        picture(folder / name, seed)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    found = Files(folder)
    annotations = read_labels(found, detect(found))
    vocabulary = Vocabulary(annotations, **{"rename": {}, "ignore": (), "partial": ()} | changes)
    return [
        vocabulary.evidence(annotation, place(annotation, (96, 64), 1, BoxConvention()))
        for annotation in annotations
    ]


def voc(*names, size=(96, 64), extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{24 + shift}</xmin><ymin>16</ymin><xmax>48</xmax>"
        "<ymax>48.0</ymax></bndbox></object>"
        for shift, name in enumerate(names)
    )
    dimensions = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>old name.png</filename>{dimensions}{objects}</annotation>"


def coco(file="a.png", **changes):
    instance = {"image_id": "7", "category_id": 3, "bbox": [24, 16, 24, 32]} | changes
    images = [{"id": 7, "file_name": file, "width": 96, "height": 64}]
    return json.dumps({"images": images, "categories": [{"id": 3, "name": "dog"}], "annotations": [instance]})


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "1 0.375 0.5 0.25 0.5", "data.yaml": "names: [no, dog]"},
        {
            "labels/A.TXT": "\ufeff1.0\t0.375 0.5 0.25 0.5\r\n\r\n",
            "labels/classes.txt": "\ufeffcat\r\nDog\r\n",
        },
        {"a.txt": "0 .25 .25 .5 .25 .5 .75", "obj.names": "dog"},
        {"a.txt": "0 0.375 0.5 0.25 0.5 .9 .9 .1 .1", "data.yaml": "names: {0: dog}\nkpt_shape: [2, 2]"},
        {"a.txt": "0 0.375 0.5 0.25 0.5\n" * 2, "classes.txt": "dog"},
        {"a.txt": "0 0.375 0.5 0.25 0.5 0.93", "classes.txt": "dog"},
        {"a.txt": "0 .25 .25 .5 .25 .5 .75 0.93", "classes.txt": "dog"},
        {"a.json": coco(category_id=3.0, image_id="7.0")},
        {"Annotations/a.xml": voc("Dog")},
        {"a.xml": voc("dog", size=(0, 0))},
        {"instances.json": "\ufeff" + coco("C:\\frames\\a.png")},
    ],
)
def test_every_form_gives_the_same_box(files, tmp_path):
    (found,) = evidence(tmp_path, files)
    assert [(box.name, box.left, box.top, box.right, box.bottom) for box in found.boxes] == [DOG]
    assert found.amount("dog") == ("dog", 1, 1)


@pytest.mark.parametrize(
    ("files", "changes", "bounds"),
    [
        ({"a.xml": voc("dog", "Dog", "dog ")}, {}, (3, 3)),
        ({"a.xml": voc("dog", "puppy")}, {"rename": {"Puppy": "dog"}}, (2, 2)),
        ({"a.xml": voc("dog", extra="<difficult>1</difficult>")}, {}, (0, 1)),
        ({"a.xml": voc("dog", "DontCare")}, {}, (1, math.inf)),
        ({"a.xml": voc("dog")}, {"partial": ["dog"]}, (1, math.inf)),
        ({"a.txt": "0 .5 .5 .1 .1 .9\n0 .2 .2 .1 .1 .3", "classes.txt": "dog"}, {}, (1, 2)),
        ({"a.json": coco(iscrowd=1)}, {}, (1, math.inf)),
    ],
)
def test_what_labels_settle_about_a_count(files, changes, bounds, tmp_path):
    assert evidence(tmp_path, files, **changes)[0].amount("dog")[1:] == bounds


def test_accents_stored_apart_give_the_same_word(tmp_path):
    assert list(evidence(tmp_path, {"a.xml": voc("Cafe\u0301")})[0].amounts) == ["caf\xe9"]


def test_an_unclear_region_settles_no_absence(tmp_path):
    files = {"a.xml": voc("dog"), "b.xml": voc("DontCare"), "c.xml": voc()}
    found = evidence(tmp_path, files, ["a.png", "b.png", "c.png"])
    assert [each.amount("dog").most for each in found] == [1, math.inf, 0]


def test_images_of_one_name_get_their_own_splits_labels(tmp_path):
    files = {"labels/train/a.txt": "0 .5 .5 .1 .1", "labels/val/a.txt": "", "classes.txt": "dog"}
    found = evidence(tmp_path, files, ["images/train/a.png", "images/val/a.png"])
    assert [each.amount("dog").least for each in found] == [1, 0]


def test_class_folders_may_repeat_per_split(tmp_path):
    found = evidence(tmp_path, {}, ["test/LivingRoom/1.png", "train/living_room/1.png", "train/UAV/1.png"])
    assert [each.scene for each in found] == ["living room", "UAV", "living room"]


@pytest.mark.parametrize(
    ("files", "images", "message"),
    [
        ({"a.txt": "0 .5 .5 .1 .1"}, ["a.png"], "have no names: 0"),
        ({"a.txt": "2 .5 .5 .1 .1", "classes.txt": "dog"}, ["a.png"], "line 1: class 2 is not"),
        (
            {"a.txt": "0 30 20 9 9\n0 0,5 0,5 0,1 0,1"},
            ["a.png"],
            r"line 1: .*0 to 1\n.*line 2: expected numbers",
        ),
        ({"a.txt": "0 .5 .5 .1 .1 93"}, ["a.png"], "found 5 numbers"),
        ({"a.txt": "0 .5 .5 .1 .1 .5 .5 1"}, ["a.png"], "found 7 numbers"),
        ({"a.txt": "0 .5 .5 .1 .1", "d.yaml": "names: " + "[" * 5000}, ["a.png"], "d.yaml is nested more"),
        ({"a.json": '{"images": [], "categories": ' + "[" * 10**5}, ["a.png"], "a.json: it is nested too"),
        ({"a.xml": "<annotation>" + "<a>" * 10**5}, ["a.png"], "a.xml: Excessive depth"),
        ({"a.xml": DECLARED.format("ansi-ish") + voc("dog")}, ["a.png"], "a.xml: .*Save it as UTF-8"),
        ({"a.xml": voc("狗").encode("gbk")}, ["a.png"], "a.xml: .*Save it as UTF-8"),
        ({"a.txt": "0 nan .5 .1 .1"}, ["a.png"], "not a number"),
        (
            {"a.txt": "0 .5 .5 .1 .1", "classes.txt": "dog", "d.yaml": "names: [cat]"},
            ["a.png"],
            "differently",
        ),
        ({"labels/a.txt": ""}, ["ir/a.png", "rgb/a.png"], "could describe"),
        ({"a.xml": voc("glass", "glasses")}, ["a.png"], "read alike"),
        ({"a.txt": "0 .5 .5 .1 .1", "classes.txt": "dog\0"}, ["a.png"], "control character"),
        ({"a.xml": voc("dog")[:-9]}, ["a.png"], "a.xml: "),
        ({"a.json": coco(category_id=4)}, ["a.png"], "no category has the id 4"),
        ({"a.json": coco(bbox=[1])}, ["a.png"], "annotations.0.bbox"),
        ({"a.json": coco(), "b.json": coco(iscrowd=1)}, ["a.png"], "labelled twice"),
        ({}, ["depth/hall/1.png", "depth/den/1.png", "masks/1.png"], "several places"),
        ({}, ["train/1.png", "test/1.png"], "Found no YOLO"),
    ],
)
def test_unclear_labels_are_refused(files, images, message, tmp_path):
    with pytest.raises(VsxError, match=message):
        evidence(tmp_path, files, images)


@pytest.mark.parametrize("encoding", ["gb2312", "GBK", "Shift_JIS", "Big5", "UTF-8"])
def test_voc_is_read_in_the_encoding_that_it_declares(encoding, tmp_path):
    (found,) = evidence(tmp_path, {"a.xml": (DECLARED.format(encoding) + voc("人")).encode(encoding)})
    assert list(found.amounts) == ["人"]


def test_fractions_are_not_taken_for_pixels(tmp_path):
    with pytest.raises(ValueError, match="in fractions"):
        evidence(tmp_path, {"a.json": coco(bbox=[0.25, 0.25, 0.25, 0.5])})
