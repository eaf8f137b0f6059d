"""Image features, encoded once and kept under a hash of the model, the preprocessing and the pixels."""

import itertools
import random
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from vsx_ray.data.record import Picture
from vsx_ray.models import encoder
from vsx_ray.models.chat import Chat
from vsx_ray.models.encoder import Entry, Inputs
from vsx_ray.models.families.base import Family
from vsx_ray.models.source import feature_file
from vsx_ray.models.transfer import to_device
from vsx_ray.models.trie import Ints
from vsx_ray.storage import FORMAT_VERSION, Location

# Pictures encoded together, and pictures that threads read meanwhile. One picture keeps a CPU busy.
_AT_ONCE = {"cpu": (1, 0), "cuda": (8, 8)}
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
        # By key, from the least to the most recently used.
        self._recent: dict[str, Entry] = {}

    @contextmanager
    def transient(self, folder: Location) -> Iterator[None]:
        """For pictures that are seen once: inside the block their features go to `folder`, which is then deleted."""
        kept, self._folders = self._folders, [folder]
        try:
            yield
        finally:
            self._folders = kept
            self._known.clear()
            folder.delete()

    def encode_missing(
        self, pictures: Iterable[Picture], on_encoded: Callable[[], None] = lambda: None
    ) -> None:
        """Workers that need the same pictures share this work: each goes in its own order, and looks first."""
        if self.live or not self._folders:
            return
        size, count = _AT_ONCE[self._family.model.device.type]
        # What shares a batch moves the rounding, so the groups are the same for every worker.
        seen = self._known.keys() | self._recent.keys()
        unseen = sorted({one for one in pictures if one.key not in seen}, key=lambda one: one.key)
        groups = [unseen[start : start + size] for start in range(0, len(unseen), size)]
        random.SystemRandom().shuffle(groups)
        with ThreadPoolExecutor(max(count, 1)) as pool:
            read = _ahead(pool, self._inputs_if_missing, itertools.chain(*groups), count)
            for group in groups:
                missing = {picture: inputs for picture in group if (inputs := next(read))}
                encoded = dict(encoder.encode(self._family, missing))
                for _ in pool.map(self._write, encoded, encoded.values()):
                    on_encoded()
                for picture, entry in encoded.items():
                    self._keep(picture, entry)

    def tokens_of(self, picture: Picture) -> PictureTokens:
        if picture.key not in self._known:
            if self.live:
                self._note(picture, encoder.describe(self._family, self._chat.picture_inputs(picture)))
            else:
                self._stored(picture)
        return self._known[picture.key]

    def embeddings(self, picture: Picture) -> Tensor:
        if self.live:
            return encoder.embed(self._family, [self._chat.picture_inputs(picture)])
        return to_device(self._stored(picture)["embeddings"], self._family.model.device)

    def _inputs_if_missing(self, picture: Picture) -> Inputs | None:
        return (
            None if feature_file(self._folders[-1], picture).exists() else self._chat.picture_inputs(picture)
        )

    def _stored(self, picture: Picture) -> Entry:
        entry = self._recent.pop(picture.key, None) or self._read_or_encode(picture)
        self._keep(picture, entry)
        return entry

    def _note(self, picture: Picture, entry: Entry) -> None:
        if picture.key not in self._known:
            ids = entry["tokens"].numpy().astype(np.int64)
            self._known[picture.key] = PictureTokens(ids, entry["grid"].tolist())

    def _keep(self, picture: Picture, entry: Entry) -> None:
        self._note(picture, entry)
        recent = self._recent
        recent[picture.key] = entry
        while (
            len(recent) > _PICTURES_IN_MEMORY
            or sum(one["embeddings"].nbytes for one in recent.values()) > _BYTES_IN_MEMORY
        ):
            del recent[next(iter(recent))]

    def _read_or_encode(self, picture: Picture) -> Entry:
        lacking = []
        for folder in self._folders:
            try:
                entry = safetensors.torch.load(feature_file(folder, picture).read())
                break
            except FileNotFoundError, SafetensorError:  # a damaged file is encoded again
                lacking.append(folder)
        else:
            ((_, entry),) = encoder.encode(self._family, {picture: self._chat.picture_inputs(picture)})
        if lacking:
            self._write(picture, entry, lacking)
        return entry

    def _write(self, picture: Picture, entry: Entry, folders: Sequence[Location] = ()) -> None:
        content = safetensors.torch.save(entry, {"format_version": str(FORMAT_VERSION)})
        for folder in folders or self._folders:
            feature_file(folder, picture).write(content)


def _ahead(
    pool: Executor, read: Callable[[Picture], Inputs | None], pictures: Iterable[Picture], count: int
) -> Iterator[Inputs | None]:
    """Each result in order, with `count` more under way. `Executor.map` would hold them all at once."""
    started: deque[Future[Inputs | None]] = deque()
    for picture in pictures:
        started.append(pool.submit(read, picture))
        if len(started) > count:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
