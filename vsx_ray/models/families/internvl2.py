"""InternVL2 and 2.5 from their original checkpoints, converted on load to transformers' InternVL."""

import json
from pathlib import Path
from typing import Any, ClassVar

import transformers as tf
from transformers.conversion_mapping import register_checkpoint_conversion_mapping
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from vsx_ray.errors import VsxError
from vsx_ray.models.families.internlm2_tokenizer import read_tokenizer
from vsx_ray.models.families.internvl import IMAGE_BACKEND, InternVL
from vsx_ray.models.families.internvl2_config import (
    INTERNLM2,
    QWEN2,
    language_model,
    native_config,
    tile_side,
    tile_tokens,
)
from vsx_ray.models.families.internvl2_weights import conversions
from vsx_ray.models.source import Source

IMAGE, END = "<IMG_CONTEXT>", "<|im_end|>"
_IMAGE_TOKENS = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": IMAGE}
_SYSTEM_2 = "你是由上海人工智能实验室联合商汤科技开发的书生多模态大模型，英文名叫InternVL, 是一个有用无害的人工智能助手。"  # noqa: E501, RUF001
_SYSTEM_2_5 = "你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"  # noqa: E501, RUF001
# By their names in config.json: the system message, and what ends a turn.
_TEMPLATES = {
    "internlm2-chat": (_SYSTEM_2, END),
    "Hermes-2": (_SYSTEM_2, END),
    "internvl2_5": (_SYSTEM_2_5, END + "\n"),
}


def chatml(image: str, ending: str, system: str | None = None) -> str:
    """A chat template. `system` opens a conversation that brings no system message of its own."""

    def text(content: str) -> str:
        return "{{ " + json.dumps(content, ensure_ascii=False) + " }}"

    opening = "" if system is None else text(f"<|im_start|>system\n{system}{ending}")
    return (
        "{% if messages[0].role != 'system' %}" + opening + "{% endif %}"
        "{% for turn in messages %}{{ '<|im_start|>' + turn.role + '\\n' }}"
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        "{% if part.type == 'image' %}" + text(image) + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}" + text(ending) + "{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )


class InternVL2Model(tf.InternVLForConditionalGeneration):
    """A class of its own only because transformers looks up a checkpoint's conversions by class name."""


register_checkpoint_conversion_mapping(InternVL2Model.__name__, conversions("mlp1"))


class InternVL2(InternVL):
    model_class: ClassVar[Any] = InternVL2Model
    language_models: ClassVar[tuple[str, ...]] = (INTERNLM2, QWEN2)
    # Whether InternLM2's `<s>` comes before a conversation.
    starts_with_bos: ClassVar[bool] = True

    @classmethod
    def settings(cls, source: Source) -> dict[str, Any]:
        """config.json, as the authors' code reads it. Refuses what transformers' classes cannot reproduce."""
        original = source.config
        needed = {"ps_version": "v2", "dynamic_image_size": True, "use_thumbnail": True}
        for key, value in needed.items():
            if original.get(key) != value:
                raise VsxError(
                    f"{source.name} has {key}: {original.get(key)} in its config.json. Only {value} is "
                    "supported, as in InternVL2 and 2.5."
                )
        if original.get("template") not in _TEMPLATES:
            raise VsxError(
                f"{source.name} uses the template {original.get('template')}. These are supported: "
                f"{', '.join(_TEMPLATES)}."
            )
        return original

    @classmethod
    def chat_template(cls, source: Source) -> str:
        system, ending = _TEMPLATES[source.config["template"]]
        own = source.config.get("system_message")
        return chatml(IMAGE + "\n", ending, system if own is None else own)

    @classmethod
    def turn_endings(cls, source: Source, ids: dict[str, int]) -> list[int]:
        return [ids[END]]

    @classmethod
    def load_config(cls, source: Source) -> Any:
        try:
            if (language := language_model(source.config)) not in cls.language_models:
                raise VsxError(
                    f"{source.name} is built on {language}. Only its sizes that are built on "
                    f"{' or '.join(cls.language_models)} are supported."
                )
            original = cls.settings(source)
            ids = {text: index for index, text in _added_tokens(source).items()}
            if original.get("image_token_index", ids[IMAGE]) != ids[IMAGE]:
                raise VsxError(f"{source.name}: config.json and the tokenizer give {IMAGE} different ids.")
            return tf.InternVLConfig(**native_config(original, ids[IMAGE], cls.turn_endings(source, ids)))
        except KeyError as error:
            raise VsxError(f"model.name: the config.json of {source.name} has no {error}.") from None

    @classmethod
    def from_pretrained(cls, source: Source, **options: Any) -> tuple[Any, dict[str, Any]]:
        model, report = super().from_pretrained(source, **options)
        # The authors' code does not read generation_config.json.
        stops = model.config.text_config.eos_token_id
        model.generation_config = tf.GenerationConfig(eos_token_id=stops, pad_token_id=stops[0])
        return model, report

    @classmethod
    def load_image_processor(cls, source: Source) -> Any:
        original = cls.settings(source)
        side = tile_side(original)
        # The authors resize with Pillow, and torchvision rounds some pixels the other way.
        return tf.GotOcr2ImageProcessorPil(
            size={"height": side, "width": side},
            image_mean=IMAGENET_DEFAULT_MEAN,
            image_std=IMAGENET_DEFAULT_STD,
            crop_to_patches=True,
            min_patches=original.get("min_dynamic_patch", 1),
            max_patches=original.get("max_dynamic_patch", 6),
        )

    @classmethod
    def load_processor(cls, source: Source) -> Any:
        cls.load_config(source)  # for its refusals
        # transformers' processor insists on a video token. No prompt holds it, so it needs no embedding.
        named: dict[str, Any] = {"extra_special_tokens": _IMAGE_TOKENS | {"video_token": "<video>"}}
        if language_model(source.config) == QWEN2:
            tokenizer: Any = tf.Qwen2Tokenizer.from_pretrained(**source.pretrained, **named)
        else:
            core = read_tokenizer(source.file("tokenizer.model"), _added_tokens(source), cls.starts_with_bos)
            tokenizer = tf.PreTrainedTokenizerFast(
                tokenizer_object=core,
                unk_token="<unk>",
                bos_token="<s>",
                eos_token="</s>",
                pad_token="</s>",
                **named,
            )
        return tf.InternVLProcessor(
            cls.load_image_processor(source),
            tokenizer,
            tf.InternVLVideoProcessor(),
            image_seq_length=tile_tokens(source.config),
            chat_template=cls.chat_template(source),
        )

    @classmethod
    def export(cls, source: Source, model: Any, processor: Any, folder: Path) -> None:
        """As an `-hf` checkpoint, which plain transformers loads."""
        model.save_pretrained(folder, save_original_format=False)
        model.config.architectures = [tf.InternVLForConditionalGeneration.__name__]
        model.config.update({IMAGE_BACKEND: "pil"})
        model.config.save_pretrained(folder)
        processor.save_pretrained(folder)


def _added_tokens(source: Source) -> dict[int, str]:
    file = source.file("tokenizer_config.json")
    try:
        listed = json.loads(file.read_bytes())["added_tokens_decoder"]
        added = {int(index): token["content"] for index, token in listed.items()}
    except ValueError, KeyError, TypeError:
        raise VsxError(f"model.name: {file} does not list the tokenizer's added tokens.") from None
    if lacking := {*_IMAGE_TOKENS.values(), "<|im_start|>", END} - set(added.values()):
        raise VsxError(f"model.name: {file} lacks {', '.join(sorted(lacking))}.")
    return added
