"""What the cluster files' commands do on a node."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from ray.autoscaler._private.util import validate_config

from tests.cluster_files.shell import Node, load, prepared
from tests.sweeps.harness import ROOT
from vsx_ray.commands import init

SET_UP = ["echo 'export VSX_PACKAGE=.' > ~/vsx.env", "bash ~/vsx/cluster/setup.sh"]


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path, RAY_HEAD_IP="10.0.0.1")
    route, address = (
        "10.0.0.1 dev eno2 src 10.0.0.2 uid 1000",
        "2: eno1    inet 10.0.0.1/24 scope global eno1",
    )
    node.stub("stubs/ip", f"[[ $1 == route ]] && echo '{route}' || echo '{address}'")
    return node


def on_prem(*workers):
    return prepared("on-prem.yaml", head_ip="10.0.0.1", worker_ips=list(workers))


@pytest.mark.parametrize("name", ["gpu.yaml", "on-prem.yaml"])
def test_cluster_files_pass_rays_schema_and_open_nothing(name):
    config = prepared(name)
    validate_config(config)
    commands = " ".join(config["head_setup_commands"] + config["head_start_ray_commands"])
    assert "0.0.0.0" not in commands
    assert "--dashboard-host=127.0.0.1" in commands and "--host 127.0.0.1" in commands


def test_aws_and_on_prem_set_a_node_up_alike():
    aws, own = load("gpu.yaml"), load("on-prem.yaml")
    for key in ("file_mounts", "rsync_exclude", "setup_commands", "worker_setup_commands"):
        assert aws[key] == own[key]
    # AWS's head goes on to ask for the stack's bucket.
    assert aws["head_setup_commands"][:-1] == own["head_setup_commands"]
    assert aws["head_start_ray_commands"][:-1] == own["head_start_ray_commands"][:-1]


def test_an_on_prem_head_has_a_key_its_own_address_and_the_autoscaler_that_starts_every_machine(node):
    config = on_prem("10.0.0.2")
    node.environment["RAY_enable_autoscaler_v2"] = "1"  # as `ray up` exports it
    arguments, environment = node.start("head", config)
    assert config["auth"]["ssh_private_key"] and "--node-ip-address=10.0.0.1" in arguments
    assert (environment["RAY_enable_autoscaler_v2"], environment["GLOO_SOCKET_IFNAME"]) == ("0", "eno1")
    assert environment["VSX_CLUSTER_FILE"] == f"{node.home}/ray_bootstrap_config.yaml"
    assert f"--autoscaling-config={environment['VSX_CLUSTER_FILE']}" in arguments


@pytest.mark.parametrize(
    ("workers", "has_gpu", "runs_models"),
    [(["10.0.0.2"], False, False), (["10.0.0.2"], True, True), ([], False, True)],
)
def test_an_on_prem_head_offers_its_cpus_only_with_a_gpu_or_alone(node, workers, has_gpu, runs_models):
    node.stub("stubs/nvidia-smi", "exit 0" if has_gpu else "exit 9")
    arguments, _ = node.start("head", on_prem(*workers))
    assert ("--num-cpus=0" not in arguments) == runs_models


def test_an_on_prem_worker_trains_over_the_interface_that_reaches_the_head(node):
    arguments, environment = node.start("worker", on_prem("10.0.0.2"))
    assert "--address=10.0.0.1:6379" in arguments and environment["GLOO_SOCKET_IFNAME"] == "eno2"


def test_storage_that_was_not_filled_in_stops_the_set_up(node):
    *writing, check = load("on-prem.yaml")["initialization_commands"]
    node.run(*writing)
    assert "Name your shared storage" in node.run(check, status=1)


def test_set_up_installs_the_pinned_versions_and_can_be_repeated(node):
    node.run(*SET_UP, *SET_UP)
    assert [call.split()[-4:] for call in node.calls("pip")] == [
        ["--constraint", "pins.txt", ".", "boto3"]
    ] * 2
    assert (node.home / ".bashrc").read_text() == ". ~/vsx.env\n"
    node.stub("venv/bin/pip", "echo 'No matching distribution'; exit 1")
    assert "No matching distribution" in node.run(SET_UP[1], status=1)


@pytest.mark.parametrize("version", [(3, 11, 7), (3, 15, 1)])
def test_set_up_refuses_an_environment_of_another_python(node, version):
    pretending = f"import sys; sys.version_info = {version}"
    node.stub("venv/bin/python", f'exec {sys.executable} -c "{pretending}; $2"')
    node.run(SET_UP[0])
    assert "is not Python 3.14" in node.run(SET_UP[1], status=1) and not node.calls("pip")


def without_headers(node):
    node.stub("venv/bin/python", f'[[ $2 != *Python.h* ]] && exec {sys.executable} "$@"')


def test_set_up_installs_what_triton_needs_once_apts_lock_is_free(node):
    without_headers(node)
    node.stub("stubs/sudo", "[[ $* == *--version* ]] || (( $(grep -c update ~/sudo.calls) > 2 )) || exit 100")
    node.run(*SET_UP)
    assert len(node.calls("sleep")) == 2 and node.calls("pip")
    assert {"install", "build-essential", "python3.14-dev", "python3.14-venv"} <= set(
        node.calls("sudo")[-1].split()
    )


def test_set_up_never_asks_for_a_password(node):
    without_headers(node)
    node.stub("stubs/sudo", "exit 1")
    node.run(SET_UP[0])
    assert "install these packages first: build-essential" in node.run(SET_UP[1], status=1)
    assert [call.split()[0] for call in node.calls("sudo")] == ["-n"] and not node.calls("pip")


def test_torchs_cudnn_is_loaded_whole_when_the_machine_has_another(node):
    libraries = sorted(
        Path(sys.prefix).glob("lib/python*/site-packages/nvidia/cudnn/lib/libcudnn_graph.so.*")
    )
    if not libraries:
        pytest.skip("needs torch's CUDA build")
    (node.home / "venv" / "lib").symlink_to(Path(sys.prefix) / "lib")
    # Any library will do for the machine's own cuDNN, whose parts are opened by name.
    system = node.home / "cuda"
    system.mkdir()
    shutil.copy(libraries[0].with_name(libraries[0].name.replace("_graph", "")), system / libraries[0].name)
    node.environment["LD_LIBRARY_PATH"] = str(system)
    program = f"import ctypes; ctypes.CDLL('{libraries[0].name}'); print(open('/proc/self/maps').read())"
    loaded = f"~/venv/bin/python -c {shlex.quote(program)}"
    assert str(system) in node.run(loaded)
    node.run(*SET_UP)
    assert str(system) not in node.run(f". ~/vsx.env && {loaded}")
    # The machine's other libraries, such as its driver, are still found.
    assert node.run(". ~/vsx.env && echo $LD_LIBRARY_PATH").endswith(f":{system}\n")


def test_rayjob_runs_the_pinned_ray_and_states_its_gpus():
    cluster = load("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "pins.txt").read_text().split()
    (group,) = cluster["workerGroupSpecs"]
    gpus = group["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    variables = cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "VSX_MAX_GPUS", "value": str(group["maxReplicas"] * int(gpus))} in variables


def test_the_image_looks_where_gke_mounts_the_driver():
    text = (ROOT / "cluster" / "Dockerfile").read_text()
    assert re.search(r"^ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64\s", text, re.MULTILINE)


def test_init_writes_every_file_that_the_cluster_files_name(tmp_path):
    init.command(tmp_path)
    named = {
        name
        for file in (tmp_path / "cluster").iterdir()
        for name in re.findall(r"\bcluster/[\w-]+(?:\.\w+)?", file.read_text())
    }
    assert {"cluster/aws-stack.yaml", "cluster/setup.sh", "cluster/env.sh"} <= named
    assert all((tmp_path / name).is_file() for name in named)
