"""A reply to a prompt and the likelihoods of other answers to it, from one reading of its picture and text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from vsx_ray.config.train import TrainSettings
from vsx_ray.models.chat import Conversation, Exchange
from vsx_ray.models.decoding import Decoding, Opening
from vsx_ray.models.fast import FastPath, Scoring
from vsx_ray.models.footprint import PassSize
from vsx_ray.models.interface import Completion, Continuations, Likelihood, Prompt
from vsx_ray.models.local import LocalModel
from vsx_ray.models.path import answer_sums
from vsx_ray.storage import Location


class OneReading:
    """A `Model` that knows which likelihoods will be wanted, and works them out while it generates.

    On the plain path, and with an adapter that starts after the image, they take a pass of their own.
    """

    def __init__(self, model: LocalModel, wanted: Sequence[Continuations]) -> None:
        self._model, self._wanted = model, {one.prompt: one for one in wanted}
        self._found: dict[Continuations, list[Likelihood]] = {}

    def use_adapter(self, folder: Location | None) -> None:
        self._model.use_adapter(folder)
        self._found.clear()

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        model, usual = self._model, self._model.path
        answers = {one: model.chat.exchange(self._wanted[one]) for one in prompts if one in self._wanted}
        if type(usual) is not FastPath or not answers:
            return model.generate(prompts, max_new_tokens)
        model.path = path = _ScoringPath(usual, answers)
        try:
            return model.generate(prompts, max_new_tokens)
        finally:
            model.path = usual
            self._found |= {self._wanted[prompt]: own for prompt, own in path.likelihoods.items()}

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        if missing := [one for one in batch if one not in self._found]:
            self._found.update(zip(missing, self._model.likelihoods(missing), strict=True))
        return [self._found[one] for one in batch]


class _ScoringPath(FastPath):
    """Each prompt's answers are further branches of its trie, which its reply never sees."""

    def __init__(self, usual: FastPath, answers: Mapping[Prompt, Exchange]) -> None:
        super().__init__(usual.family, usual.chat, usual.features)
        self._answers = answers
        self.likelihoods: dict[Prompt, list[Likelihood]] = {}

    def size(self, exchanges: Sequence[Exchange], train: TrainSettings | None = None) -> PassSize:
        return super().size([[*own, *self._answers.get(own[0].prompt, ())] for own in exchanges], train)

    @torch.no_grad()
    def generate(self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int) -> list[list[int]]:
        scored = [[answer for one in own for answer in self._answers.get(one.prompt, ())] for own in passes]
        packs = [self.pack([*own, *answers]) for own, answers in zip(passes, scored, strict=True)]
        room = sum(len(packed.trie) for packed in packs) + sum(map(len, passes)) * (max_new_tokens - 1)
        decoding, openings = Decoding(self.decoder, room), []
        for own, answers, packed in zip(passes, scored, packs, strict=True):
            openings += [
                Opening(tokens, path + decoding.cache.filled, one.prompt.pictures)
                for one, tokens, path in zip(own, packed.tokens, packed.trie.paths, strict=False)
            ]
            last = packed.trie.leaves()[: len(own)]
            if not answers:
                decoding.read(self._trie_pass(packed, last))
                continue
            scoring = Scoring.of(answers, replace(packed.trie, paths=packed.trie.paths[len(own) :]))
            hidden = decoding.read(
                self._trie_pass(packed, np.concatenate([last, scoring.nodes])), prompts=len(own)
            )
            sums = answer_sums(self._token_logprobs(hidden, scoring), answers).tolist()
            found = (Likelihood(total, one.scored) for total, one in zip(sums, answers, strict=True))
            for prompt in (one.prompt for one in own if one.prompt in self._answers):
                self.likelihoods[prompt] = list(islice(found, len(self._answers[prompt])))
        return decoding.replies(openings, max_new_tokens, self.chat.stop_tokens)
