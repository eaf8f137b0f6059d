"""The fast path for activated adapters, in two stages.

A conversation's prefix, which is all before the adapter starts, is read by the base, without gradients. Its keys
and values then serve every adapter, and each runs only the tokens that follow.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor

from vsx_ray.config.train import TrainSettings
from vsx_ray.data.record import Picture
from vsx_ray.models.activation import acting_on, start_of
from vsx_ray.models.chat import Conversation, Exchange
from vsx_ray.models.decoder import DecoderPass
from vsx_ray.models.decoding import Decoding, Opening
from vsx_ray.models.fast import FastPath, Packed, Scoring
from vsx_ray.models.footprint import EVALUATION_PASS_TOKENS, PASSES_DECODED_TOGETHER, PassSize
from vsx_ray.models.key_values import Following, Past, Reserved
from vsx_ray.models.path import Turn, answer_sums, in_turns, runs
from vsx_ray.models.prefix_cache import PrefixCache
from vsx_ray.models.trie import Ints
from vsx_ray.models.visibility import Block, ancestors

# A picture is not part of the pass, but its keys and values are held. This many count as one token of text.
_HELD_FOR_A_TOKEN = 4


@dataclass(frozen=True)
class Prefix:
    # The same for all conversations that have it.
    key: Hashable
    conversation: Conversation
    length: int


class AfterImagePath(FastPath):
    """It takes only conversations that it `splits`."""

    def __init__(
        self, whole: FastPath, invocation: Sequence[int], cache: PrefixCache | None, sharded: bool
    ) -> None:
        """With a `cache`, each prefix is read on its own, so that its bits do not depend on what was cached.

        `sharded` is for ZeRO-3, where every worker must call the decoder equally often in a training pass.
        """
        super().__init__(whole.family, whole.chat, whole.features)
        self.invocation, self._cache, self._sharded = invocation, cache, sharded
        self._prefix_tokens = EVALUATION_PASS_TOKENS[self.model.device.type]

    def splits(self, conversation: Conversation) -> bool:
        """Whether it has a prefix that predicts nothing and that sees nothing later."""
        tokens = self.tokens(conversation)
        start = start_of(tokens, self.invocation)
        if not start or start >= len(tokens) - conversation.scored:
            return False
        return not (self.family.two_way_pictures and self.model.config.image_token_id in tokens[start:])

    def size(self, exchanges: Sequence[Exchange], train: TrainSettings | None = None) -> PassSize:
        prefixes, trees = self._prefixes([exchange[0] for exchange in exchanges])
        text = sum(
            self.length(exchange[0]) - prefixes[tree].length + sum(answer.scored for answer in exchange[1:])
            for exchange, tree in zip(exchanges, trees, strict=True)
        )
        batches = self._batches(prefixes, bool(train and train.deepspeed.stage == 3))
        lengths = [sum(prefix.length for prefix in batch) for batch in batches]
        whole = super().size(exchanges, train)
        return whole._replace(tokens=text, prefix=sum(lengths), prefix_pass=max(lengths))

    def _picture_cost(self, picture: Picture) -> int:
        return ceil(self._picture_length(picture) / _HELD_FOR_A_TOKEN)

    def decodes_together(self, passes: Sequence[PassSize], budget: int) -> bool:
        return sum(size.prefix + size.tokens for size in passes) <= PASSES_DECODED_TOGETHER * budget

    def logprobs(self, conversations: Sequence[Conversation]) -> Tensor:
        return self.logprobs_in_turns(conversations, [nullcontext])[0]

    def logprobs_in_turns(self, conversations: Sequence[Conversation], turns: Sequence[Turn]) -> list[Tensor]:
        prefixes, trees = self._prefixes(conversations)
        keys: list[Ints] = []
        past = Past.joined(list(self._read(prefixes, keys)))
        packed = self._pack_after(conversations, prefixes, trees)
        scoring = Scoring.of(conversations, packed.trie)
        after, cache = self._pass_after(packed, trees, keys, past.positions, scoring.nodes), Following(past)

        def score() -> Tensor:
            with acting_on(True):
                hidden = self.decoder.run(after, cache)
            return answer_sums(self._token_logprobs(hidden, scoring), conversations)

        return in_turns(turns, score)

    def generate(self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int) -> list[list[int]]:
        return self.generate_in_turns(passes, max_new_tokens, [nullcontext])[0]

    @torch.no_grad()
    def generate_in_turns(
        self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int, turns: Sequence[Turn]
    ) -> list[list[list[int]]]:
        prefixes, every_tree = self._prefixes([one for conversations in passes for one in conversations])
        remaining = iter(every_tree)
        trees = [list(itertools.islice(remaining, len(conversations))) for conversations in passes]
        packs = [self._pack_after(one, prefixes, own) for one, own in zip(passes, trees, strict=True)]
        room = sum(prefix.length for prefix in prefixes) + sum(len(packed.trie) for packed in packs)
        decoding = Decoding(self.decoder, room + len(every_tree) * (max_new_tokens - 1))
        keys: list[Ints] = []
        for past in self._read(prefixes, keys):
            decoding.cache.append(past)
            del past

        shared, positions = decoding.cache.filled, decoding.cache.positions
        afters, openings = [], []
        for conversations, packed, own in zip(passes, packs, trees, strict=True):
            afters.append(self._pass_after(packed, own, keys, positions, packed.trie.leaves()))
            for one, tokens, tree, path in zip(
                conversations, packed.tokens, own, packed.trie.paths, strict=True
            ):
                whole = np.concatenate([keys[tree], path + positions.shape[-1]])
                openings.append(Opening(tokens, whole, one.prompt.pictures))
            positions = np.concatenate([positions, packed.positions], axis=-1)

        def reply() -> list[list[int]]:
            decoding.cache.rewind(shared)
            with acting_on(True):
                for after in afters:
                    decoding.read(after, attends_to_cache=True)
                return decoding.replies(openings, max_new_tokens, self.chat.stop_tokens)

        return in_turns(turns, reply)

    def _prefixes(self, conversations: Sequence[Conversation]) -> tuple[list[Prefix], list[int]]:
        """The different ones, and the index of each conversation's."""
        prefixes: list[Prefix] = []
        indices: dict[Hashable, int] = {}
        trees = []
        for conversation in conversations:
            tokens = self.tokens(conversation)
            before = tokens[: start_of(tokens, self.invocation)]
            key = tuple(picture.key for picture in conversation.prompt.pictures), before.tobytes()
            if key not in indices:
                indices[key] = len(prefixes)
                prefixes.append(Prefix(key, conversation, len(before)))
            trees.append(indices[key])
        return prefixes, trees

    def _batches(self, prefixes: Sequence[Prefix], in_lockstep: bool) -> list[Sequence[Prefix]]:
        if in_lockstep:
            return [prefixes]
        budget = 0 if self._cache else self._prefix_tokens
        return [prefixes[run] for run in runs([prefix.length for prefix in prefixes], budget)]

    def _read(self, prefixes: Sequence[Prefix], keys: list[Ints]) -> Iterator[Past]:
        """Their keys and values, in parts. Adds to `keys` where each prefix's tokens are among all of those."""
        in_lockstep, first = self._sharded and torch.is_grad_enabled(), 0
        for batch in self._batches(prefixes, in_lockstep):
            if self._cache and not in_lockstep:
                (prefix,) = batch
                past = self._cache.get(prefix.key) or self._cache.keep(prefix.key, self._read_batch(batch)[0])
                paths = [np.arange(prefix.length)]
            else:
                past, paths = self._read_batch(batch)
            keys += [first + path for path in paths]
            first += len(past)
            yield past
            del past

    @torch.no_grad()
    def _read_batch(self, prefixes: Sequence[Prefix]) -> tuple[Past, list[Ints]]:
        packed = self.pack([one.conversation for one in prefixes], [slice(one.length) for one in prefixes])
        cache = Reserved(self.decoder.depth, len(packed.trie))
        with acting_on(False):
            self.decoder.run(self._trie_pass(packed, np.empty(0, dtype=np.int64)), cache)
        cache.advance(packed.positions)
        return cache.past(), packed.trie.paths

    def _pack_after(
        self, conversations: Sequence[Conversation], prefixes: Sequence[Prefix], trees: list[int]
    ) -> Packed:
        return self.pack(conversations, [slice(prefixes[tree].length, None) for tree in trees], trees)

    def _pass_after(
        self, packed: Packed, trees: list[int], keys: list[Ints], earlier: Ints, wanted: Ints
    ) -> DecoderPass:
        """Each tree attends to its prefix's `keys`. The trie's own keys follow those at the `earlier` positions."""
        trie, blocks = packed.trie, []
        # All of a tree's sequences open with the invocation, and so with one node.
        roots = {tree: path[0] for tree, path in zip(trees, trie.paths, strict=True)}
        for tree, root in sorted(roots.items()):
            nodes = np.arange(root, trie.ends[root])
            prefix = np.ones((len(nodes), len(keys[tree])), dtype=bool)
            visible = np.hstack([prefix, ancestors(trie.ends[nodes] - root)])
            blocks.append(Block(np.concatenate([keys[tree], earlier.shape[-1] + nodes]), visible))
        embeddings, inputs = self._embed(packed)
        key_positions = np.concatenate([earlier, packed.positions], axis=-1)
        return self.decoder.block_pass(embeddings, packed.positions, blocks, key_positions, wanted, **inputs)
