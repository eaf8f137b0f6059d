"""The plain path: padded batches of whole conversations through the model's own `forward`."""

import inspect
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vsx_ray.errors import VsxError
from vsx_ray.models.chat import Chat, Conversation, Exchange
from vsx_ray.models.families.base import Family
from vsx_ray.models.path import Path, answer_sums, runs


class PlainPath(Path):
    def __init__(self, family: Family, chat: Chat) -> None:
        super().__init__(family, chat)
        self._picture_tokens: dict[tuple[str, ...], int] = {}
        self._trims_logits = "logits_to_keep" in inspect.signature(self.model.forward).parameters

    def length(self, conversation: Conversation) -> int:
        pictures = tuple(picture.key for picture in conversation.prompt.pictures)
        if pictures not in self._picture_tokens:
            whole = self.chat.inputs([conversation])["input_ids"].shape[1]
            self._picture_tokens[pictures] = whole - len(conversation.tokens)
        return self._picture_tokens[pictures] + len(conversation.tokens)

    def cost(self, exchanges: Sequence[Exchange]) -> int:
        return sum(self.length(conversation) for exchange in exchanges for conversation in exchange)

    def passes(self, exchanges: Sequence[Exchange], budget: int) -> list[slice]:
        return runs([self.cost([exchange]) for exchange in exchanges], budget)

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
        logits = self.model(**inputs, use_cache=False).logits
        predicting = logits[rows, columns - 1 - (ids.shape[1] - logits.shape[1])].float()
        return answer_sums(predicting.log_softmax(-1).gather(1, targets[:, None])[:, 0], conversations)

    @torch.no_grad()
    def generate(self, openings: Sequence[Conversation], max_new_tokens: int, budget: int) -> list[list[int]]:
        replies = []
        for run in runs([self.length(opening) for opening in openings], budget):
            inputs = self.chat.inputs(openings[run], padding_side="left")
            output = self.model.generate(
                **inputs,
                do_sample=False,
                num_beams=1,
                max_new_tokens=max_new_tokens,
                # Stated, because BLIP-2 would take these from its inner language model instead.
                eos_token_id=self.chat.stop_tokens,
                repetition_penalty=self.model.generation_config.repetition_penalty or 1.0,
            )
            replies += output[:, inputs["input_ids"].shape[1] :].tolist()
        return replies
