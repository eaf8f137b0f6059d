"""A DeepSpeed engine over the LoRA weights, whose state can be read and restored whole."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import deepspeed
import torch
from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_fp32_param,
    safe_set_full_optimizer_state,
)
from torch import Tensor, nn

from vsx_ray.config.train import TrainSettings
from vsx_ray.models.footprint import LARGEST_BUCKET
from vsx_ray.models.local import LocalModel
from vsx_ray.models.memory import is_out_of_memory
from vsx_ray.training.errors import PassTooLarge
from vsx_ray.training.flat import FlatWeights, ShardedWeight, flatten
from vsx_ray.training.memory import PassLimit
from vsx_ray.training.step import Pass, PassLoss

_MOMENTS = ("exp_avg", "exp_avg_sq")


class _KnownGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gradients: list[Tensor], *weights: Tensor) -> Tensor:
        context.gradients = gradients
        return weights[0].new_zeros(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (None, *context.gradients)
        context.gradients.clear()  # autograd copies a gradient that anything else refers to
        return gradients


class _Handover(nn.Module):
    """A loss whose gradients are the ones that it is given."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, gradients: list[Tensor]) -> Tensor:
        return _KnownGradients.apply(gradients, *self.weights)


def _groups(model: LocalModel, train: TrainSettings) -> list[tuple[str, float, dict[str, nn.Parameter]]]:
    """The trainable weights by their learning rate: its setting, its ratio to the language layers', and the weights."""
    weights = {name: weight for name, weight in model.adapter.named_parameters() if weight.requires_grad}
    lr, vision_lr = train.learning_rates()
    if vision_lr is None:
        return [("lr", 1.0, weights)]
    parts = model.family.decoder(model.model), model.model.get_output_embeddings()
    language = {weight for part in parts for weight in part.parameters()}
    groups = [
        ("lr", 1.0, {name: one for name, one in weights.items() if one in language}),
        ("vision_lr", vision_lr / lr, {name: one for name, one in weights.items() if one not in language}),
    ]
    return [group for group in groups if group[-1]]


class Engine:
    """Below ZeRO-3, a worker computes gradients on its own and hands them to DeepSpeed whole.

    No other worker is involved until then, so a pass that runs out of memory can be run again in parts, and a
    worker without questions hands over zeros and does not run the model.
    """

    def __init__(self, loss: PassLoss, train: TrainSettings, limit: PassLimit | None = None) -> None:
        self.loss, self._limit = loss, limit or PassLimit(loss.model)
        self._stage = train.deepspeed.stage
        self._flats: list[FlatWeights] = []
        groups = []
        for setting, ratio, weights in _groups(loss.model, train):
            flats = (
                [ShardedWeight(*one) for one in weights.items()]
                if self._stage == 3
                else flatten(weights, loss.model.dtype)
            )
            groups.append({"params": [flat.parameter for flat in flats], "setting": setting, "ratio": ratio})
            self._flats += flats
        parameters = [flat.parameter for flat in self._flats]
        self._adam = torch.optim.AdamW(groups, train.lr, weight_decay=train.weight_decay, fused=True)
        bucket = min(LARGEST_BUCKET, 2 * sum(one.numel() for one in parameters))
        # DeepSpeed's bf16 mode is left off: it would hold the LoRA weights in bf16, not only compute in it.
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": train.max_grad_norm,
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                "stage": self._stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
                **({"offload_optimizer": {"device": "cpu"}} if train.deepspeed.offload == "cpu" else {}),
            },
        }
        # DeepSpeed would test each of its ops, and on a CPU compile one, which takes half a minute and a compiler.
        vars(deepspeed.ops)["__compatible_ops__"] = {}
        module = loss if self._stage == 3 else _Handover(parameters)
        self._engine: Any = deepspeed.initialize(model=module, optimizer=self._adam, config=config)[0]
        if self._stage in (1, 2):
            self._start_later_groups()
        self._refresh()

    def _refresh(self) -> None:
        for flat in self._flats:
            flat.refresh()

    def _start_later_groups(self) -> None:
        """DeepSpeed looks for every group's moments just once, when only the first group has taken a step."""
        for group in self._adam.param_groups[1:]:
            for partition in group["params"]:
                moments = {moment: torch.zeros_like(partition) for moment in _MOMENTS}
                self._adam.state[partition] = moments | {"step": partition.new_zeros(())}

    def rates(self, lr: float) -> dict[str, float]:
        """The rate of each group of weights, by its setting's name, where the language layers have `lr`."""
        return {group["setting"]: lr * group["ratio"] for group in self._adam.param_groups}

    def step(self, passes: Sequence[Pass], lr: float) -> float:
        """One update from all these passes. Returns the gradient's norm before clipping."""
        for group, rate in zip(self._adam.param_groups, self.rates(lr).values(), strict=True):
            group["lr"] = rate
        if self._stage == 3:
            for batch in passes:
                self._run_in_lockstep(batch)
        else:
            # ZeRO-2 lets each of several workers keep only its part of the sum. Otherwise summing here saves a copy.
            splits_sum = self._stage == 2 and torch.distributed.get_world_size() > 1
            for together in ([batch] for batch in passes) if splits_sum else [passes]:
                self._engine.backward(self._engine(self._gradients(together)))
        self._engine.step()
        self._refresh()
        norm = self._engine.get_global_grad_norm()
        return float("nan") if norm is None else float(norm)

    def _gradients(self, passes: Sequence[Pass]) -> list[Tensor]:
        parts = (
            part
            for batch in passes
            if batch.weight
            for part in self._limit.run(batch, self._gradients_or_nothing)
        )
        total = [torch.zeros_like(flat.parameter) for flat in self._flats]
        for part in parts:
            for gradient in total:
                gradient.add_(part.pop(0))
        return total

    def _gradients_or_nothing(self, batch: Pass) -> list[Tensor]:
        sums = self.loss.sums
        try:
            weights = {name: weight for flat in self._flats for name, weight in flat.weights.items()}
            found = torch.autograd.grad(self.loss(batch), list(weights.values()), materialize_grads=True)
            gradients = dict(zip(weights, found, strict=True))
            del found
            return [flat.join({name: gradients.pop(name) for name in flat.weights}) for flat in self._flats]
        except Exception:
            self.loss.sums = sums
            raise

    def _run_in_lockstep(self, batch: Pass) -> None:
        """ZeRO-3 gathers each layer from all workers, so one of them cannot try again alone."""
        try:
            self._engine.backward(self._engine(batch))
        except Exception as error:
            if is_out_of_memory(error):
                raise PassTooLarge(self._limit.shrink(batch)) from error
            raise

    def whole_weights(self) -> AbstractContextManager[Any]:
        """Within it, each worker can run the model without the others. Every worker must enter it."""
        return deepspeed.zero.unwrap_model_for_generation(self._engine) if self._stage == 3 else nullcontext()

    def weights(self) -> dict[str, Tensor]:
        """Every worker must call this, as it must `state` and `restore`."""
        read = safe_get_full_fp32_param if self._stage else Tensor.detach
        return self._named(read)

    def state(self) -> dict[str, Tensor]:
        """Weights and Adam's moments, the same for any ZeRO stage and number of workers."""
        state = self.weights()
        for moment in _MOMENTS:
            state |= self._named(partial(self._moment, moment), f"/{moment}")
        return state

    def _moment(self, moment: str, parameter: Tensor) -> Tensor:
        if self._stage:
            return safe_get_full_optimizer_state(parameter, moment)
        return self._adam.state[parameter].get(moment, torch.zeros_like(parameter))

    def _named(self, read: Callable[[Tensor], Tensor], suffix: str = "") -> dict[str, Tensor]:
        return {
            name + suffix: value.to("cpu", copy=True)
            for flat in self._flats
            for name, value in flat.split(read(flat.parameter)).items()
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor], steps: int, idle: Pass) -> None:
        # Adam's state exists only after a first step, so take one that changes nothing.
        with torch.enable_grad():
            self.step([idle], lr=0.0)
        for flat in self._flats:
            parameter = flat.parameter
            for moment in _MOMENTS:
                value = flat.join(state, f"/{moment}").to(parameter.device)
                if self._stage:
                    safe_set_full_optimizer_state(parameter, value, moment)
                elif moment in self._adam.state[parameter]:
                    self._adam.state[parameter][moment].copy_(value)
            if self._stage:
                safe_set_full_fp32_param(parameter, flat.join(state).to(parameter.device))
        # A second such step would decay the moments, so the model's own copy is refreshed by hand.
        for flat in self._flats:
            with deepspeed.zero.GatheredParameters(flat.parameter, modifier_rank=0, enabled=self._stage == 3):
                flat.parameter.copy_(flat.join(state))
        self._refresh()
        for entry in self._adam.state.values():
            if "step" in entry:
                entry["step"].fill_(steps)

    def close(self) -> None:
        self._engine.destroy()
