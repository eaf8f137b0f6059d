"""The bytes that a worker needs: the one formula that sizes passes and places workers. Loads no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple, Self

from vsx_ray.config.model import ModelSettings
from vsx_ray.config.train import TrainSettings
from vsx_ray.models.architecture import Architecture, Stack
from vsx_ray.models.source import Source

# Passes are this long where memory allows; longer ones are no faster.
PASS_TOKENS = {"cpu": 512, "cuda": 4096}
# Evaluation keeps no activations, so it can read the weights half as often.
EVALUATION_PASS_TOKENS = {device: 2 * tokens for device, tokens in PASS_TOKENS.items()}
# Decoding is bound by reading the weights, so the prompts of several passes are decoded together.
PASSES_DECODED_TOGETHER = 8
# The share of the host's memory in which a worker keeps the keys and values of training images.
PREFIX_CACHE = {"cpu": 0.1, "cuda": 0.25}
# The LoRA weights that a worker keeps in the host's memory, of adapters that it evaluates together. At rank 64,
# Qwen2-VL-7B's are 161 million each, so a GPU's worker takes twelve, in 3.9 GB.
PARKED_WEIGHTS = {"cpu": 400_000_000, "cuda": 2_000_000_000}
# Cells that wait to be evaluated together. With more, the pictures are too small a share of the work to wait for.
CELLS_TOGETHER = 32
# Rows of logits held at once: 512 are 0.3 GB with Qwen's vocabulary.
VOCABULARY_ROWS = 512
# Queries in a tile of attention.
TILE = 128
# Scores held at once by the unfused attention kernel, so that they stay in the processor's cache.
SCORES_AT_ONCE = 2**20
# The share of a device's memory that a worker plans for. A CPU's also holds the system, Ray and the driver.
USABLE = {"cpu": 0.8, "cuda": 0.95}
# All that is not a tensor: the libraries, CUDA's context and the allocator's gaps.
OVERHEAD = 1.5e9
# Four bits, and a byte of scale for each 64 weights.
_NF4_BYTES = 0.5 + 1 / 64
# DeepSpeed reduces gradients through a buffer of at most this many numbers.
LARGEST_BUCKET = 50_000_000
_PAIR_BYTES = 4


class PassSize(NamedTuple):
    tokens: int
    # The longest conversation, which is the most keys that a token sees.
    span: int
    # Rows of logits held at once.
    logits: int
    # Image tokens that go through the vision tower at once.
    encoded: int = 0
    # For an adapter that starts after the image: the tokens before it starts, which are not among `tokens`,
    # and the most of them that are read at once.
    prefix: int = 0
    prefix_pass: int = 0


@dataclass(frozen=True)
class Footprint:
    """Each method gives the peak of a whole worker."""

    model: Architecture
    quantised: bool
    # Bytes of an unquantised weight, and of a number that is computed with.
    stored: int
    computed: int
    # Unfused attention holds its scores, and keeps them for the backward pass.
    unfused: bool = False

    @classmethod
    def of(cls, model: Architecture, settings: ModelSettings, in_float32: bool) -> Self:
        stored = 4 if settings.weight_dtype == "float32" else 2
        return cls(model, settings.quantization == "nf4", stored, 4 if in_float32 else 2)

    def for_inference(self, memory: float) -> Self:
        """With the weights unpacked to the type that is computed in, if that leaves room for long passes."""
        return self._unpacked() if self._unpacked().idle() <= 0.7 * memory else self

    def for_training(self, memory: float) -> Self:
        """With the weights unpacked once, and not for each product, if they are a small part of the memory."""
        return self._unpacked() if self._unpacked().idle() - OVERHEAD <= 0.22 * memory else self

    def _unpacked(self) -> Self:
        return replace(self, quantised=False, stored=self.computed)

    def idle(self) -> float:
        model = self.model
        language = model.language.weights * (_NF4_BYTES if self.quantised else self.stored)
        embeddings = model.embedding_weights * (self.computed + (0 if model.tied else self.stored))
        embeddings += model.layer_embedding_weights * self.computed
        vision = model.vision_weights * self.stored + model.widened_weights * max(
            self.computed - self.stored, 0
        )
        return OVERHEAD + language + embeddings + vision

    def scoring(self, size: PassSize) -> float:
        """One pass without gradients."""
        logits = size.logits * self.model.vocabulary * 8 + size.tokens * self._hidden(2)
        return self.idle() + self._with_prefixes(size, max(self._reading(size), logits))

    def decoding(self, passes: Sequence[PassSize], prompts: int, new_tokens: int) -> float:
        """Prompts that are read in these passes, and then answered together."""
        language = self.model.language
        cached = sum(size.prefix + size.tokens for size in passes) + prompts * new_tokens
        span = max(size.span for size in passes) + new_tokens
        keys_and_values = 2 * language.key_width * self.computed
        # Each tile of queries gathers its own copy of one layer's keys and values.
        gathered = min(prompts, ceil(2 * cached / TILE)) * span * keys_and_values
        step = prompts * self.model.vocabulary * 4 + max(gathered, prompts * self.model.vocabulary * 8)
        reading = max(max(self._reading(size), self._reading_prefixes(size)) for size in passes)
        return self.idle() + self.keys_and_values(cached) + max(reading, step + self._unpacked_matrix())

    def keys_and_values(self, tokens: int) -> int:
        return tokens * self.model.language.layers * 2 * self.model.language.key_width * self.computed

    def training(self, size: PassSize, train: TrainSettings, recompute: bool) -> float:
        """One pass with gradients. With `recompute`, each layer keeps only its input."""
        model, language, rank = self.model, self.model.language, train.lora_rank
        stacks = [(language, size.tokens, self._tiles(size, kept=True))]
        lora = language.lora_weights(rank) if "language" in train.lora_targets else 0
        if "vision" in train.lora_targets:
            stacks.append((model.vision, size.encoded * model.patches_per_token, 0))
            lora += model.vision.lora_weights(rank)
        kept = working = 0.0
        for stack, tokens, tiles in stacks:
            layer = tokens * self._kept(stack, train) + tiles
            kept += stack.layers * (tokens * stack.width * self.computed if recompute else layer)
            gradients = tokens * (2 * stack.inner + 2 * stack.width) * self.computed
            working = max(working, recompute * layer + gradients + self._unpacked_matrix())
        logits = size.logits * model.vocabulary * 12
        # In fp32: the LoRA weights, Adam's two moments and the step's gradient; ZeRO adds a master copy.
        state = 4 * lora * (5 if train.deepspeed.stage else 4)
        if self.computed == 2:  # the copy that passes compute with
            state += 2 * lora
        # A pass's own gradient grows as its activations are freed, and then goes through the bucket.
        gradient = self.computed * lora + max(working, 4 * min(2 * lora, LARGEST_BUCKET))
        busiest = max(kept + max(working, logits), gradient, self._reading(size))
        return self.idle() + state + self._with_prefixes(size, busiest)

    def _with_prefixes(self, size: PassSize, working: float) -> float:
        """Their keys and values are read in parts, joined, and then held throughout the pass."""
        held = self.keys_and_values(size.prefix)
        return held + max(working, held, self._reading_prefixes(size))

    def _reading_prefixes(self, size: PassSize) -> float:
        if not size.prefix:
            return 0
        own = PassSize(size.prefix_pass, size.span, 0, size.encoded)
        return self.keys_and_values(own.tokens) + self._reading(own)

    def _hidden(self, copies: int) -> int:
        return copies * self.model.language.width * self.computed

    def _reading(self, size: PassSize) -> float:
        """What the busiest layer holds without gradients."""
        language = self.model.language
        attention = size.tokens * 4 * language.query_width * self.computed + self._tiles(size, kept=False)
        layer = max(size.tokens * self._feed_forward(language), attention) + self._unpacked_matrix()
        # Before the layers run, every pair of tokens is marked as visible or not.
        return max(layer + size.tokens * self._hidden(4), self._encoding(size), _PAIR_BYTES * size.tokens**2)

    def _encoding(self, size: PassSize) -> float:
        vision = self.model.vision
        patches = size.encoded * self.model.patches_per_token
        return patches * (self._feed_forward(vision) + 4 * vision.width * self.computed)

    def _feed_forward(self, stack: Stack) -> int:
        return (3 if stack.gated else 2) * stack.inner * self.computed

    def _tiles(self, size: PassSize, kept: bool) -> float:
        """One layer's keys and values as tiles gather them, with their masks or scores."""
        language = self.model.language
        slots = ceil(size.tokens / TILE) * min(size.prefix + size.tokens, size.span + TILE) + size.prefix
        # The heads that share keys each have a copy of the mask, which serves all layers.
        scores = slots * TILE * language.heads // language.key_heads
        if self.unfused:
            scores = scores * language.key_heads if kept else scores + 2 * min(scores, SCORES_AT_ONCE)
        elif kept:
            scores //= language.layers
        return (slots * 2 * language.key_width + scores) * self.computed

    def _kept(self, stack: Stack, train: TrainSettings) -> int:
        """What one layer keeps of one token for the backward pass."""
        numbers = 2 * stack.width + 3 * stack.query_width + (4 if stack.gated else 2) * stack.inner
        numbers += len(stack.matrices) * train.lora_rank
        if train.lora_dropout:  # each matrix then has its own copy of its input, and a mask
            numbers += 2 * (len(stack.matrices) - 2) * stack.width + stack.inner
        # Both norms keep their input in fp32.
        return numbers * self.computed + 2 * 4 * stack.width

    def _unpacked_matrix(self) -> int:
        """A product with a packed or narrow matrix makes a copy of it first."""
        copies = self.quantised * self.stored + (self.computed > self.stored) * self.computed
        return self.model.language.width * self.model.language.inner * copies


def worker_bytes(
    source: Source,
    train: TrainSettings | None = None,
    pass_tokens: int | None = None,
    device: str = "cuda",
    memory: float = 24e9,
    span: int = 512,
) -> float:
    """The planned peak of training or, without `train`, of evaluation, on a device with this much memory.

    `span` is the longest question, with its pictures. The result is over `memory` if one such does not fit.
    """
    # Only a worker can tell whether its CPU computes in bf16.
    dtype = source.settings.dtype
    footprint = Footprint.of(
        source.architecture, source.settings, dtype == "float32" or (dtype, device) == ("auto", "cpu")
    )
    usable = USABLE[device] * memory
    if train:
        footprint = footprint if train.deepspeed.stage == 3 else footprint.for_training(usable)
        peaks = [
            footprint.training(
                PassSize(tokens, span, min(tokens // 2, VOCABULARY_ROWS), span), train, recompute
            )
            for tokens in _halves(pass_tokens or PASS_TOKENS[device], span)
            for recompute in (False, True)
        ]
    else:
        footprint, longest = footprint.for_inference(usable), pass_tokens or EVALUATION_PASS_TOKENS[device]
        peaks = []
        for cached in _halves(PASSES_DECODED_TOGETHER * longest, span):
            size = PassSize(min(cached, max(longest, span)), span, VOCABULARY_ROWS, span)
            # About two questions a picture, with short replies.
            decoding = footprint.decoding([size] * (cached // size.tokens), 2 * cached // span, 32)
            peaks.append(max(footprint.scoring(size), decoding))
    planned = next((peak for peak in peaks if peak <= usable), peaks[-1])
    if train and train.lora_tokens == "after_image" and device == "cpu":
        # The cache takes only what is free, so it never decides whether a worker fits.
        parked = min(
            CELLS_TOGETHER * footprint.model.language.lora_weights(train.lora_rank), PARKED_WEIGHTS[device]
        )
        evaluating = (
            worker_bytes(source, None, pass_tokens, device, memory, span) + parked * footprint.computed
        )
        planned = max(planned, min(max(planned + PREFIX_CACHE[device] * usable, evaluating), usable))
    return planned


def _halves(largest: int, smallest: int) -> Iterator[int]:
    while largest > smallest:
        yield largest
        largest //= 2
    yield smallest
