"""VideoLLaMA2-7B, from its original checkpoint. It sees a picture as a video in which nothing moves."""

import re
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any, TypedDict

from PIL import Image
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from torch import Tensor, nn
from transformers import (
    CLIPImageProcessorPil,
    LlavaConfig,
    LlavaForConditionalGeneration,
    PreTrainedTokenizerFast,
)

from vsx_ray.data.record import Message, Part
from vsx_ray.errors import VsxError
from vsx_ray.models.families.llava_like import (
    IMAGE_TOKEN,
    LlavaLike,
    Processor,
    language_config,
    read_json,
    text_messages,
)
from vsx_ray.models.families.sentencepiece_file import merges_of, read_model
from vsx_ray.models.source import Source
from vsx_ray.models.turns import split_system

# The authors' `mm_infer` sends this with every question, spaces and all.
_SYSTEM = (
    "You are a helpful, respectful and honest assistant. Always answer as helpfully as possible, "
    "while being safe.  Your answers should not include any harmful, unethical, racist, sexist, toxic, "
    "dangerous, or illegal content. Please ensure that your responses are socially unbiased and positive in "
    "nature.\nIf a question does not make any sense, or is not factually coherent, explain why instead of "
    "answering something not correct. If you don't know the answer to a question, please don't share false "
    "information."
)
# The checkpoint has this tower's weights, but only names it. LlavaConfig's default tower is the same one.
_TOWER = "clip-vit-large-patch14-336"
_FRAMES = 8


class _ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


def _convolution(before: int, after: int, side: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, side, padding=side // 2, groups=groups, bias=False)
    return nn.Sequential(OrderedDict(conv=convolution, bn=_ChannelNorm(after)))


class _Block(nn.Module):
    """A RegNet block: a depthwise convolution and a gate on each channel, between two pointwise ones."""

    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        self.conv1 = _convolution(before, width)
        self.conv2 = _convolution(width, width, side=3, groups=width)
        squeeze, excite = nn.Conv2d(width, before // 4, 1), nn.Conv2d(before // 4, width, 1)
        self.se = nn.Sequential(OrderedDict(fc1=squeeze, act=nn.SiLU(), fc2=excite, gate=nn.Sigmoid()))
        self.conv3 = _convolution(width, width)
        self.downsample = nn.Identity() if before == width else _convolution(before, width)

    def forward(self, frames: Tensor) -> Tensor:
        silu = nn.functional.silu
        hidden = silu(self.conv2(silu(self.conv1(frames))))
        gated = hidden * self.se(hidden.mean((2, 3), keepdim=True))
        return silu(self.conv3(gated) + self.downsample(frames))


def _stage(before: int, width: int) -> nn.Module:
    widths = enumerate([before, width, width, width], start=1)
    return nn.Sequential(OrderedDict((f"b{number}", _Block(own, width)) for number, own in widths))


class Connector(nn.Module):
    """Convolves each frame, halves time and space, and convolves again. Its weights have the checkpoint's names."""

    def __init__(self, vision_width: int, width: int, frames: int) -> None:
        super().__init__()
        self.frames = frames
        self.s1 = _stage(vision_width, width)
        self.sampler = nn.Sequential(nn.Conv3d(width, width, 2, stride=2, padding=1), nn.SiLU())
        self.s2 = _stage(width, width)
        self.readout = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, patches: Tensor) -> Tensor:
        """[pictures, patches, vision width] -> [pictures, tokens, width]"""
        side = round(patches.shape[1] ** 0.5)
        # All frames are the same up to here, so one stands for them.
        still = self.s1(patches.mT.unflatten(2, (side, side)))
        video = self.sampler(still[:, :, None].expand(-1, -1, self.frames, -1, -1))
        frames = self.s2(video.transpose(1, 2).flatten(0, 1))
        return self.readout(frames.movedim(1, -1).reshape(len(patches), -1, frames.shape[1]))


class VideoLlama2ForConditionalGeneration(LlavaForConditionalGeneration):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        widths = config.vision_config.hidden_size, config.text_config.hidden_size
        connector: Any = Connector(*widths, config.num_frames)
        self.model.multi_modal_projector = connector
        self.post_init()


class _NoOptions(TypedDict):
    pass


class Cropper:
    """Takes the square in the middle. The authors train on padded pictures, but ask about cropped ones."""

    valid_kwargs = _NoOptions

    def __init__(self, side: int) -> None:
        square = {"height": side, "width": side}
        self._clip = CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size=square)

    def __call__(self, images: list[Image.Image]) -> Tensor:
        return self._clip(images, return_tensors="pt")["pixel_values"]


class VideoLlama2Processor(Processor):
    def __init__(self, source: Source, config: Any) -> None:
        saved = read_json(source, "tokenizer_config.json")
        if not saved.get("chat_template"):
            raise VsxError(
                f"{source.name} has no chat template in tokenizer_config.json. Use the latest model.revision."
            )
        tokenizer = _read_tokenizer(source, saved["chat_template"])
        super().__init__(tokenizer, Cropper(config.vision_config.image_size))
        self.spaces_after_start: bool = saved.get("legacy") is not False
        self._expansion = IMAGE_TOKEN * config.image_seq_length

    def pictures(self, images: list[list[Image.Image]], **_: Any) -> tuple[dict[str, Tensor], list[str]]:
        shown = [image for own in images for image in own]
        return {"pixel_values": self.image_processor(shown)}, [self._expansion] * len(shown)


def _read_tokenizer(source: Source, chat_template: str) -> Any:
    """From tokenizer.model, which is the file that the authors read. It adds no start token."""
    pieces = read_model(source.file("tokenizer.model")).pieces
    ids = {one.piece: number for number, one in enumerate(pieces)}
    core = Tokenizer(BPE(ids, merges_of(pieces, ids), byte_fallback=True))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    core.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(left=1)]
    )
    special = {"unk_token": IMAGE_TOKEN, "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=chat_template, **special)


class VideoLlama2(LlavaLike):
    model_class = VideoLlama2ForConditionalGeneration
    tokenizer_files = ("tokenizer.model", "tokenizer_config.json")
    renamed = {
        r"^model\.vision_tower\.vision_tower\.vision_model\.": "model.vision_tower.",
        r"^model\.mm_projector\.": "model.multi_modal_projector.",
        r"^model\.embed_tokens\.": "model.language_model.embed_tokens.",
        r"^model\.layers\.": "model.language_model.layers.",
        r"^model\.norm\.": "model.language_model.norm.",
    }

    @classmethod
    def load_config(cls, source: Source) -> Any:
        original = source.config
        if (
            not str(original.get("mm_vision_tower")).rstrip("/").endswith(_TOWER)
            or original.get("mm_projector_type") != "stc_connector"
            or original.get("mm_vision_select_feature", "patch") != "patch"
            or original.get("tune_mm_mlp_adapter")
        ):
            raise VsxError(
                f"{source.name} is not built as VideoLLaMA2-7B is: a whole chat model, with the patches of "
                f"{_TOWER} and an stc_connector. No other kind can be loaded."
            )
        config: Any = LlavaConfig(
            vision_config=original.get("vision_config"),
            text_config=language_config(source, "mistral"),
            vision_feature_layer=original["mm_vision_select_layer"],
            image_token_index=0,  # sentencepiece's <unk>
        )
        config.num_frames = original.get("num_frames", _FRAMES)
        side = config.vision_config.image_size // config.vision_config.patch_size
        config.image_seq_length = (config.num_frames // 2 + 1) * (side // 2 + 1) ** 2
        return config

    @classmethod
    def load_processor(cls, source: Source) -> Any:
        return VideoLlama2Processor(source, cls.load_config(source))

    def render(self, parts: Sequence[Part], answer: str | None) -> str:
        system, rest = split_system(parts)
        turns = text_messages([Message("system", f"<<SYS>>\n{system or _SYSTEM}\n<</SYS>>"), *rest], answer)
        text = self.processor.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=answer is None
        )
        # The authors tokenise each side of a picture alone, and sentencepiece starts a text with a space.
        text = text.replace(IMAGE_TOKEN, f"{IMAGE_TOKEN} ")
        return re.sub("<s>|</s>(?!$)", r"\g<0> ", text) if self.processor.spaces_after_start else text

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return None  # every picture is cropped to one square
