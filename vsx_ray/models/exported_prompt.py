"""Gives an exported model the system prompt that its adapter was trained with."""

import json
import logging
from pathlib import Path

from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Message, Picture
from vsx_ray.models.families.base import TEMPLATE_ERRORS, Family
from vsx_ray.models.rendering import Renderer
from vsx_ray.storage import Location

FILE = "system_prompt.txt"
_TEMPLATE_FILE = "chat_template.jinja"


def export_system_prompt(family: Family, system_prompt: str, folder: Path) -> None:
    """Makes it the default of the folder's chat template, where that gives the prompts that were trained on."""
    (folder / FILE).write_text(system_prompt, encoding="utf-8")
    saved = folder / _TEMPLATE_FILE
    if saved.exists() and (template := _template_with_default(family, system_prompt, folder)):
        saved.write_text(template, encoding="utf-8")
    else:
        logging.getLogger(__name__).warning(
            "The exported model has no chat template that can hold its system prompt. Send %s with every question.",
            FILE,
        )


def _template_with_default(family: Family, system_prompt: str, folder: Path) -> str | None:
    processor = family.processor
    if not isinstance(original := getattr(processor, "chat_template", None), str):
        return None
    parts = (Picture(Location.of(folder), Display(), "unread"), "What is this?")
    trained = Renderer(family).render((Message("system", system_prompt), *parts), None)
    default = json.dumps(family.system_message(system_prompt), ensure_ascii=False)
    opening = (
        "{% if messages[0].role != 'system' %}{% set messages = [" + default + "] + messages %}{% endif %}"
    )
    processor.chat_template = template = opening + original
    try:
        return template if family.render(parts, None) == trained else None
    except TEMPLATE_ERRORS:
        return None
    finally:
        processor.chat_template = original
