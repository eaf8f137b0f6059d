"""What the cluster may grow to. Ray's autoscaler does not publish that, so its own file is read."""

import os
from pathlib import Path

import psutil
import ray
from ruamel.yaml import YAML

from vsx_ray.errors import VsxError

# Each kind of node's resources, and how many of it there are.
Nodes = list[tuple[dict[str, float], int]]
UNBOUNDED = 10_000
_CONFIG_OPTION = "--autoscaling-config="


def largest_cluster() -> Nodes:
    """Empty without an autoscaler. KubeRay's runs in another container, so VSX_MAX_GPUS speaks for it."""
    if gpus := os.environ.get("VSX_MAX_GPUS"):
        if not gpus.isdecimal():
            raise VsxError(f"VSX_MAX_GPUS is {gpus!r}; it must be a whole number.")
        return [({}, 1), ({"CPU": UNBOUNDED, "GPU": 1}, int(gpus))]
    file = _config_file()
    if file is None:
        return []
    config = YAML(typ="safe").load(file)
    most = config.get("max_workers", UNBOUNDED)
    return [
        (
            kind.get("resources") or {},
            min(kind.get("max_workers", most), most) + (name == config["head_node_type"]),
        )
        for name, kind in config["available_node_types"].items()
    ]


def _config_file() -> Path | None:
    """The one given to this cluster's monitor, which runs on the head, as a submitted job does."""
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline", "cwd"]):
        arguments = process.info["cmdline"] or []
        for argument in arguments if ours in arguments else []:
            if argument.startswith(_CONFIG_OPTION):
                return Path(
                    process.info["cwd"] or "", Path(argument.removeprefix(_CONFIG_OPTION)).expanduser()
                )
    return None
