"""A model behind an OpenAI-compatible API. Every reply is cached, and a failure is never an answer."""

import base64
import io
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import openai

from vsx_ray.config.endpoint import Endpoint
from vsx_ray.data.images import render
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.models.interface import Completion, Continuations, Likelihood, Prompt
from vsx_ray.storage import Location, identity

# Stands for a reply that the provider withheld. No reader takes it for an answer.
REFUSED = "[refused]"
_REFUSAL_CODES = ("content_filter", "content_policy_violation")
_BROKEN_OFF = ("error", "abort")
_EMPTY_RETRIES = 2
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}


class ServedModel:
    def __init__(self, name: str, endpoint: Endpoint, cache: Location) -> None:
        self.name = name
        self.endpoint = endpoint
        self._replies = cache / "replies"

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        """Raises VsxError once a request has used up its retries. The replies so far stay cached."""
        files = [self._reply_file(prompt, max_new_tokens) for prompt in prompts]
        prompt_of = dict(zip(files, prompts, strict=True))
        with ThreadPoolExecutor(self.endpoint.concurrency) as pool:
            replies = dict(zip(prompt_of, pool.map(self._cached, prompt_of), strict=True))
        if missing := {file: prompt_of[file] for file, reply in replies.items() if reply is None}:
            replies |= self._ask_all(missing, max_new_tokens)
        return [Completion(replies[file] or "") for file in files]

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        raise VsxError(
            f"{self.name} is a served model, which gives no likelihoods. Use eval.protocol=generate."
        )

    def _reply_file(self, prompt: Prompt, max_new_tokens: int) -> Location:
        parts = [part if isinstance(part, str) else {"picture": part.key} for part in prompt.parts]
        settings = self.endpoint.identity() | {"accept_empty": None}
        return self._replies / f"{identity([self.name, settings, parts, max_new_tokens])}.json"

    def _cached(self, file: Location) -> str | None:
        reply = (file.read_cached_record() or {}).get("reply")
        return reply if reply or self.endpoint.accept_empty else None

    def _ask_all(self, prompts: dict[Location, Prompt], max_new_tokens: int) -> dict[Location, str | None]:
        stop = threading.Event()

        def ask_and_keep(file: Location) -> str | None:
            if stop.is_set():
                return None
            try:
                reply = self._ask(client, prompts[file], max_new_tokens)
                file.write_record({"reply": reply})
            except BaseException:
                stop.set()
                raise
            return reply

        # Leaving the pool waits for requests under way: they are paid for, so they are kept.
        with _client(self.endpoint) as client, ThreadPoolExecutor(self.endpoint.concurrency) as pool:
            return dict(zip(prompts, pool.map(ask_and_keep, prompts), strict=True))

    def _ask(self, client: openai.OpenAI, prompt: Prompt, max_new_tokens: int) -> str:
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": _data_url(part, self.endpoint.max_side)}}
            for part in prompt.parts
        ]
        # OpenAI's newer models refuse the old name, and some other servers ignore the new one.
        limit = "max_completion_tokens" if self.endpoint.provider == "openai" else "max_tokens"
        request: dict[str, Any] = {"messages": [{"role": "user", "content": content}], limit: max_new_tokens}
        for attempt in range(1 + min(self.endpoint.retries, _EMPTY_RETRIES)):
            time.sleep(attempt / 2)
            try:
                completion = client.chat.completions.create(
                    model=self.name, temperature=0, extra_body=self.endpoint.extra, **request
                )
            except (openai.OpenAIError, ValueError) as error:
                if getattr(error, "code", None) in _REFUSAL_CODES:
                    return REFUSED
                raise self._failure(prompt, f"{error} {error.__cause__ or ''}") from None
            choice = next(iter(getattr(completion, "choices", None) or ()), None)
            message, ending = getattr(choice, "message", None), getattr(choice, "finish_reason", None) or ""
            if getattr(message, "refusal", None) or ending.partition(":")[0] in ("refusal", *_REFUSAL_CODES):
                return REFUSED
            text = "" if ending in _BROKEN_OFF else getattr(message, "content", None) or ""
            if text.strip():
                return text
            if ending == "length":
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
        return ""

    def _failure(self, prompt: Prompt, cause: str) -> VsxError:
        # Servers quote a key that they reject.
        key = self.endpoint.key()
        cause = (cause.replace(key, "[key]") if key else cause)[:500].rstrip(". ")
        return VsxError(
            f"{self.name} at {self.endpoint.url} gave no answer to {prompt.id}: {cause}. "
            "The replies so far are kept, and a rerun asks only for the rest."
        )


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
