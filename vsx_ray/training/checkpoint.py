"""A cell's progress as one file, written whole or not at all."""

import json
from dataclasses import dataclass, field

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from vsx_ray.errors import VsxError
from vsx_ray.storage import FORMAT_VERSION, Location

_BEST = "best/"


@dataclass
class Checkpoint:
    steps: list[dict[str, float]] = field(default_factory=list)
    seconds: float = 0.0
    # The weights at the best validation so far, where those are the ones to keep.
    best: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Location) -> tuple[Checkpoint, dict[str, Tensor]]:
        """With the engine's state. A missing or damaged file is a fresh start, which gives the same result."""
        try:
            state = safetensors.torch.load(file.read())
        except FileNotFoundError, SafetensorError:
            return cls(), {}
        progress = json.loads(state.pop("progress").numpy().tobytes())
        if progress["format_version"] > FORMAT_VERSION:
            raise VsxError(f"{file} is from a newer vsx_ray. Upgrade to resume it.")
        best = {name.removeprefix(_BEST): state.pop(name) for name in list(state) if name.startswith(_BEST)}
        return cls(progress["steps"], progress["seconds"], best), state

    def write(self, file: Location, state: dict[str, Tensor]) -> None:
        progress = {"format_version": FORMAT_VERSION, "steps": self.steps, "seconds": self.seconds}
        encoded = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        best = {_BEST + name: weight for name, weight in self.best.items()}
        file.write(safetensors.torch.save(state | best | {"progress": encoded}))
