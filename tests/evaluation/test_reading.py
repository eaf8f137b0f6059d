import pytest
from hypothesis import given
from hypothesis import strategies as st

from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layouts import LAYOUTS
from vsx_ray.evaluation.open_answers import is_right
from vsx_ray.evaluation.reading import read, read_choice, read_yes_no
from vsx_ray.models.served import REFUSED

CHOICES = {"A": "A dog but no person.", "B": "Two.", "C": "None.", "D": "They are warmer than the road."}
CHOICE = Item(id="1", kind="choice", answers=("A",), options=tuple(CHOICES.values()))
YES_NO = Item(id="2", kind="yes_no", answers=("no",))

STATEMENTS = [
    "{}", " Answer: {}", "Based on the heat, {}", "({})", "[{}]", "{}.", "{})", "**{}**", "**Answer:** {}",
    "The correct answer is ({}).", "Option {}", "Option {} is correct.", "I would choose {}.", "I think {}",
    "The answer is {} because it glows.", '{{"answer": "{}"}}', "\\boxed{{{}}}", "<answer>{}</answer>",
    "{}\nThe engine is running.", "A warm body glows. It is not cold.\n\nAnswer: {}",
]  # fmt: skip
HEDGES = [
    "{} or {}", "{}, {}", "{}/{}", "Both {} and {}", "Answer: {} or {}", "Answer: {}\nAnswer: {}",
    "Maybe {}, maybe {}", "{}. first\n{}. second", "({}) first ({}) second", "{}. No, wait, {}.",
]  # fmt: skip
DENIALS = [
    "It is not {}.", "{} is wrong", "The answer is not {}", "I don't think the answer is {}.", "Is it {}?",
    "The wrong answer is {}.",
]  # fmt: skip

letters = st.sampled_from("ABCDEFGHI")
spaces = st.text(" \n\t", max_size=3)
phrases = st.lists(st.text("abcdefghijk", min_size=3, max_size=7), min_size=1, max_size=4).map(" ".join)
option_lists = st.lists(phrases, min_size=2, max_size=9, unique=True)
NINE = {letter: f"thing {number}" for number, letter in enumerate("ABCDEFGHI")}


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("(d)", "D"),
        ("b", "B"),
        ("Answer: b", "B"),
        ("two", "B"),
        ("Answer: A dog but no person.", "A"),
        ("Two. Both are walking.", "B"),
        ("B. Two.", "B"),
        ("B Two.", "B"),
        ("D. They are warmer th", "D"),
        ("The answer is B. Option A is wrong, as nothing barks.", "B"),
    ],
)
def test_a_stated_answer_is_read(reply, label):
    assert read_choice(reply, CHOICES) == label


@pytest.mark.parametrize(
    "reply",
    [
        "", "None of them", "Based on", "A dog is visible.", "Answer: A cat", "The answer is a dog",
        "Vitamin C",
        "It is 37 °C.", "The temperature is 20 C.", "It is a C-arm.", "3D image", "D.C. is a city", "E",
        "Answer: E", "Two or three", "Two. None.", "B. None.", "The answer is B. None.", "I cannot tell.",
    ],
)  # fmt: skip
def test_anything_else_is_unreadable(reply):
    assert read_choice(reply, CHOICES) is None


@given(st.sampled_from(STATEMENTS), letters, spaces, spaces)
def test_every_letter_is_read_alike(form, letter, before, after):
    assert read_choice(before + form.format(letter) + after, NINE) == letter


@given(st.sampled_from(HEDGES), st.lists(letters, min_size=2, max_size=2, unique=True))
def test_two_letters_are_no_answer(form, pair):
    assert read_choice(form.format(*pair), NINE) is None


@given(st.sampled_from(DENIALS), letters)
def test_a_denied_letter_is_no_answer(form, letter):
    assert read_choice(form.format(letter), NINE) is None


@given(option_lists, st.data())
def test_an_options_text_is_that_option_and_contradicts_other_letters(options, data):
    choices = dict(zip("ABCDEFGHI", options, strict=False))
    label, other = data.draw(st.permutations(list(choices)))[:2]
    assert read_choice(f" {choices[label].capitalize()}.", choices) == label
    assert read_choice(f"{label}. {choices[label]}", choices) == label
    assert read_choice(f"{other}. {choices[label]}", choices) is None


@given(st.text() | st.text("ABCDE().:, \nanswer is"))
def test_any_reply_gives_an_offered_label_or_none(reply):
    assert read(reply, CHOICE) in {*CHOICES, None}
    assert read(reply, YES_NO) in {"yes", "no", None}


def test_options_that_differ_little_are_told_apart():
    assert [read_choice(reply, {"A": "5", "B": ".5", "C": "-5"}) for reply in ("5", ".5", "-5.")] == list(
        "ABC"
    )
    assert [read_choice(reply, {"A": "Mg", "B": "mg"}) for reply in ("Mg", "mg", "MG")] == ["A", "B", None]
    assert read_choice("same", {"A": "same", "B": "same"}) is None
    assert read_choice("No, it is cold.", {"A": "Yes.", "B": "No."}) == "B"


@pytest.mark.parametrize(
    ("label", "replies"),
    [
        (
            "yes",
            ["Yes", "**Yes**", "Yes, there is no dog.", "Based on the image, yes.", "It is not cold, yes"],
        ),
        ("no", [" Answer: no", "No.", "no it is not", "The answer is no.", "No, there is not."]),
        (None, ["None of them", "Not sure", "No one knows", "no idea", "yes or no", "Yes. No.", "Yesterday"]),
        (None, ["I don't think the answer is yes", "There is a dog, no cat", ""]),
    ],
)
def test_yes_and_no(label, replies):
    assert {reply: read_yes_no(reply) for reply in replies} == dict.fromkeys(replies, label)


@pytest.mark.parametrize(
    ("layout", "reply", "item", "label"),
    [
        ("vs-tdx", "Based on the heat, C", CHOICE, "B"),
        ("vs-tdx", "None of them", YES_NO, "no"),
        ("vs-tdx", " Answer: C", CHOICE, "C"),
        ("vs-tdx", "Answer: C", CHOICE, "A"),
        ("vs-tdx", " yes", YES_NO, None),
        ("mme", "Not sure", YES_NO, "no"),
        ("mme", "I say yes", YES_NO, None),
        ("seed", " based on", CHOICE, "B"),
        ("mmmu", "Not (A) but (C), unlike D", CHOICE, "C"),
        ("mmmu", "I count them and get two. That is all", CHOICE, "B"),
        ("mmmu", "unsure", CHOICE, None),
    ],
)
def test_the_authors_rules_keep_their_quirks(layout, reply, item, label):
    assert LAYOUTS[layout].authors_reader(reply, item) == label


def test_no_reader_takes_a_refusal_for_an_answer():
    readers = [read, *(layout.authors_reader for layout in LAYOUTS.values())]
    assert {reader(REFUSED, item) for reader in readers for item in (CHOICE, YES_NO)} == {None}


@pytest.mark.parametrize(
    ("reply", "accepted", "right"),
    [
        ("The total is $1,200.004", ["1200"], True),
        ("24.31", ["24.32"], False),
        ("120", ["-120"], False),
        ("With 3 pumps, the answer is 8", ["3"], False),
        ("It is in TAMPA.", ["Florida", "Tampa"], True),
        ("Step b", ["B"], True),
        ("about the same", ["A"], False),
        ("", ["0"], False),
    ],
)
def test_open_answers(reply, accepted, right):
    assert is_right(reply, accepted) is right
