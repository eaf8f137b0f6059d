"""Questions without options: when a reply is right, and how they are asked."""

import json
import pickle
from dataclasses import replace

import cloudpickle
import pytest

from tests.project import Echo
from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings
from vsx_ray.config.plugins import Plugins
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.free_text import is_same
from vsx_ray.evaluation.grading import grade
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layouts.questions import from_question
from vsx_ray.evaluation.metrics import register_metric
from vsx_ray.evaluation.protocols import Reply, answer, requests
from vsx_ray.evaluation.scoring import score
from vsx_ray.evaluation.validation import ACCURACY, LOSS, Validation

# The right answer, the tolerance, replies that are right, and replies that are wrong.
VERDICTS = [
    (
        "A knife.",
        "",
        ["knife", "**The KNIFE!**", "Answer: knife", r"So \boxed{a knife}"],
        ["no knife", "knives", ""],
    ),
    ("top-left", "", ["Top left."], ["top", "left top"]),
    ("A", "", ["a", "(A)", "The answer is A.", "A. Two"], ["the", "A dog", "B. A dog", "A. 1\nB. 2"]),
    ("No.", "", ["no", "No, the road is empty."], ["Yes, no doubt.", "No idea", "Not sure"]),
    ("C++", "", ["c++"], ["C"]),
    (
        "Two.",
        "",
        ["2", "2.0", "There are two people.", "\uff12"],
        ["3", "12", "-2", "2 or 3", "Not 2.", "More than 2", "2+"],
    ),
    ("21", "", ["twenty-one"], ["twenty", "one"]),
    ("1", "", ["One person."], ["No one.", "one hundred", "1.5", "1,5", "<1"]),
    ("1,200", "", ["1200", "1.2e3"], ["1.2", "200"]),
    ("36.6 °C", "0.3", ["36.9", "About 36.3°C.", "36.6 ° C"], ["36.91", "36.6 °F", "366"]),
    ("16,5", "0.1", ["16.5", "16,6", "1.65E+01"], ["165", "16", "16,5,1"]),
    ("2 m", "", ["2m", "2"], ["2 cm", "2 mm"]),
    ("-20", "10%", ["-22", "\u221218"], ["20", "-22.1", "minus 20"]),
    ("0", "50%", ["0.0", "zero"], ["0.1"]),
    ("10:30", "5", ["10:30"], ["10", "10:31"]),
    ("5-10", "5", ["5-10."], ["5", "7"]),
    ("两个人。", "", ["两个人"], ["三个人"]),
]


@pytest.mark.parametrize(("right", "tolerance", "accepted", "refused"), VERDICTS)
def test_verdicts(right, tolerance, accepted, refused):
    assert [reply for reply in (*accepted, *refused) if is_same(reply, right, tolerance)] == accepted


def settings(**values):
    return EvalSettings(benchmarks={"b": "unused"}, **values)


@pytest.fixture
def mixed(questions):
    """One with options, whose right one Echo finds likeliest, and three numbers."""
    rows = [("Aa", ("Bb",), ""), ("10", (), ""), ("12", (), ""), ("14", (), "4")]
    return [
        replace(
            one, question=f"Q{right}?", answer=right, negatives=wrong, tolerance=tolerance, task="counting"
        )
        for one, (right, wrong, tolerance) in zip(questions, rows, strict=False)
    ]


def graded(questions, asked, source=None):
    items = tuple(from_question(one, 0) for one in questions)
    benchmark = Benchmark("b", "questions", source or BenchmarkSource(data="b"), items)
    replies = answer(Echo("<think>3?</think>I see ten."), requests(benchmark, asked))
    return grade(benchmark, asked, {reply.id: reply for reply in replies}).set_index("answer_text")


def test_free_text_is_generated_whatever_the_protocol(mixed):
    right = {"Aa": True, "10": True, "12": False, "14": True}
    assert graded(mixed, settings(protocol="text"))["correct"].to_dict() == right
    loose = settings(protocol="text", tolerance="20%")
    assert graded(mixed, loose)["correct"].to_dict() == right | {"12": True}
    assert graded(mixed, loose, BenchmarkSource(data="b", tolerance=1))["correct"].to_dict() == right


@pytest.mark.parametrize("format", ["answer", "choices"])
def test_validation_generates_free_text_and_takes_its_loss_on_the_answer(mixed, format):
    model, validation = Echo("10"), Validation(mixed, settings(protocol="text"), format)
    assert validation.measure(model) == {ACCURACY: 75.0, LOSS: 1.0}
    assert len(model.asked) == len(validation.requests) == 7 + (format == "choices")
    scored = [(one.prompt.parts[1], one.answers) for one in model.asked if hasattr(one, "answers")]
    assert ("Q12?", ("12",)) in scored


def test_a_plugins_metric_goes_with_its_validation_and_no_further(mixed):
    with Plugins().active():
        register_metric("even", lambda reply, item: int(item.answer) % 4 == 2)
        sent = cloudpickle.dumps(Validation(mixed[1:], settings(metric="even")))
    assert pickle.loads(sent).measure(Echo("x"))[ACCURACY] == pytest.approx(200 / 3)
    with pytest.raises(VsxError, match="no metric 'even'"):
        Validation(mixed, settings(metric="even"))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda *_: 0.5, "gave 0.5.*threshold"), (lambda *_: 1 / 0, "ZeroDivisionError")],
)
def test_a_metric_that_gives_no_verdict_is_named(mixed, function, message):
    with Plugins().active(), pytest.raises(VsxError, match=f"metric mine .*{message}"):
        register_metric("mine", function)
        graded(mixed, settings(metric="mine"))


def test_a_published_layout_keeps_its_rule_unless_its_own_block_names_one():
    item = Item(id="1", kind="open", answers=("iron",), frame=("Which metal?",))

    def is_right(**own):
        benchmark = Benchmark("b", "mmmu", BenchmarkSource(data="b", **own), (item,))
        return grade(benchmark, settings(metric="exact"), {"1": Reply("1", "It is iron.", [])})[
            "correct"
        ].item()

    assert (is_right(), is_right(metric="exact")) == (True, False)


def test_saved_replies_are_read_again_by_the_rule_that_scored_them(mixed, tmp_path):
    rows = [replace(one, sensor="rgb+thermal", further_pictures=(one.picture,)) for one in mixed[1:]]
    table = graded([*rows[:2], replace(rows[2], task="perception")], settings()).reset_index()
    assert [len(json.loads(cell)) for cell in table["pictures"]] == [2] * 3
    table.to_parquet(tmp_path / "predictions.parquet")
    for reading in (None, "strict"):
        assert score(tmp_path / "predictions.parquet", reading=reading).as_dict()["sensors"] == {
            "rgb+thermal": {
                "counting": 50.0,
                "perception (label)": 100.0,
                "perception_partial": 50.0,
                "score": pytest.approx(200 / 3),
            }
        }
