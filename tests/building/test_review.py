"""Reviews and quizzes, apart from their pages."""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace

import psutil
import pytest
from sklearn.metrics import cohen_kappa_score

from tests.building.helpers import picture, records, vsx
from tests.building.reviewing import (
    accepted,
    accepted_ids,
    file,  # noqa: F401
    judged,
    process_serving,
    question_file,
    quiz_of,
    review_of,
    store,
    written,
)
from tests.released import released_code  # noqa: F401
from vsx_ray.build.box_column import read_boxes
from vsx_ray.build.review.folder import file_of, sole_writer
from vsx_ray.build.review.server import PageServer
from vsx_ray.build.review.summary import agreement
from vsx_ray.build.review.verdicts import Wording, mark
from vsx_ray.data.questions import read_questions
from vsx_ray.data.record import Message
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

# ruff: noqa: F811


@pytest.fixture
def stopped_at_once(monkeypatch):
    """`vsx review` returns as if Ctrl-C had followed the address."""
    run = PageServer.run
    monkeypatch.setattr(PageServer, "run", lambda server: (server.stop(), run(server)))
    monkeypatch.setattr(PageServer, "stop_with_terminal", lambda server: None)


def ask(address, body=None):
    content = body and json.dumps(body).encode()
    with urllib.request.urlopen(
        urllib.request.Request(address, content, {"Content-Type": "application/json"})
    ) as reply:
        return json.load(reply)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=lambda one: one.name)
def test_however_the_server_ends_the_accepted_set_is_whole_and_the_others_stay_hidden(file, ending):
    judged(file, "other", "-r--")
    with process_serving(file, "--reviewer", "one") as (process, address):
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        for path in ("", "/api/view?move=resume", "/static/page.js", "/docs"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                ask(address.rpartition("/")[0] + path)
        with pytest.raises(VsxError, match="already saving"):
            vsx("review", file, "--reviewer", "One")
        seen = {"seen_decision": None, "seen_wording": ask(f"{address}/api/view?move=resume")["wording"]}
        ask(f"{address}/api/verdict", seen | {"index": 0, "action": "accept"})
        process.send_signal(ending)
        printed = process.communicate(timeout=60)[0]
    assert accepted_ids(file) == ["q0"]
    if ending != signal.SIGKILL:
        assert process.returncode == 0 and "one: 1 accepted" in printed, printed
        assert "other:" not in printed and "1 rejected" not in printed
    with sole_writer(review_of(file, "one").file):
        pass


def test_a_second_quiz_under_one_name_is_refused(file):
    with sole_writer(quiz_of(file, "one").file), pytest.raises(VsxError, match="already saving"):
        vsx("review", file, "--quiz", "--reviewer", "one")


def test_a_verdict_saved_while_the_accepted_set_is_written_is_not_left_out(file, monkeypatch):
    one, two, write = review_of(file, "one"), review_of(file, "two"), Location.write

    def overtaken(place, content):
        monkeypatch.undo()
        two.accept(1, two.wording(1))
        write(place, content)

    monkeypatch.setattr(Location, "write", overtaken)
    one.accept(0, one.wording(0))
    assert accepted_ids(file) == ["q0", "q1"]


def test_quizzes_resume_and_stay_apart(file):
    for name, right in (("one", True), ("two", False)):
        for done in range(4):
            quiz = quiz_of(file, name)
            assert quiz.done() == done
            item = quiz.current()
            quiz.answer(item, next(label for label in item.choices if (label in item.answers) == right))
            quiz.answer(item, "A")
    scores = json.loads(vsx("score", quiz.file.parent, "--json"))["score"]
    assert scores == {"one.jsonl": 100, "two.jsonl": 0}
    with pytest.raises(VsxError, match="other questions"):
        quiz_of(file, "one", limit=2)


def test_a_quiz_remembers_its_sample(file, stopped_at_once):
    for options in (["--sample", 2], []):
        assert "0 of 2 answered" in vsx("review", file, "--quiz", "--reviewer", "one", *options)
    quiz = quiz_of(file, "one", limit=2)
    quiz.answer(quiz.current(), "A")
    assert json.loads(vsx("score", quiz.file.parent, "--json"))["questions"] == 1


def test_several_reviewers(file):
    judged(file, "one", "aaea")
    judged(file, "two", "are-")
    printed = vsx("review", file, "--report")
    assert accepted_ids(file) == ["q0", "q3"]
    assert "one and two agree on 66.7% of 3 questions; Cohen's kappa 0.50" in printed
    assert "2 accepted, 0 rejected, 2 disputed, 0 waiting" in printed

    file.write_text(file.read_text().replace("Question 0", "Another"))
    assert "1 more on questions that have since changed" in vsx("review", file, "--report")
    assert accepted_ids(file) == ["q3"]


def test_the_report_lists_every_dispute_in_words(tmp_path):
    file = question_file(tmp_path, 12)
    judged(file, "one", 12 * "e")
    judged(file, "two", 12 * "r")
    printed = vsx("review", file, "--report")
    for n in range(12):
        assert f"No. {n + 1}, q{n} ({n}.png)\n  Question: Question {n} " in printed
    assert printed.count("  one edited it\n    Question: As one has it?\n  two rejected it\n") == 12


def test_the_terminal_shows_the_others_only_to_those_who_have_finished(file, monkeypatch):
    judged(file, "done", "rrrr")
    judged(file, "begun", "a---")
    monkeypatch.setattr("getpass.getuser", lambda: "begun")
    for options in ([], ["--reviewer", "begun"], ["--reviewer", "new"]):
        printed = vsx("review", file, "--report", *options)
        assert "hidden until" in printed and "done:" not in printed and "isputed" not in printed
    with pytest.raises(VsxError, match="Finish first"):
        vsx("review", file, "--disputed")
    for options in (["--unblind"], ["--reviewer", "done"]):
        assert "done rejected it" in vsx("review", file, "--report", *options)


def test_settling_disputes_does_not_raise_agreement(file):
    judged(file, "one", "aarr")
    two = judged(file, "two", "arar")
    two.accept(1, two.wording(1))
    two.reject(2)
    printed = vsx("review", file, "--report")
    assert "0 disputed" in printed and accepted_ids(file) == ["q0", "q1"]
    assert "agree on 50.0% of 4 questions; Cohen's kappa 0.00" in printed and "(2 so far)" in printed


def test_a_later_run_remembers_min_reviewers(file):
    running = judged(file, "one", "aaa-")
    judged(file, "two", "a---")
    vsx("review", file, "--report", "--min-reviewers", 2)
    assert "2 reviewers" in vsx("review", file, "--report")
    running.accept(3, running.wording(3))
    assert accepted_ids(file) == ["q0"]
    vsx("review", file, "--report", "--min-reviewers", 1)
    assert len(accepted_ids(file)) == 4


def test_a_later_run_remembers_the_display_rules(file):
    judged(file, "one", "aaaa")
    rules = file.with_name("sensors.yaml")
    rules.write_text("sensors: {thermal: {display: {invert: true}}}")
    for options in (["--sensors", rules], []):
        assert "4 more on questions that have since changed" in vsx("review", file, "--report", *options)
    rules.unlink()
    with pytest.raises(VsxError, match="which is gone"):
        vsx("review", file, "--report")


def test_a_later_run_remembers_how_to_read_conversations(tmp_path, monkeypatch):
    picture(tmp_path / "project/frames/0.png", 0)
    turns = [{"from": "human", "value": "<image>What is it?"}, {"from": "gpt", "value": "A bag."}]
    written(tmp_path / "project", [{"image": "0.png", "conversations": turns}])
    monkeypatch.chdir(tmp_path / "project")
    vsx("review", "set.jsonl", "--report", "--sensor", "xray", "--image-root", "frames")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").rename("moved")
    assert "no verdicts yet" in vsx("review", "moved/set.jsonl", "--report")


def without_times(journal):
    entries = [{name: row[name] for name in row.keys() - {"time", "reviewer"}} for row in records(journal)]
    journal.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


@pytest.mark.parametrize("is_newer", [False, True])
@pytest.mark.parametrize(
    ("name", "has_times"),
    [
        *((name, False) for name in ("alice (1)", "alice(2)", "Alice", "alice copy 2", "alice - Copy (2)")),
        *((name, True) for name in ("alice (1)", "alice 2", "alice-backup")),
    ],
)
def test_a_copy_of_a_file_is_no_second_reviewer(file, name, has_times, is_newer):
    own = judged(file, "alice", "ar--").file
    older = own.read_bytes()
    judged(file, "alice", "-aa-")
    copy = shutil.copy(own, own.with_stem(name))
    (own if is_newer else copy).write_bytes(older)
    for journal in () if has_times else (own, copy):
        without_times(journal)
    printed = vsx("review", file, "--report", "--min-reviewers", 2)
    assert "0 accepted, 0 rejected, 0 disputed, 4 waiting" in printed and "count as one reviewer's" in printed
    assert judged(file, "alice", "r---").done() == 3
    vsx("review", file, "--report", "--min-reviewers", 1)
    assert accepted_ids(file) == ["q1", "q2"]


def test_two_people_with_one_login_are_told_apart_by_renaming(file):
    for name in ("alice", "bob"):
        own = judged(file, "ubuntu", "aaaa").file
        own.rename(own.with_stem(name))
    assert "alice and bob agree" in vsx("review", file, "--report")


RELEASED_SITTING = """
import sys
from pathlib import Path
from vsx_ray.build.review.outcome import Outcome
from vsx_ray.build.review.quiz import Quiz
from vsx_ray.build.review.verdicts import Review, Wording
from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.library import Library
from vsx_ray.data.sensors import Sensors
from vsx_ray.storage import Location

file = Path(sys.argv[1])
folder = file.with_suffix(".review")
library = Library(Location.of(folder / "store"), Sensors())
outcome = Outcome(file, folder / "verdicts", library, 1)
one, two = (Review(outcome.questions, folder / f"verdicts/{name}.jsonl") for name in ("one", "two"))
one.accept(0, one.wording(0))
one.accept(1, Wording("Edited?", "Yes.", ("No.",)))
one.accept(2, Wording("Dropped?", "Yes.", ("No.",)))
one.reject(2)
two.reject(3)
two.accept(0, two.wording(0))
print(*outcome.update(), sep="\\n")
library.save()
# Two servers under one name, of which the second answers the first question again.
first, second = (Quiz(BenchmarkSource(data=str(file)), library, folder / "quiz/one.jsonl") for _ in range(2))
for _ in range(3):
    first.answer(first.current(), first.current().answer)
second.answer(second.current(), min(set("AB") - {second.current().answer}))
"""


def test_what_the_released_version_stored_opens_whole(file, released_code):
    environment = os.environ | {"PYTHONPATH": str(released_code)}
    command = [sys.executable, "-c", RELEASED_SITTING, file]
    printed = subprocess.check_output(command, cwd=released_code, env=environment, text=True)
    stored = accepted(file)
    assert [row["question"] for row in stored][1:] == ["Edited?"]
    file.with_suffix(".accepted.jsonl").unlink()
    assert vsx("review", file, "--report") == printed
    assert accepted(file) == stored
    review = review_of(file, "one")
    assert (review.done(), review.resumed(), review.wording(2).question) == (3, 3, "Dropped?")

    quiz = quiz_of(file, "one")
    assert quiz.done() == 3
    quiz.answer(quiz.current(), quiz.current().answer)
    scored = json.loads(vsx("score", quiz.file.parent, "--json"))
    assert (scored["score"], scored["questions"]) == (100, 4)
    assert len(records(quiz.file.with_name(".one.repeats"))) == 1


def test_a_verdict_is_about_every_picture_and_turn(file):
    first, second, *_ = read_questions(str(file), store(file))
    variants = [
        first,
        replace(first, further_pictures=(second.picture,)),
        replace(first, history=("Hello.", Message("assistant", "Hello."))),
        replace(first, history=("Hello.", Message("assistant", "Goodbye."))),
    ]
    assert len(set(map(mark, variants))) == 4


@pytest.mark.parametrize(
    ("question", "negatives", "cause"),
    [
        (" ", ["No."], "the question is missing"),
        ("Is <image> warm?", ["No."], "must have 0"),
        ("Warm?", ["", " "], "at least one wrong answer"),
        ("Warm?", ["yes"], "the same"),
        ("Warm?", list(map(str, range(26))), "limit is 25"),
    ],
)
def test_an_edit_that_no_question_file_may_hold_is_refused(question, negatives, cause):
    with pytest.raises(VsxError, match=cause):
        Wording("Hot?", "Yes.", ("No.",)).edited(question, "Yes.", negatives)


@pytest.mark.parametrize(
    "cell",
    ["dog", [[0, 0, 1, 1]], [{"name": "dog", "edges": [0, 0, 1]}], [{"name": "dog", "edges": [5, 5, 9, 9]}]],
)
def test_boxes_in_another_form_are_refused(cell):
    with pytest.raises(VsxError, match="labelled_boxes"):
        read_boxes(cell)


def test_kappa_matches_scikit_learn():
    first, second = "aaarreaaer", "aarrreaeaa"
    assert agreement(list(zip(first, second, strict=True))).kappa == pytest.approx(
        cohen_kappa_score(list(first), list(second))
    )
    assert agreement([("a", "a")] * 3) == (3, 1, None)


def test_a_reviewers_name_is_no_path(tmp_path):
    with pytest.raises(VsxError, match="--reviewer"):
        file_of("../one", tmp_path)
