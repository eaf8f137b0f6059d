"""The `model.endpoint` block: a model behind an OpenAI-compatible API."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from vsx_ray.config.section import Section
from vsx_ray.errors import VsxError


class Provider(NamedTuple):
    url: str
    key_env: str


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}


class Endpoint(Section):
    """A bare string stands for `{url: ...}`, and a provider's name for its URL."""

    url: str
    # The environment variable that holds the key. The three providers have a default; others need no key.
    key_env: str | None = None
    concurrency: PositiveInt = 8
    retries: NonNegativeInt = 8
    timeout: PositiveFloat = 120.0
    # Larger pictures are scaled down to this many pixels before they are sent.
    max_side: PositiveInt | None = None
    # Whether a reply that stays empty is the model's answer, and not a failure.
    accept_empty: bool = False
    # More fields for each request, such as `reasoning_effort`.
    extra: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        if url in PROVIDERS:
            return PROVIDERS[url].url
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"must be {', '.join(PROVIDERS)} or a URL like http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                "is logged, so it may hold no password or query; name the key's variable in key_env"
            )
        return url.rstrip("/")

    @field_validator("key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError(
                "must be the name of an environment variable, in capitals, and not the key itself"
            )
        return name

    @field_validator("extra")
    @classmethod
    def _leaves_the_question_alone(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if fixed := extra.keys() & {"model", "messages", "stream", "n"}:
            raise ValueError(f"may not set {', '.join(sorted(fixed))}")
        return extra

    @model_validator(mode="after")
    def _key_stays_with_its_provider(self) -> "Endpoint":
        for name, provider in PROVIDERS.items():
            if self.key_env == provider.key_env and self.provider != name:
                raise ValueError(
                    f"{self.key_env} is sent only to {provider.url}. "
                    f"Put the key for {self.url} in a variable of its own"
                )
        return self

    @property
    def provider(self) -> str | None:
        origin = urlsplit(self.url)[:2]
        return next((name for name, known in PROVIDERS.items() if urlsplit(known.url)[:2] == origin), None)

    @property
    def key_variable(self) -> str | None:
        return self.key_env or (PROVIDERS[self.provider].key_env if self.provider else None)

    def key(self) -> str | None:
        """The key from the environment, or None for a server that needs none."""
        if self.key_variable is None:
            return None
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            state = "has spaces or characters that no key has" if key else "is not set"
            raise VsxError(
                f"{self.url} needs a key, and the environment variable {self.key_variable} {state}."
            )
        return key

    def identity(self) -> dict[str, Any]:
        """The settings that determine replies."""
        return self.model_dump(include={"url", "max_side", "accept_empty", "extra"})
