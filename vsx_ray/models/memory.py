"""How much memory a worker may plan for, and going on when it runs out all the same."""

import gc
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
import torch

from vsx_ray.errors import VsxError
from vsx_ray.models.footprint import USABLE

# Only CUDA's caching allocator raises torch.OutOfMemoryError. The CPU's, cuBLAS and cuDNN say these.
_SYMPTOMS = (
    "can't allocate memory",
    "not enough memory",
    "out of memory",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
)
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_STEP = 2 * 2**30


def usable_memory(device: torch.device) -> float:
    """Bytes to plan for. They decide the passes, and so the rounding, and must not vary with the moment."""
    if device.type != "cuda":
        limits = [file.read_text().strip() for file in _CONTAINER_LIMITS if file.is_file()]
        return USABLE["cpu"] * min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])
    free, total = torch.cuda.mem_get_info(device)
    taken = total - free - torch.cuda.memory_reserved(device)
    # Other programs on the card count in whole steps. Less than a step is our own context, or a desktop.
    return USABLE["cuda"] * (total - max(taken, 0) // _STEP * _STEP)


def has_free(device: torch.device, wanted: float) -> bool:
    """At this moment. Only for choices that change no result."""
    return device.type == "cuda" or wanted < USABLE["cpu"] * psutil.virtual_memory().available


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(symptom in str(error) for symptom in _SYMPTOMS)
    )


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def halving[Item, Result](
    work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], name: Callable[[Item], str]
) -> list[Result]:
    """`work(items)`, in halves if memory runs out. Nothing is remembered, so later work is cut as planned."""
    # What cannot be halved is tried once more, with all that could be released.
    for _ in range(2 if len(items) == 1 else 1):
        try:
            return work(items)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            logging.getLogger(__name__).warning("Out of memory with %d at once: %s", len(items), str(error))
        # Outside the handler, whose traceback holds the failed attempt's tensors.
        release_memory()
    if len(items) == 1:
        raise VsxError(
            f"Out of memory: {name(items[0])} does not fit even alone. Use fewer image tokens through "
            "model.processor, model.quantization: nf4, or a device with more memory."
        )
    middle = len(items) // 2
    return halving(work, items[:middle], name) + halving(work, items[middle:], name)
