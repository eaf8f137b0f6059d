import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.building.helpers import built, left_out, picture, vsx
from vsx_ray.build import journal
from vsx_ray.build.pipeline import Build, BuildSettings
from vsx_ray.build.replies import Refusal, read_reply
from vsx_ray.build.writer import WriterSettings
from vsx_ray.build.writer_model import model_settings
from vsx_ray.data.record import TASKS
from vsx_ray.errors import VsxError
from vsx_ray.models.interface import Completion
from vsx_ray.models.source import resolve
from vsx_ray.storage import identity

GOOD = {
    "strategy": "Use heat.",
    "question": "Why?",
    "answer": "Warm.",
    "negatives": ["Lit.", "Wet.", "Near."],
}


def reply(**changes):
    return json.dumps(GOOD | changes)


MALFORMED = {
    "Sure! The image shows a dog.": "no complete JSON",
    "": "no complete JSON",
    reply()[:-20]: "no complete JSON",
    reply(answer=None): "field answer",
    reply(strategy="..."): "field strategy",
    reply(answer="Warm \ud83d"): "field answer",
    reply(negatives="Lit."): "field negatives",
    reply(negatives=["Lit.", "Wet."]): "exactly 3",
    reply(negatives=["Lit.", "Wet.", " warm"]): "the same",
    reply(negatives=["Lit.", "Wet.", "None of the above"]): "other answers",
    reply(question="What is in <image>?"): "control token",
    reply(answer="It is warm because it has just been driven."): "its length",
    reply(
        negatives=[f"It is {word} because of the weather." for word in ("lit", "wet", "dim")]
    ): "its length",
}


@pytest.fixture
def images(tmp_path):
    for seed in range(5):
        picture(tmp_path / "frames" / f"{seed}.png", seed)
    return tmp_path / "frames"


SCRIPTED = resolve(model_settings("scripted", {"endpoint.url": "http://127.0.0.1:1/v1"}), None)


class Scripted:
    def __init__(self, write, fail_after=None):
        self.write, self.fail_after, self.asked = write, fail_after, []

    def generate(self, prompts, max_new_tokens):
        if self.fail_after is not None and len(self.asked) >= self.fail_after:
            raise VsxError("the server went away")
        self.asked += prompts
        return [Completion(self.write(prompt)) for prompt in prompts]


def run(images, model, sensor="thermal", **settings):
    output = images.parent / "out"
    Build(
        BuildSettings(images, sensor, output, writer=WriterSettings(SCRIPTED, lambda: model, **settings))
    ).run()
    return output


@pytest.mark.parametrize(("text", "message"), MALFORMED.items())
def test_malformed_replies_are_refused(text, message):
    with pytest.raises(Refusal, match=message):
        read_reply(text, 3)


def test_fences_earlier_drafts_and_numbers_are_read():
    final = reply(answer=2, negatives=[-2, 2.5, 25])
    written = read_reply(f"First {reply()} {{no}}, better:\n```json\n{final}\n```", 3)
    assert [written.answer, *written.negatives] == ["2", "-2", "2.5", "25"]


def test_a_server_that_first_replies_badly(images):
    prompts, bad = [], list(MALFORMED)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][0][
                "content"
            ]
            prompts.append(text := content[1]["text"])
            good = "Attempt 2 was refused" in text
            said = reply(question=f"Why {identity(content)}?") if good else bad[len(prompts) % len(bad)]
            body = json.dumps({"choices": [{"finish_reason": "stop", "message": {"content": said}}]}).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    output = images.parent / "out"
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--writer", "mock", "--endpoint", f"http://127.0.0.1:{server.server_port}/v1"]
        printed = vsx(
            "build",
            images,
            "--sensor",
            "thermal",
            "-o",
            output,
            *options,
            "--writer-option",
            "endpoint.retries=0",
        )
        server.shutdown()
    assert len(prompts) == 5 * 6 * 3
    assert all("infrared radiation" in text and "lit by the sun" in text for text in prompts)
    assert sorted(row["task"] for row in built(output)) == sorted(TASKS * 5)
    assert {(row["made_by"], row["strategy"]) for row in built(output)} == {
        ("model-labelled: written by mock", "Use heat.")
    }
    assert "model-labelled" in printed
    vsx("check", output / "train.jsonl", output / "test.jsonl")


def test_an_interrupted_run_asks_only_for_the_rest(images):
    def write(prompt):
        return reply(question=f"Why {identity(prompt.id)}?")

    with pytest.raises(VsxError, match="went away"):
        run(images, Scripted(write, fail_after=24))
    with (images.parent / "out/replies.jsonl").open("a") as saved:
        saved.write('{"format_version": 1, "requ')
    output = run(images, model := Scripted(write))
    assert (len(model.asked), len(built(output))) == (6, 30)
    assert len(list(journal.entries(output / "replies.jsonl"))) == 30
    assert len(built(run(images, Scripted(write, fail_after=0)))) == 30


def test_replies_saved_by_version_0_2_are_used(images):
    output = run(images, model := Scripted(lambda prompt: reply(question=f"Why {identity(prompt.id)}?")))
    first, saved = built(output), output / "replies.jsonl"
    saved.unlink()
    for prompt in model.asked:
        picture, text = prompt.parts
        key = identity(["scripted", SCRIPTED.settings.endpoint.identity(), 512, picture.key, text])
        journal.append(saved, {"request": key, "about": prompt.id, "reply": model.write(prompt)})
    assert built(run(images, Scripted(None, fail_after=0))) == first


def test_repeats_are_dropped(images):
    output = run(images, Scripted(lambda prompt: reply()), tasks=("existence", "counting"))
    assert [row["task"] for row in built(output)] == ["existence"] * 5
    assert [entry["reason"][:21] for entry in left_out(output)] == ["the question repeated"] * 5


def test_a_model_that_writes_nothing_usable_is_stopped_early(images):
    with pytest.raises(
        VsxError, match=r"no usable question in 72 attempts(.|\n)*24 × .*no complete JSON.*A dog"
    ):
        run(images, model := Scripted(lambda prompt: "A dog."))
    assert len(model.asked) == 72
    assert built(images.parent / "out") == []


def test_a_writer_needs_the_sensors_physics(images):
    with pytest.raises(VsxError, match="what 'sar' measures"):
        run(images, None, sensor="sar")
