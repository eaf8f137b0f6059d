"""The `model.endpoint` block: a model behind an OpenAI-compatible API."""

import os
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from vsx_ray.config.section import Section
from vsx_ray.errors import VsxError

# Stands in a record for a secret that was left out.
HIDDEN = "***"


class Provider(NamedTuple):
    url: str
    key_env: str


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}

# Names are compared in lower case and without punctuation, so that `X-Api-Key` and `apiKey` are found alike.
_SECRET_NAME = re.compile(
    r"(?:(?<!cache)key|(?<!bos)(?<!eos)(?<!pad)(?<!stop)token|apikeys|keyid|auth|bearer|pass|pwd|jwt|sig)$"
    r"|secret|passw|passphrase|credential|authorization|cookie|signature"
)
_SECRET_VALUE = re.compile(
    r"^(?i:bearer|basic) \S{8,}$|^(?:sk-|hf_|AIza|AKIA)\S{8}|://\S*@|(?i:[?&][\w-]*(?:key|token|password|sig)=)"
)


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
    # How finely the provider looks at a picture, and bills for it. Its own default applies unless this is set.
    detail: Literal["low", "high", "original", "auto"] | None = None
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
    def _harmless_fields(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if fixed := extra.keys() & {"model", "messages", "stream", "n"}:
            raise ValueError(f"may not set {', '.join(sorted(fixed))}")
        if secrets := list(secrets_in(extra)):
            raise ValueError(
                f"is written into reports, so it may hold no secret, and {', '.join(secrets)} looks like one. "
                "Put the key in an environment variable, and name that variable in model.endpoint.key_env"
            )
        return extra

    @model_validator(mode="after")
    def _key_stays_with_its_provider(self) -> Endpoint:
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
        # An unset `detail` is left out, as it is in the keys of the replies that 0.2.0 stored.
        detail = {"detail": self.detail} if self.detail else {}
        return self.model_dump(include={"url", "max_side", "accept_empty", "extra"}) | detail


def secrets_in(value: JsonValue, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The dotted names of the fields that hold a secret, by their name or by the look of their value."""
    name = re.sub(r"[\W_]", "", path[-1].casefold()) if path else ""
    # A JSON schema lists the names of a reply's fields under `properties`.
    named = (
        _SECRET_NAME.search(name) and path[-2:-1] != ("properties",) and not isinstance(value, bool | None)
    )
    if named or (isinstance(value, str) and _SECRET_VALUE.search(value)):
        yield ".".join(path)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from secrets_in(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from secrets_in(inner, path)
