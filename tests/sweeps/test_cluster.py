"""Sweeps on clusters that were started for them: submitted jobs, the autoscaler, and nodes with no disk in common."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

from tests.sweeps.harness import (
    ROOT,
    Site,
    cell_runs,
    family,
    finish,
    free_port,
    listening,
    may_mount,
    titled,
    wait_for,
    write_sweep,
)

SUBMIT = ["ray", "job", "submit"]
SWEEP = ["--", "python", "-m", "vsx_ray.sweep"]


@pytest.mark.parametrize("name", ["gpu.yaml", "on-prem.yaml"])
def test_cluster_files_pass_rays_schema_and_open_nothing(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(YAML(typ="safe").load(ROOT / "cluster" / name))
    validate_config(config)
    commands = " ".join(config["head_setup_commands"] + config["head_start_ray_commands"])
    assert (
        "0.0.0.0" not in commands
        and "--dashboard-host=127.0.0.1" in commands
        and "--host 127.0.0.1" in commands
    )
    assert (
        re.findall(r"pip install[^&]*?--constraint pins.txt", commands)
        == re.findall(r"pip install[^&]*?txt", commands)
        != []
    )


def test_rayjob_runs_the_pinned_ray():
    pinned = re.search(r"^ray==(.+)$", (ROOT / "pins.txt").read_text(), re.MULTILINE)[1]
    assert (
        YAML(typ="safe").load(ROOT / "cluster" / "rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"]
        == pinned
    )


def test_a_submitted_sweep_scales_gpus_up_from_zero_and_down_again(tiny_model):
    from ray._private.services import RAYLET_EXECUTABLE
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": FAKE_HEAD_NODE_ID,
    }
    kinds = {
        "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
        "gpus": {
            "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    }
    config = {
        "cluster_name": "fake",
        "provider": provider,
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
    }
    config |= {
        "max_workers": 2,
        "idle_timeout_minutes": 0.2,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    config |= {
        f"{name}_commands": []
        for name in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        )
    }
    with Site() as site:
        provider["gcs_address"] = site.address
        (site.folder / "cluster.yaml").write_text(json.dumps(config))
        ids = dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
        fake = {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            **ids,
        }
        head = site.head(
            "--num-cpus=2",
            "--autoscaling-config=cluster.yaml",
            VSX_OUTPUT=str(site.folder / "shared"),
            **fake,
        )

        def raylets():
            return titled(family(head), RAYLET_EXECUTABLE)

        def nodes():
            return len(raylets())

        assert nodes() == 1
        write_sweep(
            site.folder,
            tiny_model("smolvlm"),
            resources={"train_workers": 2},
            grid={"train.objective": ["sft", "dna"]},
        )
        # As users type it: the job starts in the head's folder, and the cluster supplies `output`.
        job = site.start(
            *SUBMIT,
            *SWEEP,
            "s.yaml",
            cwd=site.folder / "home",
            RAY_API_SERVER_ADDRESS=f"http://127.0.0.1:{site.dashboard}",
        )

        def training_nodes():
            return sum(bool(titled(family(raylet), "ray::RayTrainWorker")) for raylet in raylets())

        wait_for(lambda: training_nodes() == 2 or job.poll() is not None, pause=0.5)
        assert (nodes(), training_nodes()) == (3, 2), job.printed()
        printed = finish(job)

        assert (
            "Workers have 1 CPU and 1 GPU each" in printed and "dna k=3" in printed and "succeeded" in printed
        )
        assert pd.read_csv(site.folder / "shared" / "s" / "cells.csv").status.tolist() == ["done"] * 3
        records = [json.loads(file.read_text()) for file in site.folder.glob("shared/cells/*/training.json")]
        assert [record["workers"] for record in records] == [2, 2]
        # The head has CPUs to spare, and no work fell back to them.
        log = (site.folder / "shared" / "s" / "sweep.log").read_text()
        assert "'GPU': 1" in log
        wait_for(lambda: nodes() == 1, pause=0.5)


@pytest.mark.skipif(not may_mount(), reason="needs the right to hide a folder from a node")
def test_two_nodes_share_nothing_but_s3_and_mlflow(tiny_model):
    import boto3
    import safetensors.numpy

    with Site() as site:
        s3, tracking = free_port(), free_port()
        site.start("moto_server", "-H", "127.0.0.1", "-p", s3)
        site.mlflow(tracking)
        wait_for(lambda: listening(s3))
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        bucket = boto3.resource(
            "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{s3}", **keys
        ).create_bucket(Bucket="runs")
        site.environment |= {name.upper(): value for name, value in keys.items()}
        site.environment |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}", "AWS_DEFAULT_REGION": "us-east-1"}
        private = site.folder / "private"
        private.mkdir()
        site.head("--num-cpus=1", TMPDIR=str(private), MLFLOW_TRACKING_URI=f"http://127.0.0.1:{tracking}")
        hiding = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs tmpfs {private} && exec "$@"', "sh"]
        node = site.node(1, wrapper=hiding, TMPDIR=str(private))
        file = write_sweep(private / "project", tiny_model("qwen2-vl"), resources={"train_workers": 2})
        submit = [
            *SUBMIT,
            f"--address=http://127.0.0.1:{site.dashboard}",
            "--working-dir",
            file.parent,
            *SWEEP,
            "s.yaml",
        ]

        assert "temporary working directory, which Ray deletes" in site.run(*submit, "output=here", status=1)
        assert "output must be shared storage" in site.run(*submit, f"output={private}/out", status=1)
        job = site.start(*submit, "output=s3://runs/out?region=us-east-1")
        wait_for(lambda: titled(family(node), "ray::RayTrainWorker") or job.poll() is not None, pause=0.5)
        finish(job)

        stored = {one.key: one for one in bucket.objects.all()}
        assert {"out/s/report.html", "out/s/predictions.parquet", "out/s/sweep.log"} <= stored.keys()
        assert pd.read_csv(stored["out/s/cells.csv"].get()["Body"]).status.tolist() == ["done", "done"]
        (weights,) = (one for key, one in stored.items() if key.endswith("adapter_model.safetensors"))
        assert all(np.any(tensor) for tensor in safetensors.numpy.load(weights.get()["Body"].read()).values())
        _, runs = cell_runs(f"http://127.0.0.1:{tracking}", "s")
        assert len(runs) == 2 and all("b/all/all" in run.data.metrics for run in runs)
