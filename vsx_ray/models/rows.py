"""Finds the rows that a model would refuse, before anything is trained. It reads no weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol

from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.record import Picture
from vsx_ray.errors import Problems, VsxError
from vsx_ray.models.chat import Chat, Exchange
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.loading import load_processor, load_skeleton
from vsx_ray.models.plain import PlainPath
from vsx_ray.models.source import Source
from vsx_ray.progress import Counter


class _Request(Protocol):
    """What is read here of evaluation's requests."""

    @property
    def prompt(self) -> Prompt: ...
    @property
    def max_new_tokens(self) -> int: ...
    @property
    def candidates(self) -> tuple[str, ...]: ...
    @property
    def whole_answers(self) -> bool: ...


def check_rows(
    source: Source, requests: Iterable[_Request], trained: Iterable[Continuations], image_store: ImageStore
) -> None:
    """Raises one VsxError for all rows that are overlong, hold a control token or cannot be processed."""
    if not source.is_local:
        return
    # By the length of the reply that must fit too. Cells and seeds share most of their rows.
    rows: dict[int, dict[Continuations, None]] = defaultdict(dict)
    for request in requests:
        rows[request.max_new_tokens][
            Continuations(request.prompt, request.candidates, request.whole_answers)
        ] = None
    rows[0] |= dict.fromkeys(trained)

    reader = _Reader(source, image_store)
    problems = Problems(f"{source.name} cannot take these rows:", catches=(ValueError,))
    counter = Counter("Checking rows", "rows", sum(map(len, rows.values())))

    def readable(own: Iterable[Continuations]) -> Iterator[Exchange]:
        for row in own:
            with problems.at(row.prompt.id):
                yield reader.exchange(row)
            counter.advance()

    for reply_tokens, own in rows.items():
        with problems.at("Too long"):
            reader.path.refuse_overlong(readable(own), source.settings.max_tokens, reply_tokens)
    problems.raise_any()


class _Reader:
    """Reads rows as a worker would, with one picture standing for all that take as many tokens."""

    def __init__(self, source: Source, image_store: ImageStore) -> None:
        skeleton = load_skeleton(source)
        processor, self._options = load_processor(source)
        self._family, self._image_store = source.family(skeleton, processor), image_store
        self._chat = Chat(self._family, self._options, None, source.settings.system_prompt)
        self.path = PlainPath(self._family, self._chat)
        self._by_size: dict[tuple[int, int], Picture] = {}
        self._by_tiling: dict[Hashable, Picture] = {}

    def exchange(self, row: Continuations) -> Exchange:
        parts = tuple(
            self._stand_in(part) if isinstance(part, Picture) else part for part in row.prompt.parts
        )
        prompt = replace(row.prompt, parts=parts)
        try:
            exchange = (
                self._chat.exchange(replace(row, prompt=prompt))
                if row.answers
                else [self._chat.opening(prompt)]
            )
        except VsxError as error:  # without the id, so that rows with one cause share a line
            raise VsxError(str(error).removeprefix(f"{prompt.id}: ")) from None
        self.path.length(exchange[0])  # runs the processor, which may refuse the pictures
        return exchange

    def _stand_in(self, picture: Picture) -> Picture:
        facts = self._image_store.facts(picture)
        size = facts.width, facts.height
        if size not in self._by_size:
            self._by_size[size] = self._by_tiling.setdefault(
                self._family.tiling(*size, self._options), picture
            )
        return self._by_size[size]
