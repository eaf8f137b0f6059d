"""A model behind an OpenAI-compatible API. Every reply is cached, and a failure is never an answer."""

import base64
import io
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import openai

from vsx_ray.config.endpoint import Endpoint
from vsx_ray.data.cells import well_formed
from vsx_ray.data.images import render
from vsx_ray.data.record import Message, Picture
from vsx_ray.errors import VsxError
from vsx_ray.identity import served_reply_key
from vsx_ray.models.interface import OUT_OF_TOKENS, Completion, Continuations, Likelihood, Prompt
from vsx_ray.models.turns import UserTurn, turns_of, with_system_prompt
from vsx_ray.storage import Location

# Stands for a reply that the provider withheld. No reader takes it for an answer.
REFUSED = "[refused]"
_REFUSAL_CODES = ("content_filter", "content_policy_violation")
_BROKEN_OFF = ("error", "abort")
_EMPTY_RETRIES = 2
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}


class ServedModel:
    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        cache: Location | None,
        revision: str | None = None,
        system_prompt: str | None = None,
    ) -> None:
        """`revision` is the user's own label for the weights behind the name. A new one asks again."""
        self.name, self.endpoint, self.revision = name, endpoint, revision
        self._system_prompt = system_prompt
        self._replies = cache / "replies" if cache else None
        self._takes_temperature = True

    def use_adapter(self, folder: Location | None) -> None:
        if folder:
            raise VsxError(f"{self.name} is a served model, which cannot load the adapter {folder}.")

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        """Raises VsxError once a request has used up its retries. The replies so far stay cached."""
        prompts = [replace(one, parts=with_system_prompt(one.parts, self._system_prompt)) for one in prompts]
        keys = [
            served_reply_key(self.name, self.revision, self.endpoint, one, max_new_tokens) for one in prompts
        ]
        prompt_of = dict(zip(keys, prompts, strict=True))
        with ThreadPoolExecutor(self.endpoint.concurrency) as pool:
            cached = zip(prompt_of, pool.map(self._cached, prompt_of), strict=True)
            replies = {key: reply for key, reply in cached if reply}
        if missing := {key: prompt for key, prompt in prompt_of.items() if key not in replies}:
            replies |= self._ask_all(missing, max_new_tokens)
        return [replies[key] for key in keys]

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        raise VsxError(
            f"{self.name} is a served model, which gives no likelihoods. Use eval.protocol=generate."
        )

    def _cached(self, key: str) -> Completion | None:
        record = (self._replies / f"{key}.json").read_cached_record() if self._replies else None
        if not record or not (record["reply"] or self.endpoint.accept_empty):
            return None
        # 0.2.0 kept the text alone, as it came.
        return Completion(
            well_formed(record["reply"]), record.get("cut_off", False), record.get("sampled", self._samples)
        )

    def _ask_all(self, prompts: dict[str, Prompt], max_new_tokens: int) -> dict[str, Completion]:
        stop = threading.Event()
        replies: dict[str, Completion] = {}

        def ask_and_keep(key: str) -> None:
            if stop.is_set():
                return
            try:
                replies[key] = reply = self._ask(client, prompts[key], max_new_tokens)
                if self._replies:
                    record = {"reply": reply.text, "cut_off": reply.cut_off, "sampled": reply.sampled}
                    (self._replies / f"{key}.json").write_record(record)
            except BaseException:
                stop.set()
                raise

        # Leaving the pool waits for requests under way: they are paid for, so they are kept.
        with _client(self.endpoint) as client, ThreadPoolExecutor(self.endpoint.concurrency) as pool:
            list(pool.map(ask_and_keep, prompts))
        return replies

    def _ask(self, client: openai.OpenAI, prompt: Prompt, max_new_tokens: int) -> Completion:
        # OpenAI's newer models refuse the old name, and some other servers ignore the new one.
        limit = "max_completion_tokens" if self.endpoint.provider == "openai" else "max_tokens"
        messages = [self._message(turn) for turn in turns_of(prompt.parts)]
        for attempt in range(1 + min(self.endpoint.retries, _EMPTY_RETRIES)):
            time.sleep(attempt / 2)
            try:
                response, sampled = self._send(client, {"messages": messages, limit: max_new_tokens})
            except (openai.OpenAIError, ValueError) as error:
                if getattr(error, "code", None) in _REFUSAL_CODES:
                    return Completion(REFUSED)
                raise self._failure(prompt, f"{error} {error.__cause__ or ''}") from None
            text, ending = _text_and_ending(response)
            if text.strip():
                return Completion(text, ending in OUT_OF_TOKENS, sampled)
            if ending in OUT_OF_TOKENS:
                raise self._failure(
                    prompt,
                    f"its {max_new_tokens} tokens ran out before any text. A model that thinks first needs "
                    "a larger eval.max_new_tokens, or a reasoning_effort under model.endpoint.extra",
                )
        if ending != "stop":
            raise self._failure(prompt, "the response held no finished reply")
        if not self.endpoint.accept_empty:
            raise self._failure(
                prompt, "the reply was empty. To count that as wrong, set model.endpoint.accept_empty"
            )
        return Completion("", sampled=sampled)

    def _message(self, turn: UserTurn | Message) -> dict[str, Any]:
        # As a string, since not every server takes a list of parts from another role.
        if isinstance(turn, Message):
            return {"role": turn.role, "content": turn.text}
        return {"role": "user", "content": [self._content(part) for part in turn.parts]}

    def _content(self, part: str | Picture) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        detail = {"detail": self.endpoint.detail} if self.endpoint.detail else {}
        return {"type": "image_url", "image_url": {"url": _data_url(part, self.endpoint.max_side), **detail}}

    @property
    def _samples(self) -> bool:
        """Whether the user asked for a temperature other than 0."""
        return self.endpoint.extra.get("temperature", 0) != 0

    def _send(self, client: openai.OpenAI, request: dict[str, Any]) -> tuple[Any, bool]:
        """The response, and whether it was sampled. Many hosted models refuse any temperature but their own."""
        send = partial(
            client.chat.completions.create, model=self.name, extra_body=self.endpoint.extra, **request
        )
        if "temperature" in self.endpoint.extra:
            return send(), self._samples
        if self._takes_temperature:
            try:
                return send(temperature=0), False
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if "temperature" not in str(error).lower():
                    raise
        response = send()
        # Only now is the cause certain: an error may merely quote a question about a temperature.
        self._takes_temperature = False
        return response, True

    def _failure(self, prompt: Prompt, cause: str) -> VsxError:
        # Servers quote a key that they reject.
        key = self.endpoint.key()
        cause = well_formed(cause.replace(key, "[key]") if key else cause)[:500].rstrip(". ")
        return VsxError(
            f"{self.name} at {self.endpoint.url} gave no answer to {prompt.id}: {cause}. "
            "The replies so far are kept, and a rerun asks only for the rest."
        )


def _text_and_ending(response: Any) -> tuple[str, str]:
    """The client does not check a response, so any part of it may be missing or of another type."""
    choice = next(iter(getattr(response, "choices", None) or ()), None)
    message = getattr(choice, "message", None)
    ending = str(getattr(choice, "finish_reason", None) or "").partition(":")[0].lower()
    content = getattr(message, "content", None)
    parts = [
        part if isinstance(part, dict) else {"text": part}
        for part in (content if isinstance(content, list) else [content])
    ]
    refused = getattr(message, "refusal", None) or any(part.get("type") == "refusal" for part in parts)
    if refused or ending in ("refusal", *_REFUSAL_CODES):
        return REFUSED, "stop"
    # Other parts hold the model's thinking, which is not its answer.
    texts = [part.get("text") for part in parts if part.get("type", "text") in ("text", "output_text")]
    text = "".join(text for text in texts if isinstance(text, str))
    return "" if ending in _BROKEN_OFF else well_formed(text), ending


def _client(endpoint: Endpoint) -> openai.OpenAI:
    key = endpoint.key()

    def only_our_credentials(request: Any) -> None:
        # The client adds headers from OPENAI_* variables, which are not meant for other hosts.
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        if key:
            request.headers["authorization"] = f"Bearer {key}"

    hooks = [] if endpoint.provider == "openai" else [only_our_credentials]
    return openai.OpenAI(
        base_url=endpoint.url,
        api_key=key or "none",
        # The client backs off between these, and waits as long as a Retry-After header asks.
        max_retries=endpoint.retries,
        timeout=endpoint.timeout,
        http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": hooks}),
    )


@lru_cache(maxsize=16)
def _data_url(picture: Picture, max_side: int | None) -> str:
    """PNG, so that the server gets the very pixels that a local model would."""
    image, file = render(picture), io.BytesIO()
    if max_side:
        image = image.copy()
        image.thumbnail((max_side, max_side))
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
