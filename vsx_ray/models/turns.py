"""A prompt's parts as the turns of a conversation, for local and served models alike. Loads no torch."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from vsx_ray.data.record import Message, Part, Picture


class UserTurn(NamedTuple):
    parts: tuple[str | Picture, ...]


def turns_of(parts: Sequence[Part], answer: str | None = None) -> list[UserTurn | Message]:
    """`answer` is the assistant's reply to the last turn."""
    turns: list[UserTurn | Message] = []
    for is_message, same in groupby(parts, lambda part: isinstance(part, Message)):
        if is_message:
            turns += [part for part in same if isinstance(part, Message)]
        else:
            turns.append(UserTurn(tuple(part for part in same if not isinstance(part, Message))))
    return turns if answer is None else [*turns, Message("assistant", answer)]


def split_system(parts: Sequence[Part]) -> tuple[str | None, tuple[Part, ...]]:
    """The text of the system turn that opens a prompt, if one does, and the rest."""
    if parts and isinstance(parts[0], Message) and parts[0].role == "system":
        return parts[0].text, tuple(parts[1:])
    return None, tuple(parts)


def with_system_prompt(parts: Sequence[Part], system_prompt: str | None) -> tuple[Part, ...]:
    """A prompt's own system turn follows `model.system_prompt` after a blank line, unless they are the same."""
    if not system_prompt:
        return tuple(parts)
    own, rest = split_system(parts)
    is_repeated = own is None or own.strip() == system_prompt.strip()
    return (Message("system", system_prompt if is_repeated else f"{system_prompt}\n\n{own}"), *rest)
