import inspect
import re
import sys
from collections import Counter
from re import _parser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layouts import LAYOUTS
from vsx_ray.evaluation.open_answers import is_right
from vsx_ray.evaluation.reading import (
    choice,
    markup,
    options,
    read,
    read_choice,
    read_yes_no,
    statements,
    wording,
    yes_no,
)
from vsx_ray.models.served import REFUSED

CHOICES = {"A": "A dog but no person.", "B": "Two.", "C": "None.", "D": "They are warmer than the road."}
CHOICE = Item(id="1", kind="choice", answers=("A",), options=tuple(CHOICES.values()))
YES_NO = Item(id="2", kind="yes_no", answers=("no",))

STATEMENTS = [
    "{}", " Answer: {}", "Based on the heat, {}", "({})", "[{}]", "{}.", "{})", "**{}**", "**Answer:** {}",
    "The correct answer is ({}).", "Option {}", "Option {} is correct.", "I would choose {}.", "I think {}",
    "The answer is {} because it glows.", '{{"answer": "{}"}}', "\\boxed{{{}}}", "<answer>{}</answer>",
    "{}\nThe engine is running.", "A warm body glows. It is not cold.\n\nAnswer: {}",
    "So the answer is \\(\\boxed{{\\text{{{}}}}}\\).", "Answer: \\( {} \\)", "Answer: ${}$", "[[{}]]",
    "### Final Answer\n\\[\n\\mathbf{{{}}}\n\\]", "<|begin_of_box|>{}<|end_of_box|>", "{}<|im_end|>",
    "<CONCLUSION> {} </CONCLUSION>", "答案是{}。", "答案\uff1a{}", "It gives two, which matches option {}.",
    "The engine glows (option {}).", "{} is the correct answer.", "The engine glows.\n\n{}", "I'd go with {}.",
    "The best option for this picture is **{}**.", "Therefore, the warmest part is ({}).",
    "Definitely {}.", "{{'answer': '{}'}}", "Selected option: {}", "_{}_", "选{}", "This gives {}.",
    "The answer to this question is most likely {}.", "It is not cold, so it is {}.",
]  # fmt: skip
HEDGES = [
    "{} or {}", "{}, {}", "{}/{}", "Both {} and {}", "Answer: {} or {}", "\\boxed{{{}, {}}}",
    "\\boxed{{{}}} or \\boxed{{{}}}", "Option {} is correct. Option {} is correct.", "Options {} and {} fit.",
    "If it is hot, the answer is {}. If it is cold, the answer is {}.", "The answer is ({}) and ({}).",
    "Maybe {}, maybe {}", "{}. first\n{}. second", "({}) first ({}) second",
]  # fmt: skip
DENIALS = [
    "It is not {}.", "{} is wrong", "The answer is not {}", "I don't think the answer is {}.", "Is it {}?",
    "The wrong answer is {}.", "Option {} is too few.", "It cannot be option {}.", "It might be option {}.",
    "Option {} would be correct if it were cold.", "I cannot tell whether the answer is {}.",
    "The answer is {}. Wait, that is wrong.", "For example, {}.", "Let's consider option ({}).",
    "We can rule out ({}).", "Answer: {}?", "<think>The answer is {}.", "The answer is {}. <think>Or is it",
]  # fmt: skip
# The second letter is the answer.
REVISIONS = [
    "Answer: {}\nAnswer: {}", "At first the answer is {}. But there is more.\n\n\\boxed{{{}}}",
    "Answer: {} ... actually, Answer: {}", "<think>The answer is {}.</think>\n{}", "Answer: {}</think>{}",
    "[THINK]\\boxed{{{}}}[/THINK]({})", "Option {} is too few.\n\n\\boxed{{{}}}", "It is not {}. It is {}.",
    "{}.\nOn a closer look, the correct answer is {}.", "Answer: {1}\nQuestion: And now? Answer: {0}",
    "The answer is {1}, and {0} is too few.", "\\boxed{{{1}}}\nOption {0} would be correct if it were cold.",
    "Answer: {1}. The glow is actually brightest at point ({0}).",
    "It is not {}, so it is {}.", "Not {}, but {}.", "{}. No, wait, {}.", "{}. Sorry, I mean {}.",
]  # fmt: skip
PEOPLE = {"A": "One person", "B": "Two people", "C": "Two people and a dog", "D": "There is nobody."}
PLACES = {"A": "In the upper left part.", "B": "In the lower right part.", "C": "In the lower left part."}
COUNTS = {"A": "One.", "B": "Two.", "C": "Three.", "D": "None."}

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
        "B. A dog but no person.",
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


@given(st.sampled_from(REVISIONS), st.lists(letters, min_size=2, max_size=2, unique=True))
def test_the_last_explicit_answer_outside_the_thinking_wins(form, pair):
    assert read_choice(form.format(*pair), NINE) == pair[1]


@pytest.mark.parametrize("around", ["<think>Hm.</think>{}", "Hm.</think>\n{}", "{}<|im_end|>"])
def test_every_statement_is_read_alike_after_a_thought_or_before_an_end_token(around):
    for form in [*STATEMENTS, "<{}>", "_{}_.", "<b>{}</b>", "<B>{}</B>"]:
        for letter in NINE:
            assert read_choice(around.format(form.format(letter)), NINE) == letter, form


@given(st.text(), st.sampled_from(STATEMENTS), letters)
def test_no_thought_changes_the_answer_and_an_unfinished_one_states_nothing(thought, form, letter):
    thought = thought.replace("think", "") + " The answer is yes, A."
    assert read_choice(f"<think>{thought}</think>{form.format(letter)}", NINE) == letter
    assert read_choice(f"<think>{thought}", NINE) is read_yes_no(f"<think>{thought}") is None


@pytest.mark.parametrize(
    ("choices", "label", "replies"),
    [
        (PEOPLE, "B", ["The picture shows two people.", "I see 2 people.", "Two people, not one person."]),
        (PEOPLE, "B", ["It is not one person. There are two people.", "Answer: two people, as both glow."]),
        (PEOPLE, "B", ["One person sits. Another stands.\nSo there are two people.", "\\boxed{\\text{Two people}}"]),
        (PEOPLE, "C", ["There are two people and a dog in the road."]),
        (PEOPLE, "D", ["Nobody.", "I can see nobody in the picture."]),
        (PEOPLE, None, ["There are not two people.", "Are there two people?", "There may be two people."]),
        (PEOPLE, None, ["More than two people.", "One person or two people.", "Twenty-two people are there."]),
        (PEOPLE, None, ["One person is on the left. Two people are on the right.", "If two people stood there"]),
        (COUNTS, "B", ["2", "There are two dogs.", "At 9 pm the count is 2."]),
        (COUNTS, None, ["Two men and five women.", "No one knows.", "The one on the left.", "Two of them sit."]),
        (COUNTS, None, ["About 2.5", "It is 2/5.", "Two hundred.", "Step 1: look", "At least two.", "Two or so"]),
        ({"A": "60 cm", "B": "70 cm"}, "B", ["\\boxed{70}", "It is $70\\,\\text{cm}$ long."]),
        ({"A": "60 cm", "B": "70 cm"}, None, ["70 m", "It is -70 cm.", "It is 170 cm."]),
        ({"A": "B cells", "B": "E. coli", "E": "T cells"}, "A", ["B cells", "The answer is B cells."]),
        ({"A": "B cells", "B": "E. coli", "E": "T cells"}, "B", ["E. coli", "Answer: E. coli"]),
        ({"A": "5", "B": "-5"}, "B", ["B. -5", "Answer: (B) -5"]),
        (PEOPLE, "B", ["The closest to what I see would have to be option B. Two people."]),
        (PEOPLE, None, ["Find the depth (D):\nIt is 4 m.", "Answer: (A)(D)", "It is (A).\nAnswer: AD"]),
        (PEOPLE, None, ["Option A says one person.", "Two people would be too many.", "Nobody knows."]),
        (PLACES, "B", ["Lower right.", "The dog is in the lower-right part of the image."]),
        (PLACES, None, ["Right.", "It is in the upper right part.", "The part"]),
        ({"A": "B", "B": "A"}, "B", ["B", "Answer: B"]),
        (NINE, None, ["The true statements are:\nI. It glows.\nII. It moves.", "I think so.", "I see a dog."]),
    ],
)  # fmt: skip
def test_a_sentence_has_to_affirm_exactly_one_options_text(choices, label, replies):
    assert {reply: read_choice(reply, choices) for reply in replies} == dict.fromkeys(replies, label)


def test_seeing_an_option_does_not_answer_which_is_absent():
    question = "Which is not in the picture?"
    assert read_choice("The picture shows two people.", PEOPLE, question) is None
    assert read_choice("The one that is not shown is (B).", PEOPLE, question) == "B"


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("B", "B"),
        ("B. Two peo", "B"),
        ("There are two people. They are walking along the", "B"),
        ("There are two people and", None),
        ("Let me look. On the left there are two people.", None),
        ("Let me look. The glow matches option A. The shape", None),
    ],
)
def test_a_reply_that_was_cut_off_counts_only_for_what_it_finished_saying(reply, label):
    assert read_choice(reply, PEOPLE, cut_off=True) == label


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
        ("no", ["No people are visible.", "No a dog is not there", "No one is in the picture."]),
        ("yes", ["Yes, there is a dog. No people are visible.", 'Yes, the output is "no".']),
        (
            None,
            [
                "No way to tell.",
                "No clear answer can be given.",
                "If there is a dog, yes.",
                "No image was provided.",
                "No people are visible. Yes, there is a dog.",
            ],
        ),
        (None, ["I don't think the answer is yes", "There is a dog, no cat", ""]),
    ],
)
def test_yes_and_no(label, replies):
    assert {reply: read_yes_no(reply) for reply in replies} == dict.fromkeys(replies, label)


@pytest.mark.parametrize(
    ("form", "is_read"),
    [
        *((form, True) for form in ("{0} a dog is there", "{0} people are visible.", "\\boxed{{\\text{{{0}}}}}")),
        *((form, True) for form in ("<think>{1}</think>{0}", "Answer: {1}. Wait. Answer: {0}", "I would say {0}.")),
        *((form, False) for form in ("{0}?", "{0} or {1}", "Answer: {0}/{1}", "{0}. {1}.", "I cannot say {0}.")),
    ],
)  # fmt: skip
def test_yes_and_no_are_treated_alike(form, is_read):
    for word, other in (("Yes", "No"), ("No", "Yes")):
        assert read_yes_no(form.format(word, other)) == (word.lower() if is_read else None)


def patterns():
    for module in (choice, markup, options, statements, wording, yes_no):
        assert not re.search(r"\bre\.(?!compile|Match|[A-Z]{2})", inspect.getsource(module))
        yield from ((module, *one) for one in vars(module).items() if isinstance(one[1], re.Pattern))


def repeats_without_bound(part):
    if isinstance(part, _parser.SubPattern | list | tuple):
        return any(map(repeats_without_bound, part))
    return part is _parser.MAXREPEAT


def test_no_pattern_can_run_on_through_a_reply():
    """So each does a bounded amount of work at each character that it is given."""
    assert repeats_without_bound(_parser.parse("a(?=b|c+)"))
    assert [name for _, name, one in patterns() if repeats_without_bound(_parser.parse(one.pattern))] == []


@pytest.mark.parametrize(
    "piece",
    [
        "it is A, ", "The answer is A. ", "Answer: ", "A. x\n", "(B) ", "\\boxed{two ", "\\boxed{A} ",
        "<think>", "</think>",
        "two ", "not two, ", "yes, ", "no. ", " ", "1", "a", "wait, B. ",
    ],
)  # fmt: skip
def test_work_grows_in_step_with_the_reply(piece, monkeypatch):
    """Counts the lines that run and the characters that patterns are given."""
    work = Counter()

    class Counted:
        def __init__(self, pattern):
            self.pattern = pattern

        def __getattr__(self, method):
            def call(*arguments, **keywords):
                text = arguments[1 if method == "sub" else 0]
                work["characters"] += 1 if method == "match" else len(text)
                return getattr(self.pattern, method)(*arguments, **keywords)

            return call

    for module, name, pattern in list(patterns()):
        monkeypatch.setattr(module, name, Counted(pattern))

    def count_line(*_):
        work["lines"] += 1
        return count_line

    def work_for(length):
        work.clear()
        reply, tracer = piece * (length // len(piece)), sys.gettrace()
        sys.settrace(count_line)
        try:
            read(reply, CHOICE), read(reply, YES_NO)
        finally:
            sys.settrace(tracer)
        return dict(work)

    short, long = work_for(1000), work_for(3000)
    # Quadratic work would grow ninefold.
    assert max(long[kind] / short[kind] for kind in short) < 4.5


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
