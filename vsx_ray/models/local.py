"""A model loaded in this process, on the fast path where the probe allows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from peft.tuners.lora import LoraLayer

from vsx_ray.config.model import ModelSettings
from vsx_ray.data.record import Picture
from vsx_ray.models import attention, decoding, fused, precision
from vsx_ray.models.adapters import read_adapter
from vsx_ray.models.chat import Chat
from vsx_ray.models.families import family_of
from vsx_ray.models.fast import FastPath
from vsx_ray.models.features import Features
from vsx_ray.models.footprint import EVALUATION_PASS_TOKENS
from vsx_ray.models.interface import Completion, Continuations, Likelihood, Prompt
from vsx_ray.models.loading import dequantise, language_layers, load_processor, load_weights
from vsx_ray.models.path import Path
from vsx_ray.models.plain import PlainPath
from vsx_ray.models.probe import objection
from vsx_ray.models.source import Source, probe_file, resolve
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
        self._widens = dtype != getattr(torch, source.settings.weight_dtype)
        if self._widens:
            precision.compute_in_float32(model, language_layers(model).values())
        self.family = family_of(model.config.model_type)(model, processor)
        self.chat = Chat(self.family, options, cache)
        folder = source.features(cache) if cache else None
        if self.family.model_types and source.settings.fast_path:
            attention.install(model)
            if model.device.type == "cuda":
                fused.fuse_norms(model.get_decoder())
        self.features = Features(self.family, self.chat, folder)
        self.plain = PlainPath(self.family, self.chat)
        self.plain_reason = (
            self._objection(folder) if source.settings.fast_path else "model.fast_path is false"
        )
        self.path: Path = self.plain if self.plain_reason else FastPath(self.family, self.chat, self.features)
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
    ) -> "LocalModel":
        """`shardable` is for ZeRO-3. With `together`, all workers of the process group load at once."""
        dtype = precision.compute_dtype(source.settings, device, together)
        model = load_weights(source, device, shardable)
        processor, options = load_processor(source)
        return cls(model, processor, source, options, cache, dtype)

    @classmethod
    def for_inference(cls, source: Source, cache: Location | None, device: torch.device) -> "LocalModel":
        loaded = cls.load(source, cache, device)
        if source.settings.quantization == "nf4" and _has_room_in_full_width(loaded.model):
            dequantise(loaded.model)
        if loaded._widens:
            precision.compute_in_float32(loaded.model, ())
        return loaded

    def _objection(self, folder: Location | None) -> str | None:
        memo = probe_file(folder) if folder else None
        if memo and (verdict := memo.read_cached_record()):
            return verdict["objection"]
        found = objection(self.family, self.chat)
        if memo:
            memo.write_record({"objection": found})
        return found

    def attach(self, adapter: Any, sharded: bool = False) -> None:
        """Takes charge of a PEFT wrapper that was just put around `self.model`.

        `sharded` is for ZeRO-3, which gathers a layer's weights only when that layer is called.
        """
        self.adapter = adapter.eval()
        layers: list[Any] = [module for module in self.model.modules() if isinstance(module, LoraLayer)]
        self.features.live = not set(layers) <= set(self.model.get_decoder().modules())
        for layer in layers:
            # LoRA weights stay in fp32 and autocast narrows them; widening the input first is wasted work.
            layer.cast_input_dtype_enabled = False
            if not (self.plain_reason or sharded):
                fused.fuse_lora(layer)

    def detach(self) -> None:
        if self.adapter is not None:
            self.adapter.unload()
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

    @torch.no_grad()
    def likelihoods(self, batch: Sequence[Continuations]) -> list[list[Likelihood]]:
        exchanges = [self.chat.exchange(item) for item in batch]
        self.path.refuse_overlong(exchanges, self.source.settings.max_tokens)
        with self.autocast():
            passes = [
                self.path.logprobs([conversation for exchange in exchanges[run] for conversation in exchange])
                for run in self.path.passes(exchanges, self.pass_tokens)
            ]
        sums = (value for logprobs in passes for value in logprobs.tolist())
        return [[Likelihood(next(sums), one.scored) for one in exchange] for exchange in exchanges]

    @torch.no_grad()
    def generate(self, prompts: Sequence[Prompt], max_new_tokens: int) -> list[Completion]:
        openings = [self.chat.opening(prompt) for prompt in prompts]
        path = self.path if decoding.reproduces(self.model.generation_config) else self.plain
        path.refuse_overlong(
            [[opening] for opening in openings], self.source.settings.max_tokens, max_new_tokens
        )
        with self.autocast():
            return [
                self.chat.decode(reply) for reply in path.generate(openings, max_new_tokens, self.pass_tokens)
            ]


def _has_room_in_full_width(model: Any) -> bool:
    if model.device.type != "cuda":
        return True
    free, _ = torch.cuda.mem_get_info(model.device)
    return model.num_parameters() * model.dtype.itemsize < 0.6 * free


def best_device() -> torch.device:
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )


def load_model(settings: ModelSettings, cache: Location | None = None) -> LocalModel:
    """A model ready to answer, on the GPU if there is one."""
    return LocalModel.for_inference(resolve(settings, cache), cache, best_device())
