"""Conversations as the model's own template and tokenizer write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from vsx_ray.data.images import render
from vsx_ray.data.record import Message, Picture
from vsx_ray.data.staging import staged_if_present
from vsx_ray.errors import VsxError
from vsx_ray.models.families.base import Family
from vsx_ray.models.interface import Completion, Continuations, Prompt
from vsx_ray.models.rendering import Renderer
from vsx_ray.models.trie import Ints, common_prefix
from vsx_ray.models.turns import with_system_prompt
from vsx_ray.storage import Location

# Private-use characters, to find where the template puts an answer.
_ANSWER = "\ue000answer\ue001"


@dataclass(frozen=True)
class Conversation:
    """A prompt, with or without an answer. Pictures are still placeholders."""

    prompt: Prompt
    text: str
    tokens: Ints
    # How many tokens at the end are the answer, with its end-of-turn token.
    scored: int = 0


# One prompt's conversations, one for each answer.
Exchange = list[Conversation]


class Chat:
    def __init__(
        self,
        family: Family,
        options: dict[str, Any],
        cache: Location | None,
        system_prompt: str | None = None,
    ) -> None:
        self._family, self.options, self._cache = family, options, cache
        self._tokenizer = tokenizer = family.processor.tokenizer
        self.stop_tokens = family.stop_tokens()
        reserved = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        reserved.add(str(getattr(family.processor, "image_token", "")))
        self._reserved = re.compile("|".join(map(re.escape, sorted(reserved - {""} | {_ANSWER}))))
        self._renderer, self.system_prompt = Renderer(family), system_prompt
        if found := self._reserved.search(system_prompt or ""):
            raise VsxError(
                f"model.system_prompt: {found[0]} is one of this model's control tokens. Reword it."
            )

    def opening(self, prompt: Prompt) -> Conversation:
        """The prompt alone, ready for a reply."""
        self._refuse_control_tokens(prompt, ())
        text = self._render(prompt, None)
        return Conversation(prompt, text, self._tokenise([text])[0])

    def exchange(self, item: Continuations) -> Exchange:
        self._refuse_control_tokens(item.prompt, item.answers)
        head, tail = self._render(item.prompt, _ANSWER).split(_ANSWER)
        # Some templates, such as LLaVA's, close a turn with nothing; generation stops at the first stop token.
        ending = (tail.rstrip() or self._tokenizer.decode(self.stop_tokens[:1])) if item.ends_turn else ""
        texts = [head + answer + ending for answer in item.answers]
        # A space before the answer belongs to the answer's first token.
        lead, *whole = self._tokenise([head.rstrip(" "), *texts])
        exchange = [
            Conversation(item.prompt, text, tokens, len(tokens) - common_prefix(lead, tokens))
            for text, tokens in zip(texts, whole, strict=True)
        ]
        if not all(conversation.scored for conversation in exchange):
            raise VsxError(f"{item.prompt.id}: an answer is empty.")
        return exchange

    def inputs(self, conversations: Sequence[Conversation], padding_side: str = "right") -> dict[str, Any]:
        """The processor's batch for whole conversations."""
        pictures = {picture for one in conversations for picture in one.prompt.pictures}
        pixels = {picture: self._pixels(picture) for picture in pictures}
        texts = [one.text for one in conversations]
        images = [[pixels[picture] for picture in one.prompt.pictures] for one in conversations]
        options = {"padding": True, "padding_side": padding_side}
        batch = self._process(texts, images, add_special_tokens=self.needs_start(texts[0]), **options)
        return dict(batch.to(self._family.model.device))

    def picture_inputs(self, picture: Picture) -> dict[str, Any]:
        """The processor's batch for a picture with no text around it, on the host. Any thread may call it."""
        images = [[self._pixels(picture)]]
        return dict(self._process([self._family.placeholder], images, add_special_tokens=False))

    def decode(self, reply: Sequence[int]) -> Completion:
        end = next((index for index, token in enumerate(reply) if token in self.stop_tokens), len(reply))
        return Completion(self._tokenizer.decode(reply[:end], skip_special_tokens=True), end == len(reply))

    def _render(self, prompt: Prompt, answer: str | None) -> str:
        return self._renderer.render(with_system_prompt(prompt.parts, self.system_prompt), answer)

    def _pixels(self, picture: Picture) -> Image.Image:
        return render(staged_if_present(picture, self._cache) if self._cache else picture)

    def _process(self, texts: list[str], images: list[list[Image.Image]], **options: Any) -> Any:
        arranged = self._family.arrange(images) if any(images) else None
        # Preprocessing must not run in the model's lower precision.
        with torch.autocast("cpu", enabled=False):
            return self._family.processor(
                text=texts, images=arranged, return_tensors="pt", **options, **self.options
            )

    def needs_start(self, text: str) -> bool:
        start = self._tokenizer.bos_token
        return not (start and text.startswith(start))

    def _tokenise(self, texts: list[str]) -> list[Ints]:
        framed = [self._family.framed(text) for text in texts]
        encoded = self._tokenizer(framed, add_special_tokens=self.needs_start(texts[0]))
        return [np.array(ids, dtype=np.int64) for ids in encoded["input_ids"]]

    def _refuse_control_tokens(self, prompt: Prompt, answers: Sequence[str]) -> None:
        for part in (*prompt.parts, *answers):
            text = part.text if isinstance(part, Message) else part
            if isinstance(text, str) and (found := self._reserved.search(text)):
                raise VsxError(
                    f"{prompt.id}: {found[0]} is one of this model's control tokens. Reword the row."
                )
