"""The checks that run on each kind of node."""

import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Any

from vsx_ray.cluster import worker
from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.doctor.findings import Finding, checked, failed
from vsx_ray.errors import VsxError
from vsx_ray.models.source import Source
from vsx_ray.storage import Location

_QUICKSTART_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# For Ray's logs and spilled objects, and compiled kernels.
_SPARE_BYTES = 1e9
_DRIVER = "Install an NVIDIA driver for CUDA 13, until `nvidia-smi` shows the card."


def check_node(resources: WorkerResources, run: worker.RunContext, sources: list[Source]) -> list[Finding]:
    findings = [
        checked("storage", lambda: _shared(run.marker), "Give this node the right to read and write there."),
        checked("disk", lambda: _disk(sources), "Check HF_HOME and TMPDIR."),
        checked(
            "hub",
            lambda: _hub(sources),
            "Allow this node to reach huggingface.co, set HF_TOKEN for a gated model, or use a model folder.",
            fatal=bool(sources),
        ),
    ]
    try:
        device = worker.device(resources)
    except VsxError:
        return [
            *findings,
            Finding("FAILED", "device", f"Ray counts a GPU, but torch cannot use it. {_DRIVER}"),
        ]
    except Exception as error:
        return [*findings, failed("device", error, "Install the project again, with pins.txt.")]
    needs_nf4 = not sources or any(source.settings.quantization == "nf4" for source in sources)
    findings += [
        checked("device", lambda: _device(device), _DRIVER),
        checked("bf16", lambda: _bf16(device), "Set model.dtype: float32."),
        checked(
            "convolution",
            lambda: _convolution(device),
            "Take other copies of CUDA and cuDNN off LD_LIBRARY_PATH: torch brings its own.",
        ),
        checked(
            "NF4",
            lambda: _nf4(device),
            "Install the bitsandbytes of pins.txt, or set model.quantization: none.",
            fatal=needs_nf4,
        ),
    ]
    if device.type == "cuda":
        remedy = (
            "Triton needs a C compiler and Python's headers: apt-get install build-essential python3.14-dev."
        )
        findings.append(checked("Triton", lambda: _triton(device), remedy))
    return findings


def check_storage(folder: Location) -> str:
    file, content = folder / f".check-{uuid.uuid4().hex}", uuid.uuid4().bytes
    file.write(content)
    try:
        if file.read() != content:
            raise VsxError(f"A file in {folder} does not read back as it was written. Use other storage.")
    finally:
        file.delete()
    return "can be read and written"


def free_bytes(folder: str) -> int:
    return shutil.disk_usage(next(one for one in (Path(folder), *Path(folder).parents) if one.exists())).free


def _shared(marker: Location) -> str:
    worker.require_visible(marker)
    return f"the output {check_storage(marker.parent)}"


def _is_downloaded(source: Source) -> bool:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(source.name, "config.json", revision=source.revision)
    return isinstance(config, str) and any(Path(config).parent.glob("*.safetensors"))


def _disk(sources: list[Source]) -> str:
    from huggingface_hub.constants import HF_HUB_CACHE

    absent = [one.architecture for one in sources if not (one.is_folder or _is_downloaded(one))]
    weights = 2 * sum(one.language.weights + 2 * one.embedding_weights + one.vision_weights for one in absent)
    folders = {"HF_HOME": (HF_HUB_CACHE, weights), "TMPDIR": (tempfile.gettempdir(), _SPARE_BYTES)}
    for variable, (folder, needed) in folders.items():
        if free_bytes(folder) < needed:
            raise VsxError(
                f"{folder} has {free_bytes(folder) / 1e9:.1f} GB free and needs {needed / 1e9:.1f} GB. "
                f"Make room, or set {variable} to a larger disk."
            )
    return f"{free_bytes(HF_HUB_CACHE) / 1e9:.0f} GB free for models"


def _hub(sources: list[Source]) -> str:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for source in sources:
        if source.is_folder and not Path(source.name).is_dir():
            raise VsxError(
                f"The folder {source.name} is not on this node. Mount it on all, or use a hub name."
            )
    wanted = [(one.name, one.revision) for one in sources if not (one.is_folder or _is_downloaded(one))]
    if sources and not wanted:
        return "not needed: the models are on this node"
    for name, revision in wanted or [(_QUICKSTART_MODEL, "main")]:
        get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision))
    return "can be reached"


def _device(device: Any) -> str:
    import psutil
    import torch

    if device.type == "cpu":
        memory = psutil.virtual_memory().total
        return f"CPU with {torch.backends.cpu.get_cpu_capability()}, {memory / 1e9:.0f} GB of memory"
    free, total = torch.cuda.mem_get_info(device)
    return f"{torch.cuda.get_device_name(device)}, {free / 1e9:.0f} of {total / 1e9:.0f} GB free"


def _agrees(found: Any, expected: Any, tolerance: float) -> None:
    error = float((found.float().cpu() - expected).norm() / expected.norm())
    if not error < tolerance:
        raise ArithmeticError(f"the result is off by {error:.0%}")


def _random(*shape: int) -> Any:
    import torch

    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _bf16(device: Any) -> str:
    from vsx_ray.models.precision import bf16_is_fast

    if not bf16_is_fast(device):
        return "has no instructions here, so models compute in float32"
    matrix = _random(64, 64)
    narrow = matrix.to(device).bfloat16()
    _agrees(narrow @ narrow, matrix @ matrix, 0.02)
    return "runs on this processor's own instructions"


def _convolution(device: Any) -> str:
    from torch.nn.functional import conv2d, unfold

    picture, kernels = _random(1, 3, 28, 28), _random(8, 3, 14, 14)
    found = conv2d(picture.to(device), kernels.to(device), stride=14)
    _agrees(found.flatten(2), kernels.flatten(1) @ unfold(picture, 14, stride=14), 0.02)
    return "gives the right values"


def _nf4(device: Any) -> str:
    from vsx_ray.models.loading import import_bitsandbytes

    import_bitsandbytes()
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    weight = _random(256, 256)
    packed = quantize_4bit(weight.to(device), compress_statistics=True, quant_type="nf4")
    _agrees(dequantize_4bit(*packed), weight, 0.15)
    return "packs and unpacks weights"


def _triton(device: Any) -> str:
    import torch

    rows = _random(8, 64)
    _agrees(torch.compile(lambda rows: rows * rows + 1)(rows.to(device)), rows * rows + 1, 0.001)
    return "compiles kernels"


def check_collective(config: dict[str, Any]) -> None:
    """The loop of a worker group whose workers only add up their ranks."""
    from datetime import timedelta

    import torch
    import torch.distributed as dist

    total = torch.tensor([dist.get_rank()], device=worker.device(config["resources"]))
    # The default group would wait half an hour for a worker that it cannot reach.
    impatient: Any = dist.new_group(timeout=timedelta(seconds=60))
    dist.all_reduce(total, group=impatient)
    if int(total) != sum(range(dist.get_world_size())):
        raise ArithmeticError(f"the workers' ranks add up to {int(total)}")
