"""Renders prompts through a family, and sees to it that its template loses no turn."""

from collections.abc import Sequence
from dataclasses import replace

from vsx_ray.data.record import Message, Part, Picture
from vsx_ray.errors import VsxError
from vsx_ray.models.families.base import TEMPLATE_ERRORS, Family, marker
from vsx_ray.models.turns import split_system


class Renderer:
    """Templates drop or garble a turn without an error, so each new sequence of roles is tried with markers."""

    def __init__(self, family: Family) -> None:
        self._family = family
        # By sequence of roles: whether the system turn has to go into the user's.
        self._moves_system: dict[tuple[str | type, ...], bool] = {}

    def render(self, parts: Sequence[Part], answer: str | None) -> str:
        if any(isinstance(part, Message) for part in parts):
            roles = tuple(part.role if isinstance(part, Message) else type(part) for part in parts)
            if roles not in self._moves_system:
                self._moves_system[roles] = self._must_move_system(parts)
            if self._moves_system[roles]:
                parts = _system_as_user(parts)
        return self._family.render(parts, answer)

    def _must_move_system(self, parts: Sequence[Part]) -> bool:
        marked = [_marked(part, marker(number)) for number, part in enumerate(parts)]
        markers = [marker(number) for number, part in enumerate(parts) if not isinstance(part, Picture)]
        system, rest = split_system(marked)
        if self._fault(marked, markers) is None and not (system and self._says_as_assistant(system, rest)):
            return False
        if fault := self._fault(_system_as_user(marked), markers):
            raise VsxError(
                f"{self._family.model.name_or_path} cannot be shown this conversation: its chat template {fault}. "
                "Give each question without its earlier turns, or use another model."
            )
        return True

    def _fault(self, parts: Sequence[Part], markers: Sequence[str]) -> str | None:
        # Some templates keep a turn only before a reply, or only before a written answer.
        for answer in (None, "Yes."):
            try:
                text = self._family.render(parts, answer)
            except TEMPLATE_ERRORS as error:
                return f"fails with {error!r}"
            if any(text.count(one) != 1 for one in markers):
                return "leaves out or garbles a turn"
        return None

    def _says_as_assistant(self, system: str, rest: Sequence[Part]) -> bool:
        """Whether the template takes every role but the user's for the assistant's."""
        try:
            spoken = self._family.render([Message("assistant", system), *rest], None)
        except TEMPLATE_ERRORS:
            return False
        return spoken == self._family.render([Message("system", system), *rest], None)


def _marked(part: Part, text: str) -> Part:
    if isinstance(part, Picture):
        return part
    return replace(part, text=text) if isinstance(part, Message) else text


def _system_as_user(parts: Sequence[Part]) -> tuple[Part, ...]:
    """The system turn opens the user's first, as it does in Gemma's own template."""
    system, rest = split_system(parts)
    return rest if system is None else (f"{system}\n\n", *rest)
