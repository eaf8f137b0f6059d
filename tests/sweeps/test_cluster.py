"""Sweeps on clusters that were started for them: submitted jobs, the autoscaler, and nodes with no disk in common."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.sweeps import fake_cloud
from tests.sweeps.harness import (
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
from tests.sweeps.logical_gpus import ON_CPUS

pytestmark = pytest.mark.slow
SUBMIT = ["ray", "job", "submit"]
SWEEP = ["--", "python", "-m", "vsx_ray.sweep"]


def test_a_submitted_sweep_scales_gpus_up_from_zero_and_down_again(tiny_model):
    from ray._private.services import RAYLET_EXECUTABLE

    with Site() as site:
        head = fake_cloud.start_head(site, VSX_OUTPUT=str(site.folder / "shared"))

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
            *ON_CPUS,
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


def test_a_refused_launch_ends_the_sweep_with_its_reason(tiny_model):
    with Site() as site:
        fake_cloud.start_head(site, fake_cloud.RefusingProvider)
        file = write_sweep(site.folder, tiny_model("smolvlm"))
        address = f"--address=http://127.0.0.1:{site.dashboard}"
        printed = site.run(*SUBMIT, address, *SWEEP, file, f"output={site.folder}/out", status=1)
    assert "error: The cluster cannot add a node" in printed and fake_cloud.REFUSAL in printed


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
        printed = finish(job)

        stored = {one.key: one for one in bucket.objects.all()}
        assert {"out/s/report.html", "out/s/predictions.parquet", "out/s/sweep.log"} <= stored.keys()
        assert pd.read_csv(stored["out/s/cells.csv"].get()["Body"]).status.tolist() == ["done", "done"]
        (weights,) = (one for key, one in stored.items() if key.endswith("adapter_model.safetensors"))
        assert all(np.any(tensor) for tensor in safetensors.numpy.load(weights.get()["Body"].read()).values())
        _, runs = cell_runs(f"http://127.0.0.1:{tracking}", "s")
        assert len(runs) == 2 and all("b/all/all" in run.data.metrics for run in runs), printed
