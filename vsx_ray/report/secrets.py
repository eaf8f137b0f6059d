"""Keeping passwords and keys out of what is stored or shown, since records and reports get passed around."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from vsx_ray.config.endpoint import HIDDEN, secrets_in

# `user:password@` runs to the last @, since a password may hold @ or /. A path with an @ has no colon before it.
_USER = r"(?<=://)([^/\s:]*:{0}*|[^/\s]*)(?=@)"
_QUERY = r"(?i)[?&;][\w.-]*(?:passw|pwd|secret|token|key|sig|credential|auth|odbc_connect)[\w.-]*=([^&{0}]*)"
# In a sentence a URI ends at a space. In a setting it does not.
_IN_SENTENCE = re.compile(_QUERY.format(r"\s")), re.compile(_USER.format(r"\S"))
_IN_SETTING = re.compile(_QUERY.format("")), re.compile(_USER.format("."))
_URI_SETTING = re.compile(r"(?:[\w.]+=)?[\w+]+://")
# A shorter piece of a secret would also match ordinary words.
_SHORTEST_PIECE = 3


def without_secrets(text: str, settings: Any = None) -> str:
    """Hides the secrets of every URI, and any piece of a secret in `settings`, which an error may quote."""
    if "://" in text or "?" in text:
        for pattern in _IN_SENTENCE:
            text = pattern.sub(_hide, text)
    pieces = {
        piece for secret in _secrets_of(settings) for piece in (secret, *re.split(r"[/@:?#\s]", secret))
    }
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_PIECE:
            text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", HIDDEN, text)
    return text


def settings_without_secrets(value: Any, path: tuple[str, ...] = ()) -> Any:
    """For one setting or a block of them, nested or dotted."""
    if isinstance(value, dict):
        return {
            key: settings_without_secrets(one, (*path, *str(key).split("."))) for key, one in value.items()
        }
    if isinstance(value, list):
        return [settings_without_secrets(one, path) for one in value]
    if _is_request_secret(value, path):
        return HIDDEN
    if isinstance(value, str) and "://" in value:
        for pattern in _IN_SETTING if _URI_SETTING.match(value) else _IN_SENTENCE:
            value = pattern.sub(_hide, value)
    return value


def command_without_secrets(command: str, settings: Any) -> str:
    """An override can hold a secret in any of YAML's forms, so those of the settings are looked for as they are."""
    words = command.split()
    with suppress(ValueError):
        words = shlex.split(command)
    hidden = words
    for secret in sorted(_secrets_of(settings), key=len, reverse=True):
        hidden = [re.sub(rf"(?<=[=:,\s\['\"]){re.escape(secret)}(?![\w/.])", HIDDEN, word) for word in hidden]
    hidden = settings_without_secrets(hidden)
    return command if hidden == words else shlex.join(hidden)


def _hide(found: re.Match[str]) -> str:
    return found[0].removesuffix(found[1]) + HIDDEN


def _is_request_secret(value: Any, path: tuple[str, ...]) -> bool:
    """Sweep files may no longer hold a key under `endpoint.extra`, but stored records do."""
    if "endpoint" not in path or "extra" not in path:
        return False
    inner = path[path.index("extra") + 1 :]
    return any(any(secrets_in(value, inner[:depth])) for depth in range(1, len(inner) + 1))


def _secrets_of(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, dict):
        for key, one in value.items():
            yield from _secrets_of(one, (*path, *str(key).split(".")))
    elif isinstance(value, list):
        for one in value:
            yield from _secrets_of(one, path)
    elif _is_request_secret(value, path):
        yield from filter(None, [str(value)])
    elif isinstance(value, str):
        query, user = _IN_SETTING
        users = user.findall(query.sub(_hide, value))
        yield from filter(None, [*query.findall(value), *(one.split(":", 1)[-1] for one in users)])
