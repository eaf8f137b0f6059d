"""Image features, encoded once and kept under a hash of the model, the preprocessing and the pixels."""

import random
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from vsx_ray.data.record import Picture
from vsx_ray.models.chat import Chat
from vsx_ray.models.families.base import Family
from vsx_ray.models.memory import halving
from vsx_ray.models.source import feature_file
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints
from vsx_ray.storage import FORMAT_VERSION, Location

_PICTURES_IN_MEMORY = 64
# A large picture's features take 50 MB or more with Qwen3-VL or LLaVA-OneVision.
_BYTES_IN_MEMORY = 1e9


@dataclass(frozen=True)
class PictureTokens:
    """The tokens that stand for a picture, and what its positions depend on."""

    ids: Ints
    grid: list[int]


class Features:
    def __init__(self, family: Family, chat: Chat, folder: Location | None) -> None:
        self._family, self._chat = family, chat
        # Set while an adapter changes the vision side: nothing may then be read from or kept in the cache.
        self.live = False
        self._folders = [folder] if folder else []
        if folder and not folder.is_local:
            self._folders.insert(0, Location.of(tempfile.gettempdir()) / "vsx-features" / folder.name)
        self._known: dict[str, PictureTokens] = {}
        # From the least to the most recently used.
        self._recent: dict[Picture, dict[str, Tensor]] = {}

    def encode_missing(
        self, pictures: Iterable[Picture], on_encoded: Callable[[], None] = lambda: None
    ) -> None:
        """Workers that need the same pictures share this work: each goes in its own order, and looks first."""
        unseen = [picture for picture in set(pictures) if picture.key not in self._known]
        random.SystemRandom().shuffle(unseen)
        for picture in unseen if self._folders and not self.live else []:
            if not feature_file(self._folders[-1], picture).exists():
                self.tokens_of(picture)
                on_encoded()

    def tokens_of(self, picture: Picture) -> PictureTokens:
        if picture.key not in self._known:
            (entry,) = halving(self._entries, [picture], lambda one: f"the image {one.file}")
            self._known[picture.key] = PictureTokens(
                entry["tokens"].numpy().astype(np.int64), entry["grid"].tolist()
            )
        return self._known[picture.key]

    def embeddings(self, picture: Picture) -> Tensor:
        if self.live:
            return self._family.encode(self._chat.picture_inputs(picture))
        return to_device(self._stored(picture)["embeddings"], self._family.model.device)

    def _entries(self, pictures: Sequence[Picture]) -> list[dict[str, Tensor]]:
        if self.live:
            return [self._describe(self._chat.picture_inputs(picture)) for picture in pictures]
        return list(map(self._stored, pictures))

    def _describe(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        grid = torch.tensor(self._family.grid(inputs), dtype=torch.int64)
        return {"tokens": inputs["input_ids"][0].cpu(), "grid": grid}

    def _stored(self, picture: Picture) -> dict[str, Tensor]:
        recent = self._recent
        recent[picture] = entry = recent.pop(picture, None) or self._read_or_encode(picture)
        while (
            len(recent) > _PICTURES_IN_MEMORY
            or sum(one["embeddings"].nbytes for one in recent.values()) > _BYTES_IN_MEMORY
        ):
            del recent[next(iter(recent))]
        return entry

    def _read_or_encode(self, picture: Picture) -> dict[str, Tensor]:
        lacking = []
        for folder in self._folders:
            try:
                content = feature_file(folder, picture).read()
                entry = safetensors.torch.load(content)
                break
            except (FileNotFoundError, SafetensorError):  # a damaged file is encoded again
                lacking.append(folder)
        else:
            inputs = self._chat.picture_inputs(picture)
            # Without autocast, so that the features do not depend on who asked for them first.
            with torch.no_grad(), torch.autocast(self._family.model.device.type, enabled=False):
                entry = self._describe(inputs) | {
                    "embeddings": self._family.encode(inputs).cpu().contiguous()
                }
            content = safetensors.torch.save(entry, {"format_version": str(FORMAT_VERSION)})
        for folder in lacking:
            feature_file(folder, picture).write(content)
        return entry
