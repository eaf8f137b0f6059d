import json
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
from sklearn.metrics import cohen_kappa_score

from tests.browser import page  # noqa: F401
from tests.building.helpers import picture, records, vsx
from vsx_ray.build.review.outcome import agreement
from vsx_ray.build.review.quiz import Quiz
from vsx_ray.build.review.verdicts import Review, Wording, file_of
from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import read_questions
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

MARKUP = "<b>bold</b> {{ 1 + 1 }}"


@pytest.fixture
def file(tmp_path):
    common = {"sensor": "thermal", "task": "counting", "answer": "Right.", "made_by": "rule"}
    common["negatives"] = ["Wrong.", "False.", MARKUP]
    rows = [
        {
            "id": f"q{n}",
            "image": picture(tmp_path / f"{n}.png", n).name,
            "question": f"Question {n} {MARKUP}?",
        }
        for n in range(4)
    ]
    (tmp_path / "set.jsonl").write_text("".join(json.dumps(row | common) + "\n" for row in rows))
    return tmp_path / "set.jsonl"


@pytest.fixture
def image_store(tmp_path):
    return ImageStore(Location.of(tmp_path / "cache"), Sensors())


@contextmanager
def serving(*arguments):
    command = [sys.executable, "-c", "from vsx_ray.cli import main; main()", "review", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            address = process.stdout.readline().removeprefix("Open ").strip()
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            yield address
            process.send_signal(signal.SIGINT)
            printed = process.communicate(timeout=60)[0]
            assert process.returncode == 0 and "Traceback" not in printed, printed
        finally:
            process.kill()


def visit(tab, address):
    tab.goto(address)
    tab.wait_for_function("window.did_handshake")


def test_reviewing_by_keyboard(file, page):  # noqa: F811
    def press(key, then):
        page.keyboard.press(key)
        page.get_by_text(then).first.wait_for()

    hosts = set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    with serving(file, "--reviewer", "First") as address:
        visit(page, address)
        assert page.inner_text("#question") == f"Question 0 {MARKUP}?"
        assert page.evaluate("document.querySelector('img').naturalWidth") == 96
        press("r", "Question 1")
        press("ArrowLeft", "rejected")
        press("a", "Question 1")
        press("r", "Question 2")
        visit(page, address)
        assert page.inner_text("#progress") == "first: 2 of 4 done"
        press("e", "Save and accept")
        page.wait_for_function("document.activeElement.tagName == 'TEXTAREA'")
        page.keyboard.press("Control+a")
        page.keyboard.type("Are there rare cars?")
        page.keyboard.press("Tab")
        page.keyboard.press("Control+a")
        page.keyboard.type("wrong")
        press("Enter", "two of the answers are the same")
        page.keyboard.type(" no more")
        press("Enter", "Question 3")
        press("e", "Save and accept")
        page.wait_for_function("document.activeElement.tagName == 'TEXTAREA'")
        press("Escape", "Reject (R)")
        press("A", "3 accepted, 1 rejected, 0 disputed, 0 waiting")
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(address.rpartition("/")[0])
    assert hosts - {None} == {"127.0.0.1"}
    accepted = records(file.with_suffix(".accepted.jsonl"))
    assert [(row["id"], row["review"]["first"]) for row in accepted] == [
        ("q0", "accepted"),
        ("q2", "edited"),
        ("q3", "accepted"),
    ]
    assert (accepted[1]["question"], accepted[1]["answer"]) == ("Are there rare cars?", "wrong no more")
    assert accepted[1]["made_by"] == "rule"
    vsx("check", file.with_suffix(".accepted.jsonl"))


def test_a_quiz_is_scored_by_vsx_score(file, page):  # noqa: F811
    with serving(file, "--quiz", "--reviewer", "first") as address:
        visit(page, address)
        for done, choice in enumerate(["Right.", "Wrong.", "Right.", "Right."], 1):
            page.keyboard.press(page.get_by_text(re.compile(f"^[A-D]. {choice}")).inner_text()[0].lower())
            page.get_by_text(f"{done} of 4 done").wait_for()
    scored = json.loads(vsx("score", file.parent / "set.review/quiz/first.jsonl", "--json"))
    assert (scored["score"], scored["questions"]) == (75, 4)


def test_quizzes_resume_and_stay_apart(file, image_store):
    def sitting(name, limit=None):
        return Quiz(
            BenchmarkSource(data=str(file), limit=limit), image_store, file_of(name, file.parent / "quiz")
        )

    for name, right in (("one", True), ("two", False)):
        for done in range(4):
            quiz = sitting(name)
            assert quiz.done() == done
            item = quiz.current()
            quiz.answer(item, next(label for label in item.choices if (label in item.answers) == right))
            quiz.answer(item, "A")
    scores = json.loads(vsx("score", file.parent / "quiz", "--json"))["score"]
    assert scores == {"one.jsonl": 100, "two.jsonl": 0}
    with pytest.raises(VsxError, match="other questions"):
        sitting("one", limit=2)


def test_several_reviewers(file, image_store):
    questions = read_questions(str(file), image_store)
    one, two = (
        Review(questions, file_of(name, file.parent / "set.review/verdicts")) for name in ("one", "two")
    )
    for index in range(4):
        one.accept(index, one.wording(index))
    one.accept(2, Wording("This?", "Yes.", ("No.",)))
    two.accept(0, two.wording(0))
    two.reject(1)
    two.accept(2, Wording("That?", "Yes.", ("No.",)))

    def accepted(*options):
        printed = vsx("review", file, "--report", *options)
        return printed, [row["id"] for row in records(file.with_suffix(".accepted.jsonl"))]

    printed, ids = accepted()
    assert ids == ["q0", "q3"]
    assert "one and two agree on 66.7% of 3 questions; Cohen's kappa 0.50" in printed
    assert "Disputed: q1, q2" in printed
    assert accepted("--min-reviewers", 2)[1] == ["q0"]

    file.write_text(file.read_text().replace("Question 0", "Another"))
    printed, ids = accepted()
    assert ids == ["q3"]
    assert "1 more on questions that have since changed" in printed


def test_kappa_matches_scikit_learn():
    first, second = "aaarreaaer", "aarrreaeaa"
    assert agreement(list(zip(first, second, strict=True))).kappa == pytest.approx(
        cohen_kappa_score(list(first), list(second))
    )
    assert agreement([("a", "a")] * 3) == (3, 1, None)


def test_a_reviewers_name_is_no_path(tmp_path):
    with pytest.raises(VsxError, match="--reviewer"):
        file_of("../one", tmp_path)
