"""Every part of Ray that we use and that is not public. It is why Ray is held to one minor version.

Importing this file does not import Ray.
"""

import os
import runpy
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from vsx_ray.cluster import worker_stub

_PLACEMENT_GROUP = "vsx_ray"
# Despite its name, this binds Ray to loopback on Linux too.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Runs the agent's script, which would otherwise load its modules wherever their packages are installed.
_WITHOUT_MODULES = (
    "import runpy, sys, ray.dashboard.utils as utils; utils.get_all_modules = lambda kind: []; "
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


@contextmanager
def bound_to_loopback() -> Iterator[None]:
    from ray._private import ray_constants

    # Ray's own processes read the variable, and this one has read it already.
    with patch.dict(os.environ, LOOPBACK_ONLY), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def without_cloud_lookup() -> Iterator[None]:
    """Ray's dashboard process asks three clouds' metadata services where it is, with usage stats off too.

    Only a ~/ray_bootstrap_config.yaml stops that, so this one process gets a home folder that has one.
    """
    from ray._private import services

    start = services.start_api_server

    def start_at_scratch_home(*arguments: Any, **options: Any) -> Any:
        kept = {
            "RAY_AUTH_TOKEN_PATH": f"{Path.home()}/.ray/auth_token",
            "PYTHONUSERBASE": f"{Path.home()}/.local",
        }
        with patch.dict(os.environ, kept | dict(os.environ) | {"HOME": home}):
            return start(*arguments, **options)

    with tempfile.TemporaryDirectory(prefix="vsx-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with patch.object(services, "start_api_server", start_at_scratch_home):
            yield


@contextmanager
def without_dashboard() -> Iterator[None]:
    """For `ray.init`, which even with no dashboard starts processes for usage stats, metrics and autoscaling."""
    from ray._private import node, ray_constants, services, utils

    python = services._build_python_executable_command_memory_profileable

    def command(component: str, *arguments: Any, **options: Any) -> list[str]:
        is_agent = component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT
        return [*python(component, *arguments, **options), *["-P", "-c", _WITHOUT_MODULES] * is_agent]

    with (
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
        patch.object(node.Node, "start_monitor", lambda _: None),
        # A node must have an agent. This is the one of an installation that lacks the dashboard's packages.
        patch.object(utils, "get_dashboard_dependency_error", ImportError),
        patch.object(services, "_build_python_executable_command_memory_profileable", command),
        patch.dict(os.environ, RAY_enable_metrics_collection="0"),
    ):
        yield


@contextmanager
def workers_forked_by(server: str) -> Iterator[None]:
    """For `ray.init`: the new node starts its workers through the fork server at this address."""
    from ray._private import ray_constants

    settings = {
        worker_stub.ADDRESS: server,
        worker_stub.USUAL_PROGRAM: str(
            Path(ray_constants.__file__).with_name("workers") / ray_constants.SETUP_WORKER_FILENAME
        ),
        # `ray.init` would wait for a first worker, and so for the server's imports.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    with (
        patch.dict(os.environ, settings),
        patch.object(ray_constants, "SETUP_WORKER_FILENAME", worker_stub.__file__),
    ):
        yield


def become_worker(arguments: list[str]) -> None:
    """What Ray's setup_worker.py does with these arguments, but in this process where no other program is named."""
    from ray._private.runtime_env.context import RuntimeEnvContext
    from ray._private.utils import update_envs
    from ray._private.workers import setup_worker
    from ray.core.generated.common_pb2 import Language  # type: ignore[attr-defined]

    options, sys.argv = setup_worker.parser.parse_known_args(arguments)
    context = RuntimeEnvContext.deserialize(options.serialized_runtime_env_context or "{}")
    if context.serialize() != RuntimeEnvContext(env_vars=context.env_vars).serialize():
        context.exec_worker(sys.argv, Language.PYTHON)
    update_envs(context.env_vars)
    forget_token()
    runpy.run_path(sys.argv[0], run_name="__main__")


def end_with_parent() -> None:
    from ray._private.utils import detect_fate_sharing_support, set_kill_on_parent_death_linux

    if detect_fate_sharing_support():
        set_kill_on_parent_death_linux()


def has_gpus_here() -> bool:
    """Whether a node on this machine would have any. It does not start CUDA."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager = get_accelerator_manager_for_resource("GPU")
    return bool(manager and manager.get_current_node_num_accelerators())


def forget_token() -> None:
    """Ray keeps the first token that it reads, which a later cluster in this process would refuse."""
    if raylet := sys.modules.get("ray._raylet"):
        raylet.AuthenticationTokenLoader.instance().reset_cache()


def start_head(arguments: list[str]) -> None:
    """`ray start` in this process, with the ~/.ray/auth_token that `ray job submit` reads."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray.scripts.scripts import start

    ensure_token_if_auth_enabled(create_token_if_missing=True)
    start(arguments)


def noted_address() -> str | None:
    """The address that `ray start` last wrote down on this machine."""
    note = Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), "ray", "ray_current_cluster")
    return note.read_text().strip() if note.is_file() else None


def set_by_the_job(variable: str) -> bool:
    return f'"{variable}"' in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")


def beside_the_driver() -> dict[str, float]:
    """A resource request that holds no CPU, so that coordinators never take one that their workers need."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == here)
    head = "node:__internal_head__"
    # The smallest amount that Ray counts, which leaves room for ten thousand.
    return {head if head in node["Resources"] else f"node:{node['NodeManagerAddress']}": 0.0001}


def autoscaler_log() -> Path:
    return Path(_this_node().get_logs_dir_path(), "monitor.log")


def has_pending_nodes() -> bool:
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    return bool(get_cluster_status(ray.get_runtime_context().gcs_address).pending_nodes)


def placement_group_prefix() -> str:
    import ray

    return f"{_PLACEMENT_GROUP}-{ray.get_runtime_context().get_job_id()}-"


def remove_placement_groups(is_unwanted: Callable[[str], bool]) -> None:
    """Train's placement groups outlive a process that is killed, and later work would wait for them for ever."""
    import ray

    for group, details in ray.util.placement_group_table().items():
        if details["state"] != "REMOVED" and is_unwanted(details["name"]):
            remove_placement_group(group)


def remove_placement_group(group_id: str) -> None:
    """Ends the actors in it too."""
    import ray
    from ray.util.placement_group import PlacementGroup

    ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group_id)))


def free_what_dead_sweeps_hold() -> None:
    """Other programs' placement groups are never touched."""
    import ray

    dead = tuple(f"{_PLACEMENT_GROUP}-{job['JobID']}-" for job in ray._private.state.jobs() if job["IsDead"])
    remove_placement_groups(lambda name: name.startswith(dead))


def torch_trainer(loop: Any, placement_group: str, backend: str, has_dashboard: bool, **options: Any) -> Any:
    """A TorchTrainer whose placement group has a name, and which opens no port where one node is enough."""
    import ray
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.torch.config import _set_torch_distributed_env_vars, _TorchBackend
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.callback import WorkerGroupCallback

    class Backend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            if len(set(worker_group.execute(_node_id))) > 1:
                return super().on_start(worker_group, backend_config)
            # torch's TCP store listens on every interface, so workers on one node meet through a file.
            worker_group.execute(_set_torch_distributed_env_vars)
            workers = len(worker_group)
            common = (backend, f"vsx-{uuid.uuid4().hex}", workers, backend_config.timeout_s)
            ray.get(
                [worker_group.execute_single_async(rank, _join, *common, rank) for rank in range(workers)]
            )
            return None

    @dataclass
    class Config(TorchConfig):
        @property
        def backend_cls(self) -> type[Backend]:
            return Backend

    class NamePlacementGroup(WorkerGroupCallback):
        def before_worker_group_start(self, worker_group_context: Any) -> None:
            from ray.train.v2._internal.execution.worker_group import worker_group

            # This runs in the controller, a process that serves this trainer alone.
            worker_group.placement_group = partial(ray.util.placement_group, name=placement_group)

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            # The cleaner needs the dashboard, which a sweep's own cluster lacks.
            unwanted = () if has_dashboard else PlacementGroupCleanerCallback
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [*(one for one in callbacks if not isinstance(one, unwanted)), NamePlacementGroup()]

    return Trainer(loop, torch_config=Config(backend=backend), **options)


def _this_node() -> Any:
    import ray

    return ray._private.worker._global_node


def _node_id() -> str:
    import ray

    return ray.get_runtime_context().get_node_id()


def _join(backend: str, store: str, workers: int, timeout_s: int, rank: int) -> None:
    import torch.distributed as dist

    file = Path(_this_node().get_session_dir_path(), store)
    timeout = timedelta(seconds=timeout_s)
    dist.init_process_group(backend, f"file://{file}", timeout, world_size=workers, rank=rank)
