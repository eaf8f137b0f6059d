"""The fast path: cached image features, and many conversations merged into one trie."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from vsx_ray.config.train import TrainSettings
from vsx_ray.data.record import Message, Picture
from vsx_ray.models.chat import Chat, Conversation, Exchange
from vsx_ray.models.decoder import Decoder, DecoderPass
from vsx_ray.models.decoding import Decoding, Opening
from vsx_ray.models.families.base import Family
from vsx_ray.models.features import Features
from vsx_ray.models.footprint import PASSES_DECODED_TOGETHER, VOCABULARY_ROWS, PassSize
from vsx_ray.models.path import ModelPath, answer_sums, runs
from vsx_ray.models.trie import Ints, Trie, common_prefix, merge

_TURNS_COMPARED = 16


@dataclass(frozen=True)
class Packed:
    trie: Trie
    # In the order of their features' rows.
    pictures: list[Picture]
    positions: Ints
    # Each conversation's own token ids.
    tokens: list[Ints]


@dataclass(frozen=True)
class Scoring:
    """Where a trie predicts its conversations' scored tokens."""

    # The nodes that predict any, each once.
    nodes: Ints
    # For each scored token: its index in `nodes`, and its id.
    rows: Ints
    targets: Ints

    @classmethod
    def of(cls, conversations: Sequence[Conversation], trie: Trie) -> Scoring:
        paths = zip(conversations, trie.paths, strict=True)
        predictors = np.concatenate([path[-one.scored :] for one, path in paths])
        nodes, rows = np.unique(predictors, return_inverse=True)
        return cls(nodes, rows, np.concatenate([one.tokens[-one.scored :] for one in conversations]))


class FastPath(ModelPath):
    def __init__(self, family: Family, chat: Chat, features: Features) -> None:
        super().__init__(family, chat)
        self.features, self.decoder = features, Decoder(family)
        self.vocabulary_rows: int | None = VOCABULARY_ROWS

    def tokens(self, conversation: Conversation) -> Ints:
        assert self.family.encodes_pictures_apart or len(conversation.prompt.pictures) < 2
        pictures = [self.features.tokens_of(picture).ids for picture in conversation.prompt.pictures]
        return self.family.expand(conversation.tokens, pictures)

    def length(self, conversation: Conversation) -> int:
        return len(self.tokens(conversation))

    def size(self, exchanges: Sequence[Exchange], train: TrainSettings | None = None) -> PassSize:
        # Prompts share a picture's tokens only if all that comes before it is the same too.
        shown = {
            parts[: index + 1]: self._picture_length(part)
            for parts in (exchange[0].prompt.parts for exchange in exchanges)
            for index, part in enumerate(parts)
            if isinstance(part, Picture)
        }
        scored = sum(one.scored for exchange in exchanges for one in exchange)
        # Under ZeRO-3 all rows are projected at once. Without gradients, pictures are encoded one by one.
        rows = None if train and train.deepspeed.stage == 3 else self.vocabulary_rows
        trains_vision = train and "vision" in train.lora_targets
        return PassSize(
            tokens=sum(shown.values()) + sum(self._texts(exchanges)),
            span=max(self.length(max(exchange, key=lambda one: len(one.tokens))) for exchange in exchanges),
            logits=min(scored, rows or scored),
            encoded=sum(shown.values()) if trains_vision else max(shown.values(), default=0),
        )

    def _texts(self, exchanges: Iterable[Exchange]) -> list[int]:
        """At most how many text tokens each adds to the trie of those before it. Its prompt is counted once.

        Lone questions share too little text to look for it, but a system prompt or a history can be most of it.
        """
        recent: dict[tuple[Picture, ...], deque[Ints]] = defaultdict(lambda: deque(maxlen=_TURNS_COMPARED))
        counts = []
        for first, *others in exchanges:
            shared = 0
            if self.chat.system_prompt or any(isinstance(part, Message) for part in first.prompt.parts):
                earlier = recent[first.prompt.pictures]
                shared = max((common_prefix(first.tokens, tokens) for tokens in earlier), default=0)
                shared = min(shared, len(first.tokens) - 1)  # so that a repeated row still fills a pass
                earlier.append(first.tokens)
            counts.append(len(first.tokens) - shared + sum(answer.scored for answer in others))
        return counts

    def _picture_length(self, picture: Picture) -> int:
        return len(self.features.tokens_of(picture).ids)

    def _picture_cost(self, picture: Picture) -> int:
        """What it takes of a pass's budget."""
        return self._picture_length(picture)

    def decodes_together(self, passes: Sequence[PassSize], budget: int) -> bool:
        return len(passes) <= PASSES_DECODED_TOGETHER

    def cut(self, exchanges: Sequence[Exchange], budget: int) -> list[slice]:
        # Each piece is a stretch of exchanges that read their pictures once.
        pieces: list[tuple[int, int]] = []
        for shown, same in itertools.groupby(exchanges, lambda exchange: exchange[0].prompt.pictures):
            texts = self._texts(same)
            pictures = sum(map(self._picture_cost, set(shown)))
            # Splitting repeats the pictures, which only pays once the text outweighs them.
            for run in runs(texts, max(budget - pictures, pictures)):
                pieces.append((run.stop - run.start, pictures + sum(texts[run])))
        bounds = [0, *itertools.accumulate(count for count, _ in pieces)]
        return [
            slice(bounds[run.start], bounds[run.stop]) for run in runs([cost for _, cost in pieces], budget)
        ]

    def pack(
        self,
        conversations: Sequence[Conversation],
        spans: Sequence[slice] | None = None,
        trees: Sequence[int] | None = None,
    ) -> Packed:
        """`spans` are the part to take of each conversation's tokens. `trees` are as in `merge`."""
        image_token = self.model.config.image_token_id
        pictures = dict.fromkeys(picture for one in conversations for picture in one.prompt.pictures)
        counts = [int((self.features.tokens_of(picture).ids == image_token).sum()) for picture in pictures]
        bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
        rows = {picture: np.arange(*bound) for picture, bound in zip(pictures, bounds, strict=True)}

        tokens = [self.tokens(conversation) for conversation in conversations]
        sequences, positions = [], []
        spans = spans or [slice(None)] * len(tokens)
        for conversation, ids, span in zip(conversations, tokens, spans, strict=True):
            shown = conversation.prompt.pictures
            # An image token goes by its row of features, below zero, so that two pictures never merge.
            keys = ids.copy()
            if shown:
                keys[ids == image_token] = -1 - np.concatenate([rows[picture] for picture in shown])
            # Nothing is predicted from an answer's last token.
            fed = len(ids) - bool(conversation.scored)
            sequences.append(keys[:fed][span])
            grids = [self.features.tokens_of(picture).grid for picture in shown]
            positions.append(self.family.positions(ids, grids)[..., :fed][..., span])

        trie = merge(sequences, trees)
        return Packed(trie, list(pictures) if trie.tokens.min() < 0 else [], trie.spread(positions), tokens)

    def _embed(self, packed: Packed) -> tuple[Tensor, dict[str, Any]]:
        """Each node's embedding, and whatever else the decoder needs of the pictures."""
        trie, features = packed.trie, [self.features.embeddings(picture) for picture in packed.pictures]
        embeddings, tensor = self.decoder.embed(trie.tokens.clip(min=0)), self.decoder.tensor
        if not features:
            return embeddings, {}
        nodes = np.flatnonzero(trie.tokens < 0)
        rows = torch.cat(features)[tensor(-1 - trie.tokens[nodes])]
        seen, inputs = self.family.decoder_inputs(rows, tensor(trie.tokens < 0))
        return embeddings.index_copy(0, tensor(nodes), seen.to(embeddings.dtype)), inputs

    def _trie_pass(self, packed: Packed, wanted: Ints) -> DecoderPass:
        embeddings, inputs = self._embed(packed)
        return self.decoder.trie_pass(embeddings, packed.positions, packed.trie, wanted, **inputs)

    def logprobs(self, conversations: Sequence[Conversation]) -> Tensor:
        packed = self.pack(conversations)
        scoring = Scoring.of(conversations, packed.trie)
        hidden = self.decoder.run(self._trie_pass(packed, scoring.nodes))
        return answer_sums(self._token_logprobs(hidden, scoring), conversations)

    def _token_logprobs(self, hidden: Tensor, scoring: Scoring) -> Tensor:
        """Projects each predicting node to the vocabulary once, a bounded number of rows at a time."""
        nodes, rows, targets = scoring.nodes, scoring.rows, scoring.targets
        size, tensor = self.vocabulary_rows or len(nodes), self.decoder.tensor

        def project(states: Tensor, chosen_rows: Tensor, chosen_targets: Tensor) -> Tensor:
            return self.decoder.logits(states).log_softmax(-1)[chosen_rows, chosen_targets]

        pieces, order = [], []
        for start in range(0, len(nodes), size):
            inside = np.flatnonzero((rows >= start) & (rows < start + size))
            arguments = (
                hidden[start : start + size],
                tensor(rows[inside] - start),
                tensor(targets[inside]),
            )
            recompute = len(nodes) > size and hidden.requires_grad
            pieces.append(
                checkpoint(project, *arguments, use_reentrant=False) if recompute else project(*arguments)
            )
            order.append(inside)
        return torch.cat(pieces)[tensor(np.argsort(np.concatenate(order)))]

    @torch.no_grad()
    def generate(self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int) -> list[list[int]]:
        packs = [self.pack(openings) for openings in passes]
        room = sum(len(packed.trie) + len(packed.tokens) * (max_new_tokens - 1) for packed in packs)
        decoding = Decoding(self.decoder, room)
        openings = []
        for conversations, packed in zip(passes, packs, strict=True):
            openings += [
                Opening(tokens, path + decoding.cache.filled, one.prompt.pictures)
                for one, tokens, path in zip(conversations, packed.tokens, packed.trie.paths, strict=True)
            ]
            decoding.read(self._trie_pass(packed, packed.trie.leaves()))
        return decoding.replies(openings, max_new_tokens, self.chat.stop_tokens)
