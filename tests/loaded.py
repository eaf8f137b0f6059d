"""Short ways to a loaded model, a recipe and a loss. Models load on the GPU if there is one."""

from contextlib import nullcontext
from unittest import mock

import torch

from vsx_ray.config.cells import Recipe
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.train import TrainSettings
from vsx_ray.data.sampling import sample
from vsx_ray.models import precision
from vsx_ray.models.adapters import new_adapter
from vsx_ray.models.footprint import Footprint
from vsx_ray.models.local import LocalModel, best_device
from vsx_ray.models.source import resolve
from vsx_ray.training.step import Pass, PassLoss, exchanges_of

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# cuDNN would round fp32 convolutions to TF32, which hides the small gaps that the tests look for.
torch.backends.cudnn.allow_tf32 = False


def source(name, **settings):
    return resolve(ModelSettings(**{"name": name, "quantization": "none", "dtype": "float32"} | settings))


def load(name, cache=None, **settings):
    """NF4 stays packed, as a large model's does, unless the type is left to `auto`."""
    is_auto = settings.get("dtype") == "auto"
    with nullcontext() if is_auto else mock.patch.object(LocalModel, "unpack_for_training"):
        return LocalModel.load(source(name, **settings), cache, best_device())


def without_bf16(monkeypatch):
    """`auto` then computes in fp32, and a small model keeps its weights narrow as a large one would."""
    monkeypatch.setattr(precision, "bf16_is_fast", lambda device: False)
    monkeypatch.setattr(Footprint, "for_training", lambda self, memory: self)


def recipe(**settings):
    return Recipe.of(TrainSettings(**{"data": "unused", "lora_rank": 4} | settings))


def attach_random_adapter(model, plan, scale=0.05):
    """With B at zero, as it starts, A has no gradient and a reference loss is a constant."""
    model.attach(new_adapter(model.family, plan.train))
    for name, weight in model.adapter.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=scale)


def whole_pass(model, questions, k=3):
    exchanges = exchanges_of(model, sample(questions, None, k, 0))
    return Pass(exchanges, 1 / len(exchanges))


def gradient(module):
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    return torch.cat(
        [
            (weight.grad if weight.grad is not None else torch.zeros_like(weight)).flatten()
            for weight in weights
        ]
    )


def loss_and_gradient(model, plan, batch):
    model.adapter.zero_grad()
    loss = PassLoss(model, plan)(batch)
    loss.backward()
    return loss.detach(), gradient(model.adapter)


def relative_gap(first, second):
    return float((first - second).norm() / second.norm())
