"""Finding images, reading a file of questions, and settling how to ask. No model is loaded."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.bucket import bucket  # noqa: F401
from vsx_ray.config.model import ModelSettings
from vsx_ray.errors import VsxError
from vsx_ray.prediction.answering import Answer
from vsx_ray.prediction.images import images_in, paired
from vsx_ray.prediction.output import Output
from vsx_ray.prediction.questions import is_benchmark, read_queries
from vsx_ray.prediction.scorings import Asking, Scoring
from vsx_ray.prediction.setup import Setup
from vsx_ray.storage import Location

FILES = ["f/a/1.png", "f/a/2.TIFF", "f/a/2.txt", "f/a/._1.png", "f/b/deep/1.png", "f/c[1].jpg"]
PATTERNS = {
    "f": ["f/a/1.png", "f/a/2.TIFF", "f/b/deep/1.png", "f/c[1].jpg"],
    "f/a/*": ["f/a/1.png", "f/a/2.TIFF"],
    "f/**/1.png": ["f/a/1.png", "f/b/deep/1.png"],
    "f/*/1.png": ["f/a/1.png"],
    "f/[b]": ["f/b/deep/1.png"],
    "f/c[1].jpg": ["f/c[1].jpg"],
}
SETUP = Setup(None, ModelSettings(name="unused"), {}, [], Asking())


def touch(*names):
    for name in names:
        Location.of(name).write(b"x")


def test_files_folders_and_patterns():
    touch(*FILES)
    assert {pattern: [one.name for one in images_in(pattern)] for pattern in PATTERNS} == PATTERNS
    Path("empty").mkdir()
    for name, cause in {
        "empty": "holds no images",
        "f/*.gif": "no image at",
        "https://x/a.png": "web",
    }.items():
        with pytest.raises(VsxError, match=cause):
            images_in(name)


def test_a_bucket_is_listed_and_written_as_a_folder_is(bucket):  # noqa: F811
    root = bucket[1]
    touch(*((root / name).uri for name in FILES))
    for pattern, names in PATTERNS.items():
        found = images_in((root / pattern).uri)
        assert [one.name for one in found] == [f"s3://runs/out/{name}" for name in names]
        assert found[0].source.read() == b"x"
    for text in ("first", "second"):
        with Output(root / "a.csv", overwrite=False).writing(["image", "answer"]) as rows:
            rows.add(0, Answer(("1.png",), "Who?", text))
    assert (root / "a.csv").read() == b"image,answer\r\n1.png,second\r\n"


def test_pairs_follow_subfolders_and_share_no_image():
    touch(
        "rgb/a/1.jpg", "rgb/b/1.jpg", "rgb/b/2.jpg", "ir/b/1.tiff", "ir/a/1.png", "ir/b/2.png", "ir/b/2.npy"
    )
    assert [one.name for one in paired(images_in("rgb/**/*.jpg"), "ir")] == ["ir/a/1.png", "ir/b/1.tiff", ""]
    with pytest.raises(VsxError, match="would go with both"):
        paired(images_in("rgb"), "ir/a")


@pytest.mark.parametrize(
    "row",
    [
        {"options": ["1", "2, or 3"], "images": ["a,1.png", "b.png"], "sensor": ["rgb", "depth"]},
        {"choices": "1 | 2, or 3", "image": "a,1.png", "image_2": "b.png", "sensor": "rgb+depth"},
        {"B": "2, or 3", "A": 1.0, "C": None, "image_path": "['a,1.png', 'b.png']", "Sensors": "rgb|depth"},
    ],
)
def test_the_ways_to_write_a_row(row):
    Path("q.jsonl").write_text(json.dumps({"question": "How many?"} | row))
    assert not is_benchmark("q.jsonl")
    (query,) = read_queries("q.jsonl", SETUP, (), Location.of("scratch"))
    assert query.item.options == ("1", "2, or 3")
    assert [(one.source.name, one.display.scale) for one in query.images] == [
        ("a,1.png", "linear"),
        ("b.png", "auto"),
    ]


def test_every_wrong_row_is_named():
    rows = [
        {"options": "yes, no"},
        {"id": 7},
        {"id": 7},
        {"options": ["a"]},
        {"image": "a.png", "sensor": "deph"},
    ]
    Path("q.jsonl").write_text("\n".join(json.dumps({"question": "Who?"} | row) for row in rows))
    with pytest.raises(
        VsxError, match=r"(?s)row 1: .*several.*row 3: .*twice.*row 4: .*2 to.*row 5: .*'depth'"
    ):
        read_queries("q.jsonl", SETUP, (), Location.of("scratch"))


WAYS = {
    "protocol": st.sampled_from(["generate", "letter", "text"]),
    "order": st.sampled_from(["image_first", "text_first"]),
    "max_new_tokens": st.sampled_from([8, 32]),
    "reading": st.sampled_from(["strict", "authors"]),
}


@given(st.lists(st.fixed_dictionaries(WAYS), min_size=1, max_size=3), st.data())
def test_asking_is_settled_only_where_one_scoring_fits_what_was_said(ways, data):
    def deciding(way):
        return {key: way[key] for key in list(WAYS)[: 4 if way["protocol"] == "generate" else 2]}

    rest = dict.fromkeys(["accuracy", "base_accuracy", "data_hash"]) | {
        "circular": False,
        "seed": 0,
        "sensors": {},
    }
    scorings = [Scoring(sweep="s", cell="c", benchmark="b", **way, **rest) for way in ways]
    said = {key: ways[0][key] for key in data.draw(st.sets(st.sampled_from(list(WAYS))))}
    if all(deciding(way) == deciding(ways[0]) for way in ways if said.items() <= way.items()):
        assert deciding(dict(Asking(**said).settled(scorings))) == deciding(ways[0])
    else:
        with pytest.raises(VsxError, match="more than one"):
            Asking(**said).settled(scorings)
