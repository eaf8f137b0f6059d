"""Validation figures, from a model whose replies are known."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.evaluation import reading
from vsx_ray.evaluation.validation import ACCURACY, LOSS, Validation, best_step, rank
from vsx_ray.identity import READING_VERSION
from vsx_ray.models.interface import Completion, Likelihood
from vsx_ray.storage import digest


def validation(questions, **settings):
    return Validation(list(questions), EvalSettings(**{"benchmarks": {"test": "unused"}} | settings))


@pytest.fixture
def four(questions):
    """Three of one task and one of another, so that a mean over tasks would differ from the headline."""
    rows = [("existence", "good"), ("existence", "good"), ("existence", "bad"), ("counting", "good")]
    return [
        replace(one, task=task, question=f"Q{i}?", answer=right, negatives=tuple({"good", "bad"} - {right}))
        for i, (one, (task, right)) in enumerate(zip(questions, rows, strict=False))
    ]


class LikesGood:
    """Gives "good" a log-prob of -1 a token and "bad" -5, and picks the letter of "good"."""

    def __init__(self):
        self.calls = []

    def generate(self, prompts, max_new_tokens):
        self.calls.append("generate")
        return [Completion(self.letter(prompt)) for prompt in prompts]

    def likelihoods(self, batch):
        self.calls.append("likelihoods")
        known = {"good": Likelihood(-2.0, 2), "bad": Likelihood(-15.0, 3)}
        return [
            [known.get(text, Likelihood(-9.0 * (text != self.letter(one.prompt)), 1)) for text in one.answers]
            for one in batch
        ]

    def letter(self, prompt):
        return "A" if "A. good" in prompt.parts[1] else "B"


@pytest.mark.parametrize("circular", [False, True])
@pytest.mark.parametrize(
    ("protocol", "calls"),
    [("text", ["likelihoods"]), ("letter", ["likelihoods"] * 2), ("generate", ["generate", "likelihoods"])],
)
def test_accuracy_is_the_headline_and_loss_the_sft_term(four, protocol, calls, circular):
    model = LikesGood()
    sent = pickle.loads(pickle.dumps(validation(four, protocol=protocol, circular=circular)))
    assert sent.measure(model) == {ACCURACY: 75.0, LOSS: (1 + 1 + 5 + 1) / 4}
    assert model.calls == calls


def test_content_has_what_decides_the_figures_and_no_more(four):
    text = validation(four, protocol="text").content()
    renamed = [replace(one, id=f"row{-i}") for i, one in enumerate(reversed(four))]
    assert validation(renamed, protocol="text", blind=True, benchmarks={"b": "c"}).content() == text
    swapped = [replace(four[0], answer="bad", negatives=("good",)), *four[1:]]
    others = [
        validation(swapped, protocol="text"),
        validation(four, protocol="text", order="text_first"),
        validation(four, protocol="letter"),
        validation(four),
        validation(four, circular=True),
        validation(four, reading="authors"),
        validation(four, max_new_tokens=3),
    ]
    assert len({str(text), *(str(one.content()) for one in others)}) == 1 + len(others)


def test_another_reader_validates_again_only_where_replies_are_read(four, monkeypatch):
    before = [validation(four, protocol=protocol).content() for protocol in ("generate", "text")]
    monkeypatch.setattr("vsx_ray.evaluation.validation.READING_VERSION", READING_VERSION + 1)
    assert validation(four, protocol="generate").content() != before[0]
    assert validation(four, protocol="text").content() == before[1]


def test_the_reader_is_not_edited_without_a_thought_for_its_version():
    files = sorted(Path(reading.__file__).parent.glob("*.py"))
    code = digest("".join(file.read_text(encoding="utf-8") for file in files).encode())
    advice = "If any reply may now be read otherwise, raise READING_VERSION. Then record the new pair here."
    assert (READING_VERSION, code) == (2, "4d88e9a40f79180154a60025f670bebc"), advice


def test_loss_breaks_ties_in_accuracy_and_nothing_else():
    steps = [
        {"step": 1},
        {"step": 2, ACCURACY: 99.999, LOSS: 0.0},
        {"step": 3, ACCURACY: 100.0, LOSS: 50.001},
        {"step": 4, ACCURACY: 100.0, LOSS: 50.0},
        {"step": 5, ACCURACY: 100.0, LOSS: 50.0},
    ]
    assert rank(steps[1], "accuracy") < rank(steps[2], "accuracy") < rank(steps[3], "accuracy")
    assert best_step(steps, "accuracy")["step"] == 4
    assert best_step(steps, "loss")["step"] == 2
    assert best_step(steps[:1], "loss") is None
