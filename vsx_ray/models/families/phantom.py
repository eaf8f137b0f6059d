"""Phantom-7B from its original checkpoint: InternVL2 with another attention and a shorter prompt."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import transformers as tf
from transformers.conversion_mapping import register_checkpoint_conversion_mapping

from vsx_ray.models.families import phantom_attention
from vsx_ray.models.families.internvl2 import END, IMAGE, InternVL2, chatml
from vsx_ray.models.families.internvl2_config import INTERNLM2
from vsx_ray.models.families.internvl2_weights import conversions
from vsx_ray.models.source import Source

# The original layout has no file for image options, so an export keeps its own under this key of config.json.
_IMAGE_PROCESSOR = "vsx_image_processor"


class PhantomModel(tf.InternVLForConditionalGeneration):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        phantom_attention.install(self.model.language_model)


_ADDED = {rf"attention\.{name}_": f"self_attn.{name}_" for name in ("xattn", "gating")}
register_checkpoint_conversion_mapping(PhantomModel.__name__, conversions("vision_proj", _ADDED))


class Phantom(InternVL2):
    model_class = PhantomModel
    language_models = (INTERNLM2,)
    starts_with_bos = False
    sparse_attention = False

    @classmethod
    def settings(cls, source: Source) -> dict[str, Any]:
        # The authors' code has these written in, whatever config.json says.
        return source.config | {"min_dynamic_patch": 1, "max_dynamic_patch": 6, "select_layer": -1}

    @classmethod
    def chat_template(cls, source: Source) -> str:
        return chatml(IMAGE, END)

    @classmethod
    def turn_endings(cls, source: Source, ids: dict[str, int]) -> list[int]:
        own = np.atleast_1d(source.config.get("eos_token_id") or []).tolist()
        return list(dict.fromkeys([ids[END], *own]))

    @classmethod
    def load_image_processor(cls, source: Source) -> Any:
        if _IMAGE_PROCESSOR in source.config:
            return tf.GotOcr2ImageProcessorPil.from_dict(source.config[_IMAGE_PROCESSOR])
        return super().load_image_processor(source)

    @classmethod
    def export(cls, source: Source, model: Any, processor: Any, folder: Path) -> None:
        """In the original layout, for us and for the authors' code. transformers has no class for it."""
        model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        for name in ("tokenizer.model", "tokenizer_config.json"):
            shutil.copyfile(source.file(name), folder / name)
        config = source.config | {
            "torch_dtype": str(model.dtype).removeprefix("torch."),
            _IMAGE_PROCESSOR: json.loads(processor.image_processor.to_json_string()),
        }
        (folder / "config.json").write_text(json.dumps(config, indent=2))
