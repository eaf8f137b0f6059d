"""A model loaded in this process, on the fast path where the probe allows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from vsx_ray.config.model import ModelSettings
from vsx_ray.config.train import TrainSettings
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.models import activation, attention, decoding, fused, precision
from vsx_ray.models.adapter_loading import changes_vision, read_adapter, remove_adapter
from vsx_ray.models.after_image import AfterImagePath
from vsx_ray.models.chat import Chat, Conversation, Exchange
from vsx_ray.models.fast import FastPath
from vsx_ray.models.features import Features
from vsx_ray.models.footprint import EVALUATION_PASS_TOKENS, Footprint, PassSize
from vsx_ray.models.interface import Completion, Continuations, Likelihood, Prompt
from vsx_ray.models.loading import dequantise, load_processor, load_weights
from vsx_ray.models.memory import halving, has_free, usable_memory
from vsx_ray.models.path import ModelPath, Turn
from vsx_ray.models.plain import PlainPath
from vsx_ray.models.prefix_cache import PrefixCache
from vsx_ray.models.probe import lays_out_pictures_apart, reason_for_plain_path
from vsx_ray.models.source import Source, resolve
from vsx_ray.storage import Location


class LocalModel:
    def __init__(
        self,
        model: Any,
        processor: Any,
        source: Source,
        options: dict[str, Any],
        cache: Location | None,
        dtype: torch.dtype,
    ) -> None:
        """`dtype` is the type to compute in."""
        self.model, self.source, self.dtype = model, source, dtype
        self.arithmetic = precision.arithmetic(model.device, dtype)
        if dtype != getattr(torch, source.settings.weight_dtype):
            precision.compute_in_float32(model)
        self.footprint = replace(
            Footprint.of(
                source.spec.architecture(model.config.to_dict()), source.settings, dtype == torch.float32
            ),
            unfused=attention.is_unfused(model.device, dtype),
        )
        self.memory = usable_memory(model.device)
        self.family = source.family(model, processor)
        self.chat = Chat(self.family, options, cache, source.settings.system_prompt)
        folder = source.feature_folder(cache, type(self.family), self.arithmetic) if cache else None
        if self.family.has_fast_path and source.settings.fast_path:
            attention.install(model)
            if model.device.type == "cuda":
                fused.fuse_norms(self.family.decoder(model))
        self.features = Features(self.family, self.chat, folder)
        self.plain = PlainPath(self.family, self.chat)
        self.plain_reason = self._probe(cache) if source.settings.fast_path else "model.fast_path is false"
        self.path: ModelPath = (
            self.plain if self.plain_reason else FastPath(self.family, self.chat, self.features)
        )
        self._usual_path, self.prefix_cache = self.path, PrefixCache(model.device)
        if self.plain_reason and source.settings.fast_path:
            logging.getLogger(__name__).warning(
                "%s takes the plain path: %s.", source.name, self.plain_reason
            )
        self.pass_tokens = self.default_pass_tokens = EVALUATION_PASS_TOKENS[model.device.type]
        self.adapter: Any = None
        self._adapter_folder: Location | None = None

    @classmethod
    def load(
        cls,
        source: Source,
        cache: Location | None,
        device: torch.device,
        shardable: bool = False,
        together: bool = False,
    ) -> LocalModel:
        """`shardable` is for ZeRO-3. With `together`, all workers of the process group load at once."""
        dtype = precision.compute_dtype(source.settings, device, together)
        model = load_weights(source, device, shardable)
        processor, options = load_processor(source)
        source.require_unchanged(cache)
        loaded = cls(model, processor, source, options, cache, dtype)
        if not shardable:
            loaded.unpack_for_training()
        return loaded

    @classmethod
    def for_inference(cls, source: Source, cache: Location | None, device: torch.device) -> LocalModel:
        loaded = cls.load(source, cache, device)
        loaded.unpack_for_inference()
        return loaded

    def unpack_for_training(self) -> None:
        self._unpack_to(self.footprint.for_training(self.memory))

    def unpack_for_inference(self) -> None:
        planned = self.footprint.for_inference(self.memory)
        if has_free(self.model.device, planned.idle() - self.footprint.idle()):
            self._unpack_to(planned)
        # Passes follow the plan either way. On a CPU, packed and unpacked weights then give the same bits.
        self.footprint = planned

    def _unpack_to(self, planned: Footprint) -> None:
        if planned != self.footprint:
            dequantise(self.model)
            if self.dtype == torch.float32:
                precision.widen(self.model.parameters())
            self.footprint = planned

    def _probe(self, cache: Location | None) -> str | None:
        memo = self.source.verdict_file(cache, type(self.family), self.arithmetic) if cache else None
        if memo and (verdict := memo.read_cached_record()):
            return verdict["plain_reason"]
        # Without the system prompt, since the verdict serves every one.
        found = reason_for_plain_path(self.family, Chat(self.family, self.chat.options, None))
        if memo:
            memo.write_record({"plain_reason": found})
        return found

    def attach(self, adapter: Any, sharded: bool = False) -> None:
        """Takes charge of a PEFT wrapper that was just put around `self.model`.

        `sharded` is for ZeRO-3, which gathers a layer's weights only when that layer is called.
        """
        try:
            activation.require_supported(adapter, self.family)
        except VsxError:
            remove_adapter(adapter)
            raise
        self.adapter = adapter.eval()
        layers: list[Any] = [module for module in self.model.modules() if isinstance(module, LoraLayer)]
        self.features.live = changes_vision(self.family, adapter)
        config = adapter.active_peft_config
        self.start_at(config.alora_invocation_tokens, training=not config.inference_mode, sharded=sharded)
        for layer in layers:
            # LoRA weights stay in fp32 and autocast narrows them; widening the input first is wasted work.
            layer.cast_input_dtype_enabled = False
            if config.alora_invocation_tokens:
                activation.install(layer, may_fuse=not sharded)
            elif not (self.plain_reason or sharded):
                fused.fuse_lora(layer)

    def start_at(
        self, invocation: Sequence[int] | None, training: bool = False, sharded: bool = False
    ) -> None:
        """Takes the path for adapters with these invocation tokens or, with None, for those on every token."""
        self.plain.invocation = invocation
        if isinstance(self.path, FastPath):
            self.path = usual = self._usual_path
            if invocation and isinstance(usual, FastPath):
                self.path = AfterImagePath(
                    usual, invocation, self.prefix_cache if training else None, sharded
                )

    def plan_for(self, train: TrainSettings) -> None:
        """Takes the path of this training already, for its plan and its reference. `detach` leaves it."""
        invocation = activation.invocation_for(self.family, train)
        self.start_at(invocation, training=True)
        if invocation:
            self.prefix_cache.start_run()
        else:
            self.prefix_cache.make_way()

    def detach(self) -> None:
        self.start_at(None)
        if self.adapter is not None:
            remove_adapter(self.adapter)
        self.adapter, self._adapter_folder, self.features.live = None, None, False

    def use_adapter(self, folder: Location | None) -> None:
        """Swaps the adapter. It is never merged: in bf16 that rounds small updates away."""
        if folder is None or folder != self._adapter_folder:
            self.detach()
        if folder and self.adapter is None:
            self.attach(read_adapter(self.model, folder))
            self._adapter_folder = folder
            # Autocast would narrow these again in every pass.
            for name, weight in self.model.named_parameters():
                if ".lora_A." in name or ".lora_B." in name:
                    weight.data = weight.data.to(self.dtype)

    def prepare(self, pictures: Iterable[Picture], on_encoded: Callable[[], None] = lambda: None) -> None:
        if not self.plain_reason:
            self.features.encode_missing(pictures, on_encoded)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    @contextmanager
    def lora_dropout(self) -> Iterator[None]:
        """Turns the adapter's dropout on. The base's own stays off."""
        dropouts = [module.lora_dropout for module in self.model.modules() if isinstance(module, LoraLayer)]
        for dropout in dropouts:
            dropout.train()
        try:
            yield
        finally:
            for dropout in dropouts:
                dropout.eval()

    def training_bytes(self, exchanges: Sequence[Exchange], train: TrainSettings, recompute: bool) -> float:
        """This worker's planned peak with these in one training pass, to be held against `memory`."""
        return self.footprint.training(self.path_for(exchanges).size(exchanges, train), train, recompute)

    def path_for(self, exchanges: Sequence[Exchange]) -> ModelPath:
        """`path`, unless it cannot take one of these."""
        return self._path_for_pictures(exchanges) if all(map(self._is_usual, exchanges)) else self.plain

    def _is_usual(self, exchange: Exchange) -> bool:
        """False if an activated adapter does not start between its pictures and its answers."""
        path = self._path_for_pictures([exchange])
        return not isinstance(path, AfterImagePath) or all(map(path.splits, exchange))

    def _path_for_pictures(self, exchanges: Sequence[Exchange]) -> ModelPath:
        """`path`, unless a prompt has several pictures and this model then reads each in another way."""
        if self.path is self.plain or all(len(exchange[0].prompt.pictures) < 2 for exchange in exchanges):
            return self.path
        return self.path if self._reads_pictures_apart else self.plain

    @cached_property
    def _reads_pictures_apart(self) -> bool:
        return self.family.encodes_pictures_apart and lays_out_pictures_apart(self.family, self.chat)

    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        return self.likelihoods_in_turns(batch, [nullcontext])[0]

    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        return self.generate_in_turns(prompts, max_new_tokens, [nullcontext])[0]

    def likelihoods_in_turns(
        self, batch: Sequence[Continuations], turns: Sequence[Turn]
    ) -> list[list[list[Likelihood]]]:
        """What `likelihoods` gives in each turn. The work is cut the same way however many there are."""
        exchanges = [self.chat.exchange(item) for item in batch]
        found = self._by_path(exchanges, lambda part: self._likelihoods(part, turns))
        return [[by_turn[turn] for by_turn in found] for turn in range(len(turns))]

    def generate_in_turns(
        self, prompts: Sequence[Prompt], max_new_tokens: int, turns: Sequence[Turn]
    ) -> list[list[Completion]]:
        openings = [[self.chat.opening(prompt)] for prompt in prompts]
        found = self._by_path(openings, lambda part: self._replies(part, max_new_tokens, turns))
        return [[self.chat.decode(by_turn[turn]) for by_turn in found] for turn in range(len(turns))]

    @torch.no_grad()
    def _by_path[T](self, exchanges: list[Exchange], work: Callable[[list[Exchange]], list[T]]) -> list[T]:
        """A result for each exchange. An unusual one does not take the others onto the plain path."""
        usual, results = list(map(self._is_usual, exchanges)), {}
        with self.autocast():
            for kind in sorted(set(usual)):
                results[kind] = iter(
                    work([one for one, own in zip(exchanges, usual, strict=True) if own == kind])
                )
        return [next(results[kind]) for kind in usual]

    def _likelihoods(self, exchanges: list[Exchange], turns: Sequence[Turn]) -> list[list[list[Likelihood]]]:
        """By exchange, turn and answer."""
        path = self.path_for(exchanges)
        path.refuse_overlong(exchanges, self.source.settings.max_tokens)

        def fits(part: Sequence[Exchange]) -> bool:
            return self.footprint.scoring(path.size(part)) <= self.memory

        def score(part: Sequence[Exchange]) -> list[Tensor]:
            return [
                torch.stack(path.logprobs_in_turns([one for exchange in part for one in exchange], turns))
            ]

        passes = [
            logprobs
            for run in path.passes(exchanges, self.pass_tokens, fits)
            for logprobs in halving(score, exchanges[run], lambda exchange: exchange[0].prompt.id)
        ]
        sums = list(map(iter, torch.cat(passes, dim=1).tolist()))
        return [
            [[Likelihood(next(own), one.scored) for one in exchange] for own in sums]
            for exchange in exchanges
        ]

    def _replies(
        self, openings: list[Exchange], max_new_tokens: int, turns: Sequence[Turn]
    ) -> list[tuple[list[int], ...]]:
        """The tokens, by opening and turn."""
        path = self.path_for(openings) if decoding.reproduces(self.model.generation_config) else self.plain
        path.refuse_overlong(openings, self.source.settings.max_tokens, max_new_tokens)

        def fit(sizes: Sequence[PassSize], prompts: int) -> bool:
            return self.footprint.decoding(sizes, prompts, max_new_tokens) <= self.memory

        def reply(numbered: Sequence[tuple[int, Conversation]]) -> list[tuple[list[int], ...]]:
            passes = [[one for _, one in same] for _, same in groupby(numbered, itemgetter(0))]
            return list(zip(*path.generate_in_turns(passes, max_new_tokens, turns), strict=True))

        groups: list[list[tuple[int, Conversation]]] = []
        sizes: list[PassSize] = []
        for run in path.passes(openings, self.pass_tokens, lambda part: fit([path.size(part)], len(part))):
            numbered = [(run.start, one) for (one,) in openings[run]]
            sizes.append(path.size(openings[run]))
            joins = groups and path.decodes_together(sizes, self.pass_tokens)
            if joins and fit(sizes, len(groups[-1]) + len(numbered)):
                groups[-1] += numbered
            else:
                groups.append(numbered)
                del sizes[:-1]
        return [one for group in groups for one in halving(reply, group, lambda entry: entry[1].prompt.id)]


def best_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )


def load_model(settings: ModelSettings, cache: Location | None = None) -> LocalModel:
    """A model ready to answer, on the GPU if there is one."""
    return LocalModel.for_inference(resolve(settings, cache), cache, best_device())
