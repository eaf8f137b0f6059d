import base64
import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from pydantic import ValidationError

from tests.evaluation.samples import png
from vsx_ray.config.endpoint import Endpoint
from vsx_ray.config.model import ModelSettings
from vsx_ray.data.record import Message
from vsx_ray.errors import VsxError, explain
from vsx_ray.models.backends import open_model
from vsx_ray.models.interface import Completion, Prompt
from vsx_ray.models.served import REFUSED, ServedModel

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
KEY = "made-up-key-for-tests"


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice]}, {}


def failure(status, message="failed", code=None, **headers):
    return status, {"error": {"message": message, "code": code}}, {"retry-after-ms": "1"} | headers


class Handler(BaseHTTPRequestHandler):
    """Gives the server's scripted responses, and then echoes each prompt's text."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((body, str(self.headers)))
        self.server.on_request()
        echo = completion([part["text"] for part in body["messages"][-1]["content"] if "text" in part][-1])
        status, content, headers = (self.server.script.pop(0) if self.server.script else None) or echo
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.script, running.requests, running.on_request = [], [], lambda: None
        running.url = f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def complete(server, image_store):
    def complete(*texts, revision=None, **options):
        endpoint = Endpoint(url=server.url, concurrency=1, retries=0, **options)
        model = open_model(
            ModelSettings(name="mock", revision=revision, endpoint=endpoint), image_store.cache
        )
        return model.generate([Prompt(text, (text,)) for text in texts], 8)

    return complete


@pytest.fixture
def ask(server, image_store):
    def ask(*texts, shade=1, tokens=8, **options):
        picture = image_store.picture(png(shade, (40, 20)), "rgb")
        model = ServedModel("mock", Endpoint(url=server.url, **options), image_store.cache)
        return [one.text for one in model.generate([Prompt(text, (picture, text)) for text in texts], tokens)]

    return ask


def sent_image(body):
    return Image.open(
        io.BytesIO(base64.b64decode(body["messages"][0]["content"][0]["image_url"]["url"].split(",")[1]))
    )


def test_a_request_is_greedy_and_carries_the_exact_pixels(server, ask):
    assert ask("one", extra={"reasoning_effort": "none"}) == ["one"]
    ask("one", max_side=10)
    (body, _), (small, _) = server.requests
    assert (body["temperature"], body["max_tokens"], body["reasoning_effort"]) == (0, 8, "none")
    assert sent_image(body).tobytes() == Image.open(io.BytesIO(png(1, (40, 20)))).tobytes()
    assert sent_image(small).size == (10, 5)


def test_a_rerun_costs_nothing_and_any_change_is_asked_anew(server, ask):
    assert ask("one", "two", "one") == ["one", "two", "one"]
    assert ask("two", "one", concurrency=1, retries=0) == ["two", "one"]
    assert len(server.requests) == 2
    ask("one", shade=2)
    ask("one", tokens=9)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported value: 'temperature' does not support 0 with this model.",
        "`temperature` is deprecated for this model.",
    ],
)
def test_a_refused_temperature_is_left_out_from_then_on_and_recorded(server, complete, message):
    server.script = [failure(400, message)]
    expected = [Completion("one", sampled=True), Completion("two", sampled=True)]
    assert complete("one", "two") == expected
    assert complete("one", "two") == expected
    assert ["temperature" in body for body, _ in server.requests] == [True, False, False]


def test_an_error_that_only_mentions_a_temperature_leaves_the_model_greedy(server, image_store):
    model = ServedModel("mock", Endpoint(url=server.url), image_store.cache)
    server.script = [failure(400, "too long: What is the temperature?")] * 2
    with pytest.raises(VsxError, match="too long"):
        model.generate([Prompt("1", ("one",))], 8)
    assert model.generate([Prompt("1", ("one",))], 8) == [Completion("one", sampled=False)]


def test_the_users_own_temperature_is_recorded_and_never_dropped(server, complete):
    assert complete("one", extra={"temperature": 0.7}) == [Completion("one", sampled=True)]
    server.script = [failure(400, "temperature is not supported")]
    with pytest.raises(VsxError, match="temperature"):
        complete("two", extra={"temperature": 0})
    assert [body["temperature"] for body, _ in server.requests] == [0.7, 0]


def test_a_reply_that_ran_out_of_tokens_is_cut_off_also_from_the_cache(server, complete):
    server.script = [completion("The engine is", "length")]
    for _ in range(2):
        assert complete("one", "two") == [Completion("The engine is", cut_off=True), Completion("two")]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([{"type": "text", "text": "Answer: "}, {"type": "text", "text": "B"}], "Answer: B"),
        ([{"type": "thinking", "thinking": [{"text": "A"}]}, {"type": "reasoning", "text": "A"}, "B"], "B"),
        ([{"type": "refusal", "refusal": "A cannot be shown"}], REFUSED),
        ("B \ud83d, \ude00 and \U0001f600", "B \ufffd, \ufffd and \U0001f600"),
        ([{"type": "text", "text": "\ud83d"}, {"type": "text", "text": "\ude00"}], "\U0001f600"),
    ],
)
def test_content_in_parts_or_with_half_an_emoji_becomes_text(server, ask, content, text):
    server.script = [completion(content)]
    assert ask("one") == ask("one") == [text]


def test_a_reply_cached_by_0_2_0_is_reused_and_mended(server, image_store):
    # The file's name is the one that 0.2.0 gave this request.
    (image_store.cache / "replies/3da7de83251658f4e705d57d495f93df.json").write(
        b'{"format_version": 1, "reply": "B \\ud83d"}'
    )
    model = ServedModel("mock", Endpoint(url="http://127.0.0.1:8000/v1"), image_store.cache)
    model._ask_all = lambda *_: pytest.fail("it was asked again")
    assert model.generate([Prompt("1", ("one",))], 8) == [Completion("B \ufffd")]


def test_detail_is_sent_with_each_picture_and_asks_anew(server, ask):
    ask("one")
    ask("one", detail="low")
    sent = [body["messages"][0]["content"][0]["image_url"].get("detail") for body, _ in server.requests]
    assert sent == [None, "low"]


def test_a_new_revision_asks_anew(server, complete):
    for revision in (None, "monday", "monday", "tuesday"):
        complete("one", revision=revision)
    assert len(server.requests) == 3


def test_concurrency_is_used_and_bounded(server, ask):
    three_at_once, arrivals = threading.Barrier(3, timeout=20), []

    def hold():
        three_at_once.wait()
        time.sleep(0.05)
        arrivals.append(len(server.requests))
        three_at_once.wait()

    server.on_request = hold
    assert ask(*"abcdef", concurrency=3, retries=0) == list("abcdef")
    assert arrivals == [3, 3, 3, 6, 6, 6]


def test_rate_limits_server_errors_and_empty_replies_are_retried(server, ask, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.script = [(429, {}, {"retry-after": "37"}), failure(500), completion(""), completion(None)]
    assert ask("one") == ["one"]
    assert len(server.requests) == 5
    assert max(waits) == pytest.approx(37, abs=1)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (failure(429), "429"),
        (failure(500), "500"),
        (failure(404, "no such model"), "no such model"),
        (completion(" "), "empty"),
        (completion(None, "length"), "max_new_tokens"),
        (completion("half a rep", "error"), "no finished reply"),
        ((200, {"choices": []}, {}), "no finished reply"),
        ((200, b"<html>Sign in</html>", {"content-type": "text/html"}), "no finished reply"),
        ((200, b"{", {}), "gave no answer"),
    ],
)
def test_a_failure_is_an_error_and_only_it_is_asked_again(server, ask, response, cause):
    server.script = [None, response]
    with pytest.raises(VsxError, match=cause):
        ask("one", "two", concurrency=1, retries=0)
    assert ask("one", "two") == ["one", "two"]
    assert len(server.requests) == 3


def test_after_a_failure_no_more_requests_start(server, ask):
    server.script = [failure(401)] * 50
    with pytest.raises(VsxError, match="401"):
        ask(*map(str, range(50)), concurrency=2)
    assert len(server.requests) <= 2


def test_an_empty_reply_is_an_answer_only_on_request(server, ask):
    server.script = [completion("")]
    assert ask("one", accept_empty=True, retries=0) == [""]
    assert ask("one") == ["one"]


@pytest.mark.parametrize(
    "response",
    [
        completion(None, refusal="A cannot be shown"),
        completion(None, "content_filter"),
        failure(400, code="content_policy_violation"),
    ],
)
def test_a_refusal_is_the_models_reply(server, ask, response):
    server.script = [response]
    assert ask("one") == ask("one") == [REFUSED]
    assert len(server.requests) == 1


def test_credentials_meant_for_a_provider_do_not_reach_another_server(server, ask, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"x-gateway: {KEY}\nAuthorization: Bearer {KEY}")
    ask("one")
    assert KEY not in server.requests[0][1]
    with pytest.raises(ValidationError, match="sent only to"):
        ask("one", key_env="OPENAI_API_KEY")


def test_a_named_key_is_sent_and_never_shown_or_stored(server, ask, monkeypatch, tmp_path):
    monkeypatch.delenv("MY_KEY", raising=False)
    with pytest.raises(VsxError, match="MY_KEY is not set"):
        ask("one", key_env="MY_KEY")
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    server.script = [None, failure(401, f"bad key {KEY}")]
    with pytest.raises(VsxError, match=r"bad key \[key\]"):
        ask("one", "two", key_env="MY_KEY", concurrency=1)
    assert f"Bearer {KEY}" in server.requests[0][1]
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_a_redirect_is_not_followed(server, ask):
    server.script = [(307, {}, {"location": f"{server.url}/elsewhere"})]
    with pytest.raises(VsxError, match="307"):
        ask("one")
    assert len(server.requests) == 1


def test_each_provider_has_its_own_key():
    variables = [Endpoint.model_validate(name).key_variable for name in ("openai", "anthropic", "gemini")]
    assert variables == ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"]
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1"):
        assert Endpoint(url=url).key_variable is None


@pytest.mark.parametrize(
    "block",
    [
        {"url": "localhost:8000"},
        {"url": "http://me:pw@localhost"},
        {"url": "http://localhost?key=1"},
        {"url": "openai", "key_env": "sk-abc"},
        {"url": "openai", "extra": {"stream": True}},
    ],
)
def test_unsafe_endpoints_are_refused(block):
    with pytest.raises(ValidationError):
        Endpoint(**block)


@pytest.mark.parametrize(
    "extra",
    [
        *({name: KEY} for name in ("api_key", "apiKey", "key", "hf_token", "client_secret", "Password")),
        {"extra_headers": {"X-Api-Key": KEY}},
        {"providers": [{"aws_access_key_id": KEY}]},
        {"credentials": {"value": KEY}},
        {"gateway": f"Bearer {KEY}"},
        {"fallbacks": [f"sk-{KEY}"]},
        {"api_base": f"https://me:{KEY}@example.invalid"},
        {"api_base": f"https://example.invalid?key={KEY}"},
    ],
)
def test_a_secret_among_the_extra_fields_is_refused_and_not_repeated(extra):
    with pytest.raises(ValidationError) as error:
        ModelSettings(name="mock", endpoint={"url": "openai", "extra": extra})
    (line,) = explain(error.value, ModelSettings)
    assert "key_env" in line
    assert next(iter(extra)) in line
    assert KEY not in line


def test_ordinary_extra_fields_are_not_taken_for_secrets():
    schema = {"properties": {"key": {"type": "string"}}}
    extra = {
        "max_tokens": 9,
        "stop_token_ids": [2],
        "add_bos_token": True,
        "eos_token": "</s>",
        "prompt_cache_key": "sweep",
        "thinking": {"budget_tokens": 1024},
        "response_format": {"json_schema": {"schema": schema}},
    }
    assert Endpoint(url="openai", extra=extra).extra == extra


def test_an_adapter_is_refused(server, image_store):
    model = ServedModel("mock", Endpoint(url=server.url), None)
    model.use_adapter(None)
    assert model.generate([Prompt("1", ("one",))], 8) == [Completion("one")]
    with pytest.raises(VsxError, match="cannot load the adapter"):
        model.use_adapter(image_store.cache)


def test_likelihoods_are_refused(server, image_store):
    with pytest.raises(VsxError, match=r"eval\.protocol=generate"):
        ServedModel("mock", Endpoint(url=server.url), image_store.cache).likelihoods([])


def test_earlier_turns_and_the_system_prompt_are_sent_and_key_the_reply(server, image_store):
    picture = image_store.picture(png(1, (40, 20)), "rgb")

    def ask(system_prompt, earlier):
        settings = ModelSettings(name="mock", endpoint=Endpoint(url=server.url), system_prompt=system_prompt)
        parts = (Message("system", "Be brief."), picture, "Who?", Message("assistant", earlier), "Where?")
        return open_model(settings, image_store.cache).generate([Prompt("q", parts)], 8)[0].text

    server.script = [completion(text) for text in "abc"]
    asked = [("Look.", "A dog."), ("Listen.", "A dog."), ("Look.", "A cat."), ("Look.", "A dog.")]
    assert [ask(*one) for one in asked] == list("abca")
    system, first, answer, last = server.requests[0][0]["messages"]
    assert system == {"role": "system", "content": "Look.\n\nBe brief."}
    assert [part["type"] for part in first["content"]] == ["image_url", "text"]
    assert answer == {"role": "assistant", "content": "A dog."}
    assert last == {"role": "user", "content": [{"type": "text", "text": "Where?"}]}
