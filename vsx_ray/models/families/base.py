"""How an ordinary image-text-to-text model is loaded, prompted and encoded. Families override what differs."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from jinja2 import TemplateError
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from vsx_ray.data.record import Message, Part
from vsx_ray.errors import VsxError
from vsx_ray.models.source import Source
from vsx_ray.models.trie import Ints
from vsx_ray.models.turns import UserTurn, turns_of

# What a chat template, or a plugin's `render`, raises for turns that it was not written for.
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError, AttributeError, LookupError)


def marker(number: int) -> str:
    """Text to look for in a template's output. Printed as part of a list or as JSON, it no longer matches."""
    return f'\ue000"{number}\ue001'


class Family:
    """The class methods load a model. An instance holds a loaded one, or one without weights."""

    # Whether it is a candidate for the fast path; the probe has the last word.
    has_fast_path: ClassVar[bool] = False
    # Any subclass of `PreTrainedModel` will do.
    model_class: ClassVar[Any] = AutoModelForImageTextToText
    # Patterns for the tensors of a checkpoint that its authors' code does not use either.
    unused_tensors: ClassVar[tuple[str, ...]] = ()
    # The processor's outputs that `get_image_features` takes.
    image_inputs: ClassVar[tuple[str, ...]] = ("pixel_values",)
    # Variables of the chat template.
    template_options: ClassVar[dict[str, Any]] = {}
    # For a template that leads up to an answer in one way and to a reply in another: both get the reply's.
    answers_follow_opening: ClassVar[bool] = False
    # Whether a picture has the same features whatever else a prompt shows. If not, several take the plain path.
    encodes_pictures_apart: ClassVar[bool] = True
    # Whether `encode` takes the joined inputs of several pictures of one shape, and gives their rows in turn.
    encodes_in_batches: ClassVar[bool] = False
    # Whether a picture's tokens also see its later tokens.
    two_way_pictures: ClassVar[bool] = False
    # What follows a picture's last image token. A family without one counts that image token as the picture's end.
    closing_token: ClassVar[str | None] = None
    # Whether long tries may use FlexAttention, whose self-check covers only heads of the usual width.
    sparse_attention: ClassVar[bool] = True

    @classmethod
    def load_config(cls, source: Source) -> Any:
        is_native = source.config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        if "auto_map" in source.config and not (is_native or source.settings.trust_remote_code):
            raise VsxError(
                f"{source.name} needs to run code from its repository. If you trust it, set "
                "model.trust_remote_code: true; or use a checkpoint that transformers supports itself."
            )
        return AutoConfig.from_pretrained(**source.pretrained)

    @classmethod
    def from_config(cls, source: Source, config: Any) -> Any:
        """The model's modules. It is called on the `meta` device, and reads no weights."""
        if cls.model_class is AutoModelForImageTextToText:
            return cls.model_class.from_config(config, trust_remote_code=source.settings.trust_remote_code)
        return cls.model_class(config)

    @classmethod
    def from_pretrained(cls, source: Source, **options: Any) -> tuple[Any, dict[str, Any]]:
        """The model, and transformers' account of the tensors that were missing or left over."""
        return cls.model_class.from_pretrained(**source.pretrained, **options)

    @classmethod
    def load_processor(cls, source: Source) -> Any:
        return AutoProcessor.from_pretrained(**source.pretrained)

    @classmethod
    def export(cls, source: Source, model: Any, processor: Any, folder: Path) -> None:
        model.save_pretrained(folder)
        processor.save_pretrained(folder)

    @classmethod
    def decoder(cls, model: Any) -> Any:
        """The language model's layers, which turn embeddings into `last_hidden_state`."""
        return model.get_decoder()

    @classmethod
    def language_layers(cls, model: Any) -> dict[str, Any]:
        """The layers that are quantised, and that `lora_targets: [language]` adapts."""
        inside = set(cls.decoder(model).modules()) - {model.get_output_embeddings()}
        return {
            name: module
            for name, module in model.named_modules()
            if isinstance(module, nn.Linear) and module in inside
        }

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor = model, processor

    def render(self, parts: Sequence[Part], answer: str | None) -> str:
        """The conversation as text. Without an answer, it ends where the reply would start."""
        if not self.processor.chat_template:
            raise VsxError(f"{self.model.name_or_path} has no chat template. Use an instruction-tuned model.")
        messages = [self._message(turn) for turn in turns_of(parts, answer)]
        text = self.processor.apply_chat_template(
            messages, add_generation_prompt=answer is None, **self.template_options
        )
        if answer is not None and self.answers_follow_opening:
            return self.render(parts, None) + answer + text.rpartition(answer)[2]
        return text

    def _message(self, turn: UserTurn | Message) -> dict[str, Any]:
        if isinstance(turn, UserTurn):
            return {"role": "user", "content": list(map(_content, turn.parts))}
        return self.system_message(turn.text) if turn.role == "system" else _listed(turn)

    def system_message(self, text: str) -> dict[str, Any]:
        """A system turn in the form that the chat template reads."""
        return _listed(Message("system", text)) if self._lists_system else {"role": "system", "content": text}

    @cached_property
    def _lists_system(self) -> bool:
        """Whether the template reads a system turn as a list of parts. Some take only a string."""
        asked = {"role": "user", "content": [_content("Hello.")]}
        messages = [_listed(Message("system", marker(0))), asked]
        try:
            return marker(0) in self.processor.apply_chat_template(messages, **self.template_options)
        except TEMPLATE_ERRORS:
            return False

    def framed(self, text: str) -> str:
        """`text` with whatever the processor writes around a picture, if that can merge with its neighbours."""
        return text

    def stop_tokens(self) -> list[int]:
        stops = self.model.generation_config.eos_token_id
        return np.atleast_1d(self.processor.tokenizer.eos_token_id if stops is None else stops).tolist()

    def invocation_tokens(self) -> list[int] | None:
        """Where an adapter that starts after the image starts. None if this model cannot have one."""
        if self.closing_token:
            token = self.processor.tokenizer.get_added_vocab().get(self.closing_token)
        else:
            token = getattr(self.model.config, "image_token_id", None)
        return None if token is None else [token]

    def arrange(self, images: list[list[Any]]) -> list[Any]:
        """Each conversation's images, in the shape that the processor takes."""
        return images

    @property
    def placeholder(self) -> str:
        """The text that the processor replaces with a picture's tokens."""
        return str(self.processor.image_token)

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        """Pictures for which this is equal take as many tokens. `options` are the processor's."""
        return width, height

    def _patches(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return self.processor.image_processor.get_number_of_image_patches(height, width, dict(options))

    def expand(self, tokens: Ints, pictures: Sequence[Ints]) -> Ints:
        """`tokens` with each picture's own tokens where the processor would put them."""
        slots = np.flatnonzero(tokens == self.model.config.image_token_id).tolist()
        pieces, start = [], 0
        for slot, picture in zip(slots, pictures, strict=True):
            pieces += [tokens[start:slot], picture]
            start = slot + 1
        return np.concatenate([*pieces, tokens[start:]])

    def encode(self, inputs: dict[str, Tensor]) -> Tensor:
        """One picture's embeddings, a row for each of its image tokens."""
        return torch.cat([piece.flatten(0, -2) for piece in self.image_features(inputs).pooler_output])

    def image_features(self, inputs: dict[str, Tensor]) -> Any:
        wanted = {name: inputs[name] for name in self.image_inputs if name in inputs}
        return self.model.get_image_features(**wanted, return_dict=True)

    def decoder_inputs(self, features: Tensor, is_picture: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """The embeddings in rows that `encode` gave, and any other arguments that the decoder needs of them."""
        return features, {}

    @property
    def window(self) -> int | None:
        """How many tokens its `sliding_attention` layers see, if its decoder takes a mask for each kind."""
        return None

    def plain_reason(self, options: dict[str, Any]) -> str | None:
        """Why the fast path need not be probed, for faults that a probe could miss."""
        if not self.has_fast_path:
            return f"{self.model.config.model_type} is not one of the families with a fast path"
        text = self.model.config.get_text_config()
        unnamed = "sliding_attention" if getattr(text, "sliding_window", None) else "full_attention"
        kinds = set(getattr(text, "layer_types", None) or [unnamed])
        if kinds - {"full_attention"} - ({"sliding_attention"} if self.window else set()):
            return "not all its layers attend to the whole context"
        return None

    def grid(self, inputs: dict[str, Tensor]) -> list[int]:
        """Whatever `positions` needs to know of a picture."""
        return []

    def positions(self, tokens: Ints, grids: Sequence[list[int]]) -> Ints:
        """Each token's position, along the last axis."""
        return np.arange(len(tokens))

    def vision_tower(self) -> list[nn.Module]:
        """The modules that `lora_targets: [vision]` covers."""
        return list(self.model.get_encoder(modality="image").modules())

    def projector(self) -> list[nn.Module]:
        """The modules that `lora_targets: [projector]` covers."""
        others = {
            *self.vision_tower(),
            *self.decoder(self.model).modules(),
            self.model.get_output_embeddings(),
        }
        return [module for module in self.model.modules() if module not in others]


def _content(part: Part) -> dict[str, str]:
    return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}


def _listed(message: Message) -> dict[str, Any]:
    return {"role": message.role, "content": [_content(message.text)]}
