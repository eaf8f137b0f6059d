"""A cell's progress as one file, written whole or not at all."""

import json
from dataclasses import dataclass, field

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from vsx_ray.errors import VsxError
from vsx_ray.storage import FORMAT_VERSION, Location


@dataclass
class Checkpoint:
    steps: list[dict[str, float]] = field(default_factory=list)
    seconds: float = 0.0
    state: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Location) -> "Checkpoint":
        """A missing or damaged file is a fresh start, which leads to the same result."""
        try:
            state = safetensors.torch.load(file.read())
        except (FileNotFoundError, SafetensorError):
            return cls()
        progress = json.loads(state.pop("progress").numpy().tobytes())
        if progress["format_version"] > FORMAT_VERSION:
            raise VsxError(f"{file} is from a newer vsx_ray. Upgrade to resume it.")
        return cls(progress["steps"], progress["seconds"], state)

    def write(self, file: Location) -> None:
        progress = {"format_version": FORMAT_VERSION, "steps": self.steps, "seconds": self.seconds}
        encoded = torch.frombuffer(bytearray(json.dumps(progress).encode()), dtype=torch.uint8)
        file.write(safetensors.torch.save(self.state | {"progress": encoded}))
