import json
import math
import pickle
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluation.samples import Scripted, evaluate, knowing, question_file, question_rows, settings
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.grading import grade, headline
from vsx_ray.evaluation.item import Item, lettered, rotations, shuffled
from vsx_ray.evaluation.protocols import Reply, answer, requests
from vsx_ray.identity import request_key
from vsx_ray.models.interface import Completion

option_lists = st.lists(st.text("xyz 12", min_size=1, max_size=5), min_size=2, max_size=6, unique=True)


@pytest.fixture
def benchmark(load, tmp_path):
    return load(question_file(tmp_path))


def contents(benchmark, **changes):
    return [(request.id, request_key(request)) for request in requests(benchmark, settings(**changes))]


def choice(options, answer="A"):
    return Item(
        id="q", kind="choice", answers=(answer,), options=tuple(options), frame=lettered("?", options, "")
    )


def test_generate_grades_the_shuffled_options(benchmark):
    graded = evaluate(benchmark, knowing("Two."))
    assert graded["correct"].all()
    assert set(graded["predicted_text"]) == {"Two."}
    assert graded["answer"].nunique() > 1
    assert headline("questions", graded) == {
        "score": 100,
        "perception_partial": 100,
        "understanding_partial": 100,
    }


def test_an_unreadable_reply_is_wrong_and_has_no_prediction(benchmark):
    graded = evaluate(benchmark, Scripted(lambda prompt: "Based on nothing"))
    assert graded["predicted"].isna().all()
    assert not graded["correct"].any()
    by_authors = evaluate(benchmark, Scripted(lambda prompt: "Based on nothing"), reading="authors")
    assert set(by_authors["predicted"]) == {"B"}


def test_a_reply_says_whether_it_was_cut_off_or_sampled(benchmark):
    model = Scripted()
    model.generate = lambda prompts, _: [Completion("A", one.id == "q3", one.id == "q5") for one in prompts]
    graded = evaluate(benchmark, model).set_index("id")
    assert list(graded.index[graded["cut_off"]]) == ["q3"]
    assert list(graded.index[graded["sampled"]]) == ["q5"]
    assert Reply(*["q1", "stored by 0.2.0", []])[3:] == (False, False)


def test_requests_depend_on_neither_row_order_nor_reading_rule(benchmark, load, tmp_path):
    backwards = load(question_file(tmp_path, question_rows()[::-1], "backwards.jsonl"))
    assert contents(backwards) == contents(benchmark) == contents(benchmark, reading="authors")
    assert contents(load(question_file(tmp_path), seed=1)) != contents(benchmark)
    variants = [
        {},
        {"max_new_tokens": 8},
        {"order": "text_first"},
        {"protocol": "letter"},
        {"protocol": "text"},
    ]
    assert len({json.dumps(contents(benchmark, **changes)) for changes in variants}) == len(variants)


def test_rows_without_ids_keep_their_option_order_too(load, tmp_path):
    rows = [{name: value for name, value in row.items() if name != "id"} for row in question_rows()]
    forwards, backwards = (
        [item.prompt for item in load(question_file(tmp_path, order)).items] for order in (rows, rows[::-1])
    )
    assert forwards == backwards[::-1]


def test_one_pictures_requests_are_side_by_side_and_survive_pickling(benchmark):
    asked = requests(benchmark, settings())
    keys = [request.prompt.pictures[0].key for request in asked]
    assert keys == sorted(keys)
    assert pickle.loads(pickle.dumps(asked)) == asked


@given(option_lists, st.randoms(), st.integers(0, 9))
def test_the_shuffle_does_not_know_which_option_is_right(options, random, seed):
    order = shuffled(options, "q", seed)
    assert sorted(order) == sorted(options)
    assert shuffled(random.sample(options, len(options)), "q", seed) == order


def test_the_shuffle_spreads_one_answer_over_all_letters():
    places = Counter(shuffled(["w", "x", "y", "z"], f"q{n}", 0).index("w") for n in range(4000))
    # Four standard deviations of a fair draw.
    assert all(abs(places[place] - 1000) < 110 for place in range(4))


def test_letter_adds_the_probabilities_of_both_forms(benchmark):
    chances = {"A": 0.3, "B": 0.2, "Answer: B": 0.2}
    model = Scripted(rate=lambda text: math.log(chances.get(text, 0.01)))
    assert set(evaluate(benchmark, model, protocol="letter")["predicted"]) == {"B"}
    assert not any(asked.ends_turn for asked in model.asked)


def test_text_shows_no_options_and_scores_per_token(load, tmp_path):
    rows = [row | {"answer": "Two warm bodies."} for row in question_rows(2)]
    model = Scripted(rate=lambda text: -3.0 if text == "Two warm bodies." else -2.0)
    assert evaluate(load(question_file(tmp_path, rows)), model, protocol="text")["correct"].all()
    assert {asked.prompt.parts[1] for asked in model.asked} == {row["question"] for row in rows}
    assert all(asked.ends_turn for asked in model.asked)


@pytest.mark.parametrize("protocol", ["letter", "text"])
def test_a_tie_is_no_answer(benchmark, protocol):
    graded = evaluate(benchmark, Scripted(rate=lambda text: -1.0), protocol=protocol)
    assert graded["predicted"].isna().all()
    assert not graded["correct"].any()


def test_a_diverged_model_is_an_error_and_not_a_score(benchmark):
    with pytest.raises(VsxError, match="not numbers for q"):
        evaluate(benchmark, Scripted(rate=lambda text: math.nan), protocol="text")


def test_a_missing_reply_is_an_error(benchmark):
    with pytest.raises(VsxError, match="no replies to q"):
        grade(benchmark, settings(), {})


def test_the_blind_pass_hides_pictures_but_keeps_their_clusters(load, image_store, tmp_path):
    benchmark = load(question_file(tmp_path, [row | {"question": "How many?"} for row in question_rows(3)]))
    model = Scripted(rate=lambda text: -len(text))
    graded = evaluate(benchmark, model, image_store.blank(), protocol="text")
    assert [asked.prompt.pictures for asked in model.asked] == [(image_store.blank(),)]
    assert set(graded["image"]) == {picture.key for picture in benchmark.pictures}
    assert len(graded) == 3


def test_replies_are_the_same_however_requests_are_split(benchmark):
    asked = requests(benchmark, settings()) + requests(benchmark, settings(protocol="text"))
    model = Scripted(lambda prompt: prompt.parts[-1], lambda text: -len(text))
    assert answer(model, asked) == [reply for request in asked for reply in answer(model, [request])]


def test_circular_evaluation_gives_nothing_for_a_favourite_letter(benchmark):
    always_a = evaluate(benchmark, Scripted(lambda prompt: "A"), circular=True)
    assert always_a["correct"].mean() == 0.25
    assert headline("questions", always_a)["score"] == 0
    assert headline("questions", evaluate(benchmark, knowing("Two."), circular=True))["score"] == 100


def test_circular_adds_nothing_under_text(benchmark):
    assert contents(benchmark, protocol="text", circular=True) == contents(benchmark, protocol="text")


def test_a_benchmarks_own_settings_win(load, tmp_path):
    benchmark = load(question_file(tmp_path), protocol="letter", circular=False)
    asked = requests(benchmark, settings(protocol="generate", circular=True))
    assert [len(request.candidates) for request in asked] == [8] * 12


@given(option_lists, st.data())
def test_rotations_move_the_right_answer_through_every_letter(options, data):
    right = data.draw(st.sampled_from(options))
    turned = rotations(choice(options, "ABCDEF"[options.index(right)]))
    assert sorted(item.answers[0] for item in turned) == list("ABCDEF"[: len(options)])
    assert all(item.choices[item.answers[0]] == right and item.unit == "q" for item in turned)
    assert turned[1].options == (options[-1], *options[:-1])


def test_options_that_refer_to_others_keep_their_meaning():
    options = ["red", "green", "blue", "None of the above"]
    assert [item.options[3] for item in rotations(choice(options, "D"))] == [options[3]] * 3
    assert {shuffled(options, f"q{n}", 0)[3] for n in range(20)} == {options[3]}
    assert len(rotations(choice(["red", "green", "Both A and B"]))) == 1
