"""What the tests of reviews and quizzes share."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.building.helpers import picture, records
from vsx_ray.build.review.folder import FolderOptions, file_of
from vsx_ray.build.review.outcome import Outcome
from vsx_ray.build.review.quiz import Quiz
from vsx_ray.build.review.review import Review
from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.config.sources import DataSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.sensors import Sensors
from vsx_ray.storage import Location

MARKUP = "<b>bold</b> {{ 1 + 1 }}"


def question_file(folder, count=4, **columns):
    common = {"sensor": "thermal", "task": "counting", "answer": "Right.", "made_by": "rule"}
    common["negatives"] = ["Wrong.", "False.", MARKUP]
    rows = [
        {"id": f"q{n}", "image": picture(folder / f"{n}.png", n).name, "question": f"Question {n} {MARKUP}?"}
        for n in range(count)
    ]
    return written(folder, [row | common | columns for row in rows])


def written(folder, rows):
    (folder / "set.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "set.jsonl"


@pytest.fixture
def file(tmp_path):
    return question_file(tmp_path)


def store(file):
    return ImageStore(Location.of(file.parent / "cache"), Sensors())


def review_of(file, name, unblind=False):
    folder = file.with_suffix(".review")
    outcome = Outcome(DataSource(data=str(file)), folder / "verdicts", store(file), FolderOptions(folder))
    outcome.update()
    return Review(outcome, file_of(name, folder / "verdicts"), unblind)


def judged(file, name, verdicts):
    """`verdicts` has a letter for each question: accept, reject, edit, or anything else to leave it."""
    review = review_of(file, name)
    for index, letter in enumerate(verdicts):
        if letter == "r":
            review.reject(index)
        elif letter == "a":
            review.accept(index, review.wording(index))
        elif letter == "e":
            review.accept(index, review.wording(index)._replace(question=f"As {name} has it?"))
    return review


def quiz_of(file, name, limit=None):
    source = BenchmarkSource(data=str(file), limit=limit)
    return Quiz(source, store(file), file_of(name, file.with_suffix(".review") / "quiz"))


def accepted(file):
    return records(file.with_suffix(".accepted.jsonl"))


def accepted_ids(file):
    return [row["id"] for row in accepted(file)]


@contextmanager
def process_serving(*arguments):
    command = [sys.executable, "-c", "from vsx_ray.cli import main; main()", "review", *map(str, arguments)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # The tests may themselves run under nohup.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            yield process, process.stdout.readline().removeprefix("Open ").strip()
        finally:
            process.kill()
