"""What training and evaluation workers share."""

import gc
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class RunContext:
    """What all the workers of one sweep have in common."""

    cache: Location
    # A file that the driver has written under `output`. A node that cannot see it does not share that storage.
    marker: Location
    # A folder on the driver's node, for Tune's and Train's own files.
    scratch: str
    # Whether the sweep started the cluster itself.
    private: bool


def start(resources: WorkerResources, run: RunContext) -> "torch.device":
    """Sets this process up for its share of the machine, and returns its device."""
    require_visible(run.marker)
    # Importing torch and transformers makes a million objects, and the default would scan them again and again.
    gc.set_threshold(100_000)
    import torch

    torch.set_num_threads(resources.cpus)
    own = device(resources)
    import vsx_ray.models.nf4  # isort: skip
    import vsx_ray.models.local  # noqa: F401

    gc.freeze()  # or the collection after each training would scan them all
    return own


def device(resources: WorkerResources) -> "torch.device":
    import torch

    if not resources.gpu:
        os.environ["DS_ACCELERATOR"] = "cpu"
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise VsxError("Ray gave this worker a GPU, but torch cannot use CUDA there. Run `vsx doctor`.")
    return torch.device("cuda", torch.cuda.current_device())


def collective_backend(resources: WorkerResources) -> str:
    return "nccl" if resources.gpu else "gloo"


def require_visible(marker: Location) -> None:
    if not marker.exists():
        raise VsxError(
            f"A worker's node cannot see {marker.parent.parent}. With several nodes, output must be shared "
            "storage: an s3:// URI, or a folder that every node mounts."
        )


def describe(error: Any) -> str:
    """A failure as one message for the user. Its traceback is in the log."""
    if isinstance(error, VsxError):
        return str(error)
    if type(error).__name__ == "OutOfMemoryError":
        return "Out of memory. Use a larger GPU, or fewer image tokens through model.processor."
    return f"{type(error).__name__}: {str(error).strip()}"
