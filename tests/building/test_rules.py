import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.building.oracle import check
from vsx_ray.build.balance import Balancer
from vsx_ray.build.evidence import Vocabulary
from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.nouns import singular
from vsx_ray.build.placement import Placement
from vsx_ray.build.rules import Rules


def box(name, x, y, side=0.05, kind="object"):
    return Box(name, x - side / 2, y - side / 2, x + side / 2, y + side / 2, kind)


def evidence(images, partial=()):
    annotations = [Annotation(Path(), tuple(boxes), (1, 1)) for boxes in images]
    vocabulary = Vocabulary(annotations, {}, (), partial)
    return [vocabulary.evidence(annotation, Placement(annotation.boxes)) for annotation in annotations]


def settled(boxes, task, partial=()):
    (known,) = evidence([boxes], partial)
    return [
        right.text for stem, right in Rules([known], random.Random(0)).settled(known) if stem.task == task
    ]


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 5))
def test_every_answer_is_true_every_negative_false_and_no_option_is_right_twice(seed, classes, k):
    rng = random.Random(seed)
    names = ["dog", "person", "knife", "bus", "sheep"][:classes]
    images = [
        [
            box(
                rng.choice(names),
                rng.random(),
                rng.random(),
                kind=rng.choices(["object", "doubtful"], [9, 1])[0],
            )
            for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 11]))
        ]
        for _ in range(40)
    ]
    groups = list(Balancer(evidence(images), k, rng).groups())
    assert groups or (classes == 1 and k > 3)
    for stem, cases, options in groups:
        assert len({option.text for option in options}) == k + 1
        assert len({case.right for case in cases}) == len(cases) >= (k if k >= 3 else k + 1)
        for image, right in cases:
            wrong = [option.text for option in options if option != right]
            for real in (["object"], ["object", "doubtful"]):
                boxes = [(b.name, b.left + 0.025, b.top + 0.025) for b in images[image] if b.kind in real]
                check(stem.question, right.text, wrong, boxes)
    assert set(
        Counter((case.image, group.stem.question) for group in groups for case in group.cases).values()
    ) <= {1}


@pytest.mark.parametrize(
    ("boxes", "answers"),
    [
        ([box("dog", 0.1, 0.9)], ["The bottom left.", "The left.", "The bottom left."]),
        ([box("dog", 0.49, 0.1)], ["The middle.", "The top centre."]),
        ([box("dog", 0.34, 0.49)], []),
        ([box("dog", 0.4, 0.4, side=0.7)], []),
        ([box("dog", 0.1, 0.1), box("dog", 0.15, 0.1)], []),
    ],
)
def test_a_position_needs_one_object_clear_of_the_lines(boxes, answers):
    assert settled(boxes, "position") == answers


def test_partial_labels_give_no_count_or_position():
    boxes = [box("dog", 0.1, 0.1)]
    assert settled(boxes, "counting") == ["One."]
    assert settled(boxes, "counting", ["all"]) == settled(boxes, "position", ["all"]) == []
    assert settled(boxes, "description", ["all"]) == ["At least one dog."]


def test_labels_that_are_always_the_same_give_no_questions():
    images = [[box("dog", 0.1, 0.1)]] * 50
    assert list(Balancer(evidence(images), 3, random.Random(0)).groups()) == []


@pytest.mark.parametrize(
    ("name", "one", "two"),
    [
        ("scissors", "pair of scissors", "pairs of scissors"),
        ("pair of pliers", "pair of pliers", "pairs of pliers"),
        ("safety glasses", "pair of safety glasses", "pairs of safety glasses"),
        ("wine glasses", "wine glass", "wine glasses"),
        ("luggage", "piece of luggage", "pieces of luggage"),
        ("bottle of water", "bottle of water", "bottles of water"),
        ("knives", "knife", "knives"),
        ("people", "person", "people"),
        ("UAVs", "UAV", "UAVs"),
        ("bus", "bus", "buses"),
        ("sheep", "sheep", "sheep"),
    ],
)
def test_names_agree_with_their_number(name, one, two):
    assert settled([box(name, 0.1, 0.1)], "description") == [f"One {one}."]
    assert settled([box(name, 0.1, 0.1), box(name, 0.5, 0.5)], "description") == [f"Two {two}."]


@pytest.mark.parametrize("name", ["pelvis", "humerus", "lens", "pancreas", "GPS", "compass"])
def test_a_singular_in_s_keeps_it(name):
    assert singular(name) == name
