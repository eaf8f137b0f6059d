"""Greedy decoding of many prompts as one sequence, in which a picture's keys and values exist once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, GenerationConfig, RepetitionPenaltyLogitsProcessor
from transformers.cache_utils import DynamicLayer

from vsx_ray.models.decoder import Decoder
from vsx_ray.models.trie import Ints, Trie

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


class _ReservedLayer(DynamicLayer):
    """One layer's keys and values, written in place. transformers' own would copy them all for each new token."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room, self._filled = room, 0
        # What is stored before this is hidden from the tokens that are being read.
        self._start = 0

    def attend_to_past(self, attend: bool) -> None:
        self._start = 0 if attend else self._filled

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self._stores = [
                new.new_empty(*new.shape[:2], self._room, new.shape[3]) for new in (key_states, value_states)
            ]
            self.is_initialized = True
        start, self._filled = self._filled, self._filled + key_states.shape[2]
        for store, new in zip(self._stores, (key_states, value_states), strict=True):
            store[:, :, start : self._filled] = new
        if start == self._start:
            return key_states, value_states
        keys, values = (store[:, :, : self._filled] for store in self._stores)
        return keys, values

    def get_seq_length(self) -> int:
        return self._filled - self._start


class Decoding:
    """Prompts that are read in passes and then answered together. `room` is for their tokens and the replies'."""

    def __init__(self, decoder: Decoder, room: int) -> None:
        self._decoder = decoder
        self._layers = [_ReservedLayer(room) for _ in range(decoder.depth)]
        self._cache = Cache(layers=list(self._layers))
        # For each pass, by prompt: the nodes that it sees, and its last node's hidden state and position.
        self._visible: list[Tensor] = []
        self._hidden: list[Tensor] = []
        self._positions: list[Ints] = []
        self._prompts: list[Ints] = []
        # The position of each cached token, which decides whether a window holds it.
        self._cached: list[Ints] = []

    def read(
        self, embeddings: Tensor, positions: Ints, trie: Trie, prompts: list[Ints], **inputs: Any
    ) -> None:
        for layer in self._layers:
            layer.attend_to_past(False)
        hidden = self._decoder.read_trie(embeddings, positions, trie, self._cache, **inputs)
        visible = np.zeros((len(prompts), len(trie)), dtype=bool)
        for row, path in zip(visible, trie.paths, strict=True):
            row[path] = True
        last = np.array([path[-1] for path in trie.paths])
        self._visible.append(torch.from_numpy(visible))
        self._hidden.append(hidden[self._decoder.tensor(last)])
        self._positions.append(positions[..., last])
        self._prompts += prompts
        self._cached.append(positions)

    def replies(self, max_new_tokens: int, stop_tokens: list[int]) -> list[list[int]]:
        for layer in self._layers:
            layer.attend_to_past(True)
        decoder, prompts = self._decoder, self._prompts
        visible, hidden = torch.block_diag(*self._visible).numpy(), torch.cat(self._hidden)
        positions, cached = np.concatenate(self._positions, axis=-1), np.concatenate(self._cached, axis=-1)

        replies: list[list[int]] = [[] for _ in prompts]
        unfinished = np.arange(len(prompts))
        for step in range(1, max_new_tokens + 1):
            logits = decoder.logits(hidden)
            if decoder.repetition_penalty != 1:
                logits = _penalised(decoder, logits, [[*prompts[row], *replies[row]] for row in unfinished])
            chosen = logits.argmax(-1).cpu().numpy()
            for row, token in zip(unfinished, chosen.tolist(), strict=True):
                replies[row].append(token)
            going = np.flatnonzero(~np.isin(chosen, stop_tokens))
            if not len(going) or step == max_new_tokens:
                break
            unfinished = unfinished[going]
            visible = np.hstack([visible[going], np.eye(len(going), dtype=bool)])
            new = positions[..., unfinished] + step
            cached = np.concatenate([cached, new], axis=-1)
            hidden = decoder.read(decoder.embed(chosen[going]), new, visible, cached, self._cache)
        return replies


def _penalised(decoder: Decoder, logits: Tensor, histories: list[list[int]]) -> Tensor:
    # Padding with a token that is already in the row penalises nothing new.
    width = max(map(len, histories))
    seen: Any = decoder.tensor([history + history[:1] * (width - len(history)) for history in histories])
    scores: Any = logits
    return RepetitionPenaltyLogitsProcessor(decoder.repetition_penalty)(seen, scores)
