"""MiniCPM-Llama3-V 2.5, from its original checkpoint: slices of a picture, each resampled to a few tokens."""

import json
import math
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import normalize, to_tensor
from transformers import (
    AddedToken,
    LlavaConfig,
    LlavaForConditionalGeneration,
    LlavaModel,
    PreTrainedTokenizerFast,
)
from transformers.modeling_outputs import BaseModelOutputWithPooling

from vsx_ray.data.record import Part
from vsx_ray.errors import VsxError
from vsx_ray.models.families.llava_like import (
    IMAGE_TOKEN,
    LlavaLike,
    Processor,
    language_config,
    read_json,
    text_messages,
)
from vsx_ray.models.source import Source

_END, _END_OF_TURN = "<|end_of_text|>", "<|eot_id|>"
_SLICER_FILE = "preprocessor_config.json"
_HEAD_WIDTH = 128


class SlicerOptions(TypedDict, total=False):
    max_slice_nums: int


@dataclass
class Slicer:
    """Cuts a picture into an overview and, if it is large, a grid of slices. Sizes are (width, height)."""

    valid_kwargs: ClassVar = SlicerOptions
    # These are the keys of preprocessor_config.json.
    max_slice_nums: int
    scale_resolution: int
    patch_size: int
    image_feature_size: int
    norm_mean: list[float]
    norm_std: list[float]

    def __post_init__(self) -> None:
        if type(self.max_slice_nums) is not int or self.max_slice_nums < 1:
            raise VsxError(
                f"model.processor.max_slice_nums must be a whole number from 1, not {self.max_slice_nums!r}."
            )

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """Columns and rows of slices, the closest in shape to the picture. A small one has none."""
        ideal = min(math.ceil(width * height / self.scale_resolution**2), self.max_slice_nums)
        counts = range(max(ideal - 1, 2), min(ideal + 1, self.max_slice_nums) + 1) if ideal > 1 else []
        grids = [(n, count // n) for count in counts for n in range(1, count + 1) if count % n == 0]
        shape = math.log(width / height)
        return min(grids, key=lambda grid: abs(shape - math.log(grid[0] / grid[1])), default=(0, 0))

    def views(self, image: Image.Image) -> list[Image.Image]:
        """The overview, and then the slices row by row."""
        views = [image.resize(self._fitted(*image.size), Image.Resampling.BICUBIC)]
        columns, rows = self.grid(*image.size)
        if columns:
            width, height = self._fitted(_steps(image.width, columns), _steps(image.height, rows))
            whole = image.resize((width * columns, height * rows), Image.Resampling.BICUBIC)
            corners = [(column * width, row * height) for row in range(rows) for column in range(columns)]
            views += [whole.crop((left, top, left + width, top + height)) for left, top in corners]
        return views

    def patches(self, view: Image.Image) -> Tensor:
        """[rows, columns, 3, patch, patch]"""
        pixels, side = normalize(to_tensor(view), self.norm_mean, self.norm_std), self.patch_size
        return pixels.unfold(1, side, side).unfold(2, side, side).permute(1, 2, 0, 3, 4)

    def text(self, image: Image.Image) -> str:
        view = f"<image>{IMAGE_TOKEN * self.image_feature_size}</image>"
        columns, rows = self.grid(*image.size)
        lines = "\n".join([view * columns] * rows)
        return f"{view}<slice>{lines}</slice>" if lines else view

    def _fitted(self, width: int, height: int) -> tuple[int, int]:
        """The same shape in whole patches, with about the area of a square of `scale_resolution`."""
        ratio, side = width / height, self.patch_size
        fitted = int(self.scale_resolution / math.sqrt(ratio))
        return _steps(int(fitted * ratio), side) * side, _steps(fitted, side) * side


def _steps(length: int, step: int) -> int:
    return max(round(length / step), 1)


class MiniCPMProcessor(Processor):
    def pictures(
        self, images: list[list[Image.Image]], **options: Any
    ) -> tuple[dict[str, Tensor], list[str]]:
        slicer = replace(self.image_processor, **options)
        patches, sizes = [], []
        for own in filter(None, images):
            views = [slicer.patches(view) for image in own for view in slicer.views(image)]
            # The authors pad a prompt's views with zeros to one length, and their tower attends to those too.
            length = max(view.shape[0] * view.shape[1] for view in views)
            patches += [view.flatten(0, 1) for view in views]
            sizes += [(*view.shape[:2], length) for view in views]
        inputs = {"pixel_values": torch.cat(patches), "image_sizes": torch.tensor(sizes)}
        return inputs, [slicer.text(image) for own in images for image in own]


class Resampler(nn.Module):
    """Learnt queries attend once to a view's patches. Its weights have the checkpoint's names."""

    def __init__(self, queries: int, vision_width: int, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.empty(queries, width))
        self.kv_proj = nn.Linear(vision_width, width, bias=False)
        self.ln_q, self.ln_kv, self.ln_post = (nn.LayerNorm(width, eps=1e-6) for _ in range(3))
        self.attn = _Heads(width)
        self.proj = nn.Parameter(torch.empty(width, width))

    def forward(self, patches: Tensor) -> Tensor:
        """[rows, columns, vision width] -> [queries, width]"""
        values = self.ln_kv(self.kv_proj(patches))
        keys = values + _waves(values).to(values.dtype)
        seen = self.attn(self.ln_q(self.query), keys.flatten(0, 1), values.flatten(0, 1))
        return self.ln_post(seen) @ self.proj


class _Heads(nn.Module):
    """nn.MultiheadAttention never calls its `out_proj`, so an adapter on that would do nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.in_proj_weight = nn.Parameter(torch.empty(3 * width, width))
        self.in_proj_bias = nn.Parameter(torch.empty(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, *inputs: Tensor) -> Tensor:
        projections = zip(inputs, self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3), strict=True)
        query, key, value = (
            nn.functional.linear(*projection).unflatten(1, (-1, _HEAD_WIDTH)).transpose(0, 1)
            for projection in projections
        )
        seen = nn.functional.scaled_dot_product_attention(query, key, value)
        return self.out_proj(seen.transpose(0, 1).flatten(1))


def _waves(patches: Tensor) -> Tensor:
    """Sines and cosines of each patch's column, and then of its row: [rows, columns, width]."""
    (rows, columns, width), device = patches.shape, patches.device
    rates = 10000 ** -(torch.arange(width // 4, device=device) / (width // 4))
    angles = torch.arange(max(rows, columns), device=device)[:, None] * rates
    waves = torch.cat([angles.sin(), angles.cos()], dim=1)
    return torch.cat(torch.broadcast_tensors(waves[None, :columns], waves[:rows, None]), dim=2)


class MiniCPMModel(LlavaModel):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        widths = config.vision_config.hidden_size, config.text_config.hidden_size
        self.multi_modal_projector: Any = Resampler(config.image_seq_length, *widths)

    def get_image_features(self, pixel_values: Tensor, image_sizes: Tensor, **_: Any) -> Any:
        """`pixel_values` are all views' patches. `image_sizes` has each view's rows, columns and padded length."""
        sizes = image_sizes.tolist()
        views = pixel_values.split([rows * columns for rows, columns, _ in sizes])
        features: Any = [
            self.multi_modal_projector(self._read(patches, length).unflatten(0, (rows, columns)))
            for patches, (rows, columns, length) in zip(views, sizes, strict=True)
        ]
        return BaseModelOutputWithPooling(pooler_output=features)

    def _read(self, patches: Tensor, length: int) -> Tensor:
        """The tower was trained on a view as a single row of patches."""
        tower, embeddings = self.vision_tower, self.vision_tower.embeddings
        padded = torch.cat([patches, patches.new_zeros(length - len(patches), *patches.shape[1:])])
        hidden = embeddings.patch_embedding(padded.to(tower.dtype)).flatten(1)
        # Rounded as transformers 4.40 did. Today's tower puts some patches in the next bucket.
        bucket = 1 / embeddings.num_patches_per_side
        places = torch.arange(0, 1 - 1e-6, float(1 / torch.tensor(length)))
        positions = torch.bucketize(places, torch.arange(bucket, 1.0, bucket), right=True)
        hidden = hidden + embeddings.position_embedding(positions.to(hidden.device))
        hidden = tower.encoder(inputs_embeds=hidden[None]).last_hidden_state
        return tower.post_layernorm(hidden[0, : len(patches)])


class MiniCPMForConditionalGeneration(LlavaForConditionalGeneration):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = MiniCPMModel(config)
        self.post_init()


class MiniCPM(LlavaLike):
    model_class = MiniCPMForConditionalGeneration
    image_inputs = ("pixel_values", "image_sizes")
    encodes_pictures_apart = False
    closing_token = "</image>"
    tokenizer_files = ("tokenizer.json", "tokenizer_config.json")
    renamed = {
        r"^llm\.model\.": "model.language_model.",
        r"^llm\.lm_head\.": "lm_head.",
        r"^vpm\.": "model.vision_tower.",
        r"^resampler\.": "model.multi_modal_projector.",
    }

    @classmethod
    def load_config(cls, source: Source) -> Any:
        original = source.config
        vision = original.get("vision_config") or {}
        # Every MiniCPM-V has this model_type, but only 2.5 has this tower, and all of its layers.
        if vision.get("model_type") != "idefics2" or original.get("drop_vision_last_layer", True):
            raise VsxError(
                f"{source.name} is not MiniCPM-Llama3-V 2.5, the only MiniCPM-V that loads from its original "
                "checkpoint. Serve it, and set model.endpoint."
            )
        added = read_json(source, "tokenizer_config.json")["added_tokens_decoder"]
        ids = {token["content"]: int(number) for number, token in added.items()}
        return LlavaConfig(
            vision_config=vision | {"model_type": "idefics3_vision"},  # the same, and known to AutoModel
            text_config=language_config(source, "llama"),
            image_token_index=ids[IMAGE_TOKEN],
            image_seq_length=original["query_num"],
        )

    @classmethod
    def load_processor(cls, source: Source) -> Any:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(
            **source.pretrained,
            pad_token=_END,
            # The authors' replies have no space before punctuation.
            clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output=True,
        )
        # The authors pad with "!", which splits it from its neighbours. Here it does that, and is still text.
        tokenizer.add_tokens(AddedToken("!", special=False))
        saved = read_json(source, _SLICER_FILE)
        slicer = Slicer(**{field.name: saved[field.name] for field in fields(Slicer)})
        return MiniCPMProcessor(tokenizer, slicer)

    @classmethod
    def export(cls, source: Source, model: Any, processor: Any, folder: Path) -> None:
        super().export(source, model, processor, folder)
        settings = read_json(source, _SLICER_FILE) | asdict(processor.image_processor)
        (folder / _SLICER_FILE).write_text(json.dumps(settings, indent=2))

    def stop_tokens(self) -> list[int]:
        # The checkpoint's generation config has only the first.
        return self.processor.tokenizer.convert_tokens_to_ids([_END, _END_OF_TURN])

    def render(self, parts: Sequence[Part], answer: str | None) -> str:
        tokenizer = self.processor.tokenizer
        # The authors keep any start token that the tokenizer adds, although the template writes one too.
        start = tokenizer.decode(tokenizer.encode(""))
        # This template opens a reply after the last turn, whoever spoke it.
        prompt = start + tokenizer.apply_chat_template(text_messages(parts), tokenize=False)
        return prompt if answer is None else prompt + answer + _END_OF_TURN

    def tiling(self, width: int, height: int, options: dict[str, Any]) -> Hashable:
        return replace(self.processor.image_processor, **options).grid(width, height)

    def vision_tower(self) -> list[nn.Module]:
        return list(self.model.model.vision_tower.modules())
