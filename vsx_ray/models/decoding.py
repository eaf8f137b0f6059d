"""Greedy decoding of many prompts as one sequence, in which a picture's keys and values exist once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig, RepetitionPenaltyLogitsProcessor

from vsx_ray.models.decoder import Decoder
from vsx_ray.models.trie import Ints, Trie
from vsx_ray.models.visibility import Bools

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
class Prefilled:
    """Prompts that have been read. Each array has one entry per prompt."""

    cache: Any
    visible: Bools
    last_hidden: Tensor
    last_positions: Ints
    tokens: list[Ints]


def prefill(
    decoder: Decoder, embeddings: Tensor, positions: Ints, trie: Trie, tokens: list[Ints]
) -> Prefilled:
    cache = DynamicCache()
    hidden = decoder.read_trie(embeddings, positions, trie, cache)
    visible = np.zeros((len(tokens), len(trie)), dtype=bool)
    for row, path in zip(visible, trie.paths, strict=True):
        row[path] = True
    last = np.array([path[-1] for path in trie.paths])
    return Prefilled(cache, visible, hidden[decoder.tensor(last)], positions[..., last], tokens)


def decode(
    decoder: Decoder, passes: Sequence[Prefilled], max_new_tokens: int, stop_tokens: list[int]
) -> list[list[int]]:
    cache = DynamicCache()
    for index, layers in enumerate(zip(*(one.cache.layers for one in passes), strict=True)):
        keys = torch.cat([layer.keys for layer in layers], dim=-2)
        cache.update(keys, torch.cat([layer.values for layer in layers], dim=-2), index)
    visible = torch.block_diag(*(torch.from_numpy(one.visible) for one in passes)).numpy()
    hidden = torch.cat([one.last_hidden for one in passes])
    positions = np.concatenate([one.last_positions for one in passes], axis=-1)
    prompts = [tokens for one in passes for tokens in one.tokens]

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
        hidden = decoder.read(decoder.embed(chosen[going]), positions[..., unfinished] + step, visible, cache)
    return replies


def _penalised(decoder: Decoder, logits: Tensor, histories: list[list[int]]) -> Tensor:
    # Padding with a token that is already in the row penalises nothing new.
    width = max(map(len, histories))
    seen: Any = decoder.tensor([history + history[:1] * (width - len(history)) for history in histories])
    scores: Any = logits
    return RepetitionPenaltyLogitsProcessor(decoder.repetition_penalty)(seen, scores)
