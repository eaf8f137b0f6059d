"""`train.format: choices` trains on what evaluation asks."""

from collections import Counter
from dataclasses import replace
from string import ascii_uppercase as LETTERS

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.loaded import recipe, source
from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings
from vsx_ray.config.schema import Resources
from vsx_ray.data.record import Message
from vsx_ray.data.sampling import sample
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.layouts.questions import from_question
from vsx_ray.evaluation.protocols import requests
from vsx_ray.evaluation.validation import Validation
from vsx_ray.storage import Location
from vsx_ray.training.formats import answer_row, check_choices, choices_row
from vsx_ray.training.job import TrainingJob, data_hash


def options_of(row):
    text = [part for part in row.prompt.parts if isinstance(part, str)][-1]
    return dict(line.split(". ", 1) for line in text.splitlines() if line[1:3] == ". ")


def settings(**changes):
    return EvalSettings(benchmarks={"b": BenchmarkSource(data="b")}, **changes)


@pytest.mark.parametrize("order", ["image_first", "text_first"])
@pytest.mark.parametrize("protocol", ["generate", "letter"])
def test_the_prompt_is_the_one_that_evaluation_asks(protocol, order, questions):
    history = (Message("system", "Look."), "Who?", Message("assistant", "A dog."))
    question = replace(questions[0], further_pictures=(questions[-1].picture,), history=history)
    row = choices_row(question, 3, 0, 0, order == "text_first")
    item = replace(from_question(question, 0), options=tuple(options_of(row).values()))
    benchmark = Benchmark("b", "questions", BenchmarkSource(data="b"), (item,))
    assert [one.prompt for one in requests(benchmark, settings(protocol=protocol, order=order))] == [
        row.prompt
    ]


@given(seed=st.integers(0, 99), count=st.integers(1, 6), k=st.integers(0, 6))
def test_all_options_are_shown_and_the_right_one_takes_each_letter_in_turn(questions, seed, count, k):
    question = replace(questions[0], negatives=tuple(f"Wrong {number}" for number in range(count)))
    rows = [choices_row(question, k, seed, epoch, False) for epoch in range(2 * (count + 1))]
    for row in rows:
        options = options_of(row)
        assert sorted(options.values()) == sorted([question.answer, *question.negatives])
        assert [options[letter] for letter in row.answers] == [question.answer, *question.negatives[:k]]
    assert Counter(row.answers[0] for row in rows) == dict.fromkeys(LETTERS[: count + 1], 2)
    same = replace(question, id="other", negatives=question.negatives[::-1])
    assert choices_row(same, 0, seed, 0, False).prompt.parts == rows[0].prompt.parts


def test_the_right_letters_are_even_and_follow_the_seed(questions):
    many = [replace(questions[0], question=f"What is at {number}?") for number in range(400)]
    first, second = ([choices_row(one, 0, seed, 0, False).answers[0] for one in many] for seed in (0, 1))
    assert all(70 < first.count(letter) < 130 for letter in "ABCD")
    assert 70 < sum(map(str.__eq__, first, second, strict=True)) < 130


def test_both_formats_learn_from_the_same_negatives(questions, tiny_model, tmp_path):
    def rows(examples, **train):
        base = source(tiny_model("llava"))
        job = TrainingJob(
            base, recipe(**train), examples, data_hash(examples), Resources(), Location.of(tmp_path)
        )
        return [job.row(one) for example in examples for one in example]

    whole = sample(questions, None, 2, 5, keep_all=True)
    lettered = rows(whole, format="choices", k=2, seed=5)
    assert [tuple(map(options_of(row).get, row.answers)) for row in lettered] == [
        row.answers for row in rows(sample(questions, None, 2, 5), k=2, seed=5)
    ]
    # SFT watches one negative, unless a question has none. That one is trained on its answer's words.
    assert {len(row.answers) for row in rows(whole, format="choices", objective="sft")} == {2}
    bare = replace(questions[0], negatives=())
    *mixed, last = rows([*whole, (bare,)], format="choices", objective="sft")
    assert {(len(options_of(row)), len(row.answers)) for row in mixed} == {(4, 1)}
    assert last == answer_row(bare)
    assert choices_row(bare, 0, 0, 0, True).prompt.parts == (bare.question, bare.picture)


def test_questions_that_cannot_be_lettered_are_refused(questions):
    with pytest.raises(VsxError, match="no training question has negatives"):
        check_choices([(replace(questions[0], negatives=()),)])
    with pytest.raises(VsxError, match="26 negatives"):
        check_choices([(replace(questions[0], negatives=tuple(LETTERS)),)])


@pytest.mark.parametrize("protocol", ["generate", "text"])
def test_the_validation_loss_is_that_of_the_right_letter(protocol, questions):
    validation = Validation(questions, settings(protocol=protocol, circular=True), "choices")
    scored = [one for one in validation.requests if len(one.candidates) == 1]
    assert all(one.whole_answers for one in scored)
    assert {one.id: options_of(one)[one.candidates[0]] for one in scored} == {
        one.id: one.answer for one in questions
    }
