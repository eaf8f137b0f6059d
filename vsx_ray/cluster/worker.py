"""What training and evaluation workers share."""

import gc
import os
from typing import TYPE_CHECKING, Any

from vsx_ray.cluster.capacity import Demand
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

if TYPE_CHECKING:
    import torch


def start(demand: Demand) -> "torch.device":
    """Sets this process up for its share of the machine, and returns its device."""
    # Importing torch and transformers makes a million objects, and the default would scan them again and again.
    gc.set_threshold(100_000)
    import torch

    torch.set_num_threads(demand.cpus)
    # Logical GPUs, which test placement, have no device behind them.
    if demand.gpu and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if demand.gpu and not os.environ.get("RAY_FAKE_CLUSTER"):
        raise VsxError(
            "Ray gave this worker a GPU, but torch cannot use CUDA there. Check the node's driver."
        )
    os.environ["DS_ACCELERATOR"] = "cpu"
    return torch.device("cpu")


def require_visible(mark: Location) -> None:
    """`mark` is a file that the driver has written under `output`."""
    if not mark.exists():
        raise VsxError(
            f"A worker's node cannot see {mark.parent.parent}. With several nodes, output must be shared "
            "storage: an s3:// URI, or a folder that every node mounts."
        )


def release_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def describe(error: Any) -> str:
    """A failure as one message for the user. Its traceback is in the log."""
    if isinstance(error, VsxError):
        return str(error)
    if type(error).__name__ == "OutOfMemoryError":
        return (
            "Out of memory. Lower resources.pass_tokens, set resources.activation_checkpointing: true, "
            "or use fewer image tokens through model.processor."
        )
    return f"{type(error).__name__}: {str(error).strip()}"
