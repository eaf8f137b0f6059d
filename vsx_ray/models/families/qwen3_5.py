"""Qwen3.5, asked with its thinking turned off."""

from typing import Any, ClassVar

from vsx_ray.models.families.qwen2_vl import Qwen2VL


class Qwen35(Qwen2VL):
    # Most of its layers have linear attention, which ignores a mask, so a trie's branches would see each other.
    has_fast_path = False
    # Its template writes an answer after an empty thought, but by default opens a reply inside one.
    template_options: ClassVar[dict[str, Any]] = {"enable_thinking": False}

    def stop_tokens(self) -> list[int]:
        # A checkpoint without generation_config.json would stop at the end of a document, not of a turn.
        return list(dict.fromkeys([self.processor.tokenizer.eos_token_id, *super().stop_tokens()]))
