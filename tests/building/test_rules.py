import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.building.oracle import check
from vsx_ray.build.balance import Dealer
from vsx_ray.build.evidence import Vocabulary
from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.rules import Rules


def box(name, x, y, side=0.05, kind="object"):
    return Box(name, x - side / 2, y - side / 2, x + side / 2, y + side / 2, kind)


def evidence(images, partial=()):
    annotations = [Annotation(Path(), tuple(boxes), (1, 1)) for boxes in images]
    vocabulary = Vocabulary(annotations, {}, (), partial)
    return [vocabulary.evidence(annotation, (100, 100)) for annotation in annotations]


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
    hands = list(Dealer(evidence(images), k, rng).hands())
    assert hands or (classes == 1 and k > 3)
    for stem, cards, options in hands:
        assert len({option.text for option in options}) == k + 1
        assert len({card.right for card in cards}) == len(cards) >= (k if k >= 3 else k + 1)
        for image, right in cards:
            wrong = [option.text for option in options if option != right]
            for real in (["object"], ["object", "doubtful"]):
                boxes = [(b.name, b.left + 0.025, b.top + 0.025) for b in images[image] if b.kind in real]
                check(stem.question, right.text, wrong, boxes)
    assert set(
        Counter((card.image, hand.stem.question) for hand in hands for card in hand.cards).values()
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
    assert list(Dealer(evidence(images), 3, random.Random(0)).hands()) == []
