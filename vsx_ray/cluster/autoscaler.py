"""What the cluster has, what it may grow to, and why it is not growing."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import ray
from ruamel.yaml import YAML

from vsx_ray.cluster import ray_compat
from vsx_ray.cluster.capacity import Capacity, Node
from vsx_ray.errors import VsxError

_UNBOUNDED = 1000
# The autoscaler's status leaves out the cloud's reason, and failed set-up altogether. Only its log has them.
_REFUSED = re.compile(r"Failed to launch \d+ nodes of type \S+: (?P<reason>\S.*)")
_NOT_SET_UP = re.compile(r"Ray installation failed on instance (?P<machine>\S+): .*")
_SET_UP_ATTEMPTS = 3
# The older autoscaler, which on-prem.yaml uses, tries each machine once.
_GIVEN_UP = re.compile(r"Terminating the node with id (?P<machine>\S+) and ip \S+ \(launch failed\)")
# AWS's codes for what waiting does not cure, unlike a passing lack of machines.
_LASTING = re.compile(
    r"UnauthorizedOperation|AuthFailure|AccessDenied|InvalidAMIID|InvalidParameter|InvalidKeyPair|OptInRequired"
    r"|PendingVerification|Blocked|VcpuLimitExceeded|MaxSpotInstanceCountExceeded|InstanceLimitExceeded"
)


class LaunchErrors:
    """What the autoscaler has logged. In a cloud, errors from before this sweep may have been mended since."""

    def __init__(self, log: Path, with_earlier: bool) -> None:
        self._log = log
        self._read = log.stat().st_size if log.exists() and not with_earlier else 0
        self._set_up_failures: Counter[str] = Counter()
        self.last: str | None = None
        self.is_refused_for_good = False

    @property
    def broken_machines(self) -> int:
        return sum(count >= _SET_UP_ATTEMPTS for count in self._set_up_failures.values())

    def read(self) -> None:
        if not self._log.exists():
            return
        with self._log.open("rb") as file:
            # A shorter file has been rotated.
            file.seek(self._read if self._read <= self._log.stat().st_size else 0)
            whole_lines, _, unfinished = file.read().rpartition(b"\n")
            self._read = file.tell() - len(unfinished)
        for line in whole_lines.decode(errors="replace").splitlines():
            if found := _REFUSED.search(line):
                self.last, self.is_refused_for_good = found[0], bool(_LASTING.search(found["reason"]))
            elif found := _NOT_SET_UP.search(line):
                self._set_up_failures[found["machine"]] += 1
                self.last = f"{found[0].rstrip('.')}. Its output is in {self._log.with_suffix('.out')}"
            elif found := _GIVEN_UP.search(line):
                self._set_up_failures[found["machine"]] = _SET_UP_ATTEMPTS
                self.last = (
                    f"{found['machine']} could not be reached or set up. See {self._log.with_suffix('.out')}"
                )


class Autoscaler:
    """Ray does not publish its autoscaler's limits. The head names its cluster file in VSX_CLUSTER_FILE.

    KubeRay's autoscaler has no such file, so there VSX_MAX_GPUS speaks for it.
    """

    def __init__(self, is_private: bool) -> None:
        self._largest, self._machines = ((), 0) if is_private else _promised()
        self.errors = LaunchErrors(ray_compat.autoscaler_log(), with_earlier=self._machines > 0)

    @property
    def may_add_nodes(self) -> bool:
        return len(self._largest) > 1 or self._machines > 1

    def capacity(self) -> Capacity:
        """Nodes that can never be launched are no longer counted on."""
        self.errors.read()
        alive = tuple(_node(node["Resources"]) for node in ray.nodes() if node["Alive"])
        awaited = max(self._machines - len(alive) - self.errors.broken_machines, 0)
        # A quota may refuse the second node while the first is still being set up.
        is_refused = self.errors.is_refused_for_good and not ray_compat.has_pending_nodes()
        return Capacity(alive, () if is_refused or self.errors.broken_machines else self._largest, awaited)


def _promised() -> tuple[tuple[Node, ...], int]:
    """The largest cluster, where the kinds of node are declared; otherwise the number of machines."""
    if gpus := os.environ.get("VSX_MAX_GPUS"):
        if not gpus.isdecimal():
            raise VsxError(f"VSX_MAX_GPUS is {gpus!r}; it must be a whole number.")
        return (Node(0), *[Node(_UNBOUNDED, 1)] * min(int(gpus), _UNBOUNDED)), 0
    # `ray up` leaves its file there, so a cluster file of the user's own needs no setting.
    file = Path(os.environ.get("VSX_CLUSTER_FILE", "~/ray_bootstrap_config.yaml")).expanduser()
    config = YAML(typ="safe").load(file) if file.exists() else None
    return promised_by(config) if config else ((), 0)


def promised_by(config: dict[str, Any]) -> tuple[tuple[Node, ...], int]:
    if config["provider"]["type"] == "local":
        return (), 1 + len(config["provider"].get("worker_ips", []))
    most = min(config.get("max_workers", _UNBOUNDED), _UNBOUNDED)
    kinds = config["available_node_types"]
    workers = [
        _node(kind.get("resources") or {})
        for kind in kinds.values()
        for _ in range(min(kind.get("max_workers", most), most))
    ]
    largest = sorted(workers, key=lambda node: (node.gpus, node.cpus), reverse=True)[:most]
    return (_node(kinds[config["head_node_type"]].get("resources") or {}), *largest), 0


def _node(resources: dict[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), resources.get("memory", 0))
