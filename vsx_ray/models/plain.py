"""The plain path: padded batches of whole conversations through the model's own `forward`."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vsx_ray.config.train import TrainSettings
from vsx_ray.errors import VsxError
from vsx_ray.models.activation import acting_on, adapted_tokens
from vsx_ray.models.chat import Chat, Conversation, Exchange
from vsx_ray.models.families.base import Family
from vsx_ray.models.footprint import PassSize
from vsx_ray.models.path import ModelPath, answer_sums, runs


class PlainPath(ModelPath):
    def __init__(self, family: Family, chat: Chat) -> None:
        super().__init__(family, chat)
        self._picture_tokens: dict[tuple[str, ...], int] = {}
        self._trims_logits = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        # Those of the activated adapter that is in place, if one is.
        self.invocation: Sequence[int] | None = None

    def length(self, conversation: Conversation) -> int:
        pictures = tuple(picture.key for picture in conversation.prompt.pictures)
        if pictures not in self._picture_tokens:
            whole = self.chat.inputs([conversation])["input_ids"].shape[1]
            self._picture_tokens[pictures] = whole - len(conversation.tokens)
        return self._picture_tokens[pictures] + len(conversation.tokens)

    def size(self, exchanges: Sequence[Exchange], train: TrainSettings | None = None) -> PassSize:
        conversations = [conversation for exchange in exchanges for conversation in exchange]
        lengths = [self.length(one) for one in conversations]
        unscored = min(length - one.scored for one, length in zip(conversations, lengths, strict=True))
        rows, span = len(conversations), max(lengths)
        # Logits run from the first scored column of any row to the end of all.
        logits = rows * (span - unscored + 1 if self._trims_logits else span)
        encoded = sum(lengths) - sum(len(one.tokens) for one in conversations)
        return PassSize(rows * span, span, logits, encoded)

    def cut(self, exchanges: Sequence[Exchange], budget: int) -> list[slice]:
        return runs([sum(map(self.length, exchange)) for exchange in exchanges], budget)

    def logprobs(self, conversations: Sequence[Conversation]) -> Tensor:
        inputs = self.chat.inputs(conversations)
        ids, lengths = inputs["input_ids"], inputs["attention_mask"].sum(dim=1).tolist()
        rows = np.repeat(np.arange(len(conversations)), [one.scored for one in conversations])
        columns = np.concatenate(
            [np.arange(end - one.scored, end) for one, end in zip(conversations, lengths, strict=True)]
        )
        targets = ids[rows, columns]
        if targets.tolist() != [token for one in conversations for token in one.tokens[-one.scored :]]:
            raise VsxError(
                f"{self.model.name_or_path} cannot be scored: its processor changes the end of a conversation."
            )
        if self._trims_logits:
            inputs["logits_to_keep"] = ids.shape[1] - int(columns.min()) + 1
        with self._adapting(inputs):
            logits = self.model(**inputs, use_cache=False).logits
        predicting = logits[rows, columns - 1 - (ids.shape[1] - logits.shape[1])].float()
        return answer_sums(predicting.log_softmax(-1).gather(1, targets[:, None])[:, 0], conversations)

    @torch.no_grad()
    def generate(self, passes: Sequence[Sequence[Conversation]], max_new_tokens: int) -> list[list[int]]:
        inputs = self.chat.inputs(
            [opening for openings in passes for opening in openings], padding_side="left"
        )
        with self._adapting(inputs):
            output = self.model.generate(
                **inputs,
                do_sample=False,
                num_beams=1,
                max_new_tokens=max_new_tokens,
                # Stated, because BLIP-2 would take these from its inner language model instead.
                eos_token_id=self.chat.stop_tokens,
                repetition_penalty=self.model.generation_config.repetition_penalty or 1.0,
            )
        return output[:, inputs["input_ids"].shape[1] :].tolist()

    def _adapting(self, inputs: dict[str, Any]) -> AbstractContextManager[None]:
        if not self.invocation:
            return nullcontext()
        return acting_on(adapted_tokens(inputs["input_ids"], inputs["attention_mask"], self.invocation))
