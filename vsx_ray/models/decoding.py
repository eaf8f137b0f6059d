"""Greedy decoding of many prompts as one sequence, in which a picture's keys and values exist once."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, RepetitionPenaltyLogitsProcessor

from vsx_ray.models.decoder import Decoder, DecoderPass
from vsx_ray.models.key_values import Reserved
from vsx_ray.models.trie import Ints
from vsx_ray.models.visibility import Block, Bools

# Settings that change what greedy `generate` picks and that are not reproduced here.
_NOT_REPRODUCED = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "exponential_decay_length_penalty",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "sequence_bias",
    "stop_strings",
    "suppress_tokens",
)


def reproduces(config: GenerationConfig) -> bool:
    return not any(getattr(config, name, None) for name in _NOT_REPRODUCED)


@dataclass(frozen=True)
class Opening:
    """A prompt, as it lies in the cache."""

    tokens: Ints
    # Where the keys of its tokens are.
    keys: Ints
    # Neighbours for which this is equal have most of their keys in common.
    pictures: Hashable


class Decoding:
    """Prompts that are read in passes and then answered together. `room` is for their tokens and the replies'."""

    def __init__(self, decoder: Decoder, room: int) -> None:
        self._decoder, self.cache = decoder, Reserved(decoder.depth, room)
        # For each pass, the hidden state of each prompt's last token.
        self._hidden: list[Tensor] = []

    def read(self, one: DecoderPass, attends_to_cache: bool = False, prompts: int | None = None) -> Tensor:
        """The wanted tokens are the prompts' last. If only the first `prompts` are, it returns the others' states."""
        hidden = self._run(one, attends_to_cache)
        self._hidden.append(hidden[:prompts])
        return hidden[len(self._hidden[-1]) :]

    def replies(
        self, openings: Sequence[Opening], max_new_tokens: int, stop_tokens: list[int]
    ) -> list[list[int]]:
        """`openings` are the prompts that were read since the last call."""
        decoder, cache = self._decoder, self.cache
        hidden, self._hidden = torch.cat(self._hidden), []
        positions = cache.positions[..., [one.keys[-1] for one in openings]]
        blocks = [_block(list(same)) for _, same in itertools.groupby(openings, lambda one: one.pictures)]

        replies: list[list[int]] = [[] for _ in openings]
        unfinished = np.arange(len(openings))
        for step in range(1, max_new_tokens + 1):
            logits = decoder.logits(hidden)
            if decoder.repetition_penalty != 1:
                histories = [[*openings[row].tokens, *replies[row]] for row in unfinished.tolist()]
                logits = _penalised(decoder, logits, histories)
            chosen = logits.argmax(-1).cpu().numpy()
            for row, token in zip(unfinished, chosen.tolist(), strict=True):
                replies[row].append(token)
            going = ~np.isin(chosen, stop_tokens)
            if not going.any() or step == max_new_tokens:
                break
            unfinished, blocks = unfinished[going], _extended(blocks, going, cache.filled)
            new = positions[..., unfinished] + step
            cached = np.concatenate([cache.positions, new], axis=-1)
            hidden = self._run(decoder.block_pass(decoder.embed(chosen[going]), new, blocks, cached), True)
        return replies

    def _run(self, one: DecoderPass, attends_to_cache: bool) -> Tensor:
        self.cache.attended = attends_to_cache
        hidden = self._decoder.run(one, self.cache)
        self.cache.advance(one.positions)
        return hidden


def _block(openings: Sequence[Opening]) -> Block:
    keys, columns = np.unique(np.concatenate([one.keys for one in openings]), return_inverse=True)
    visible = np.zeros((len(openings), len(keys)), dtype=bool)
    visible[np.repeat(np.arange(len(openings)), [len(one.keys) for one in openings]), columns] = True
    return Block(keys, visible)


def _extended(blocks: Sequence[Block], going: Bools, filled: int) -> list[Block]:
    """The rows that go on, each with one more key of its own."""
    extended, first = [], 0
    for keys, visible in blocks:
        kept = visible[going[first : first + len(visible)]]
        if count := len(kept):
            new = np.arange(filled, filled + count)
            extended.append(Block(np.concatenate([keys, new]), np.hstack([kept, np.eye(count, dtype=bool)])))
        first, filled = first + len(visible), filled + count
    return extended


def _penalised(decoder: Decoder, logits: Tensor, histories: list[list[int]]) -> Tensor:
    # Padding with a token that is already in the row penalises nothing new.
    width = max(map(len, histories))
    seen: Any = decoder.tensor([history + history[:1] * (width - len(history)) for history in histories])
    scores: Any = logits
    return RepetitionPenaltyLogitsProcessor(decoder.repetition_penalty)(seen, scores)
