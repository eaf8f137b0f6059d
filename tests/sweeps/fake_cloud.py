"""A cluster on Ray's real autoscaler, whose nodes are processes of this machine and whose GPUs are only numbers."""

import json

from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException

REFUSAL = "You are not authorized to perform: iam:PassRole"


class RefusingProvider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments, **options):
        raise NodeLaunchException("UnauthorizedOperation", REFUSAL, None)


def start_head(site, provider=FakeMultiNodeProvider, **variables):
    """A head with two CPUs, and up to two nodes with one CPU and one GPU."""
    gpus = {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}
    stages = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    config = {
        "cluster_name": "fake",
        "provider": {
            "type": "external",
            "module": f"{provider.__module__}.{provider.__name__}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": FAKE_HEAD_NODE_ID,
            "gcs_address": site.address,
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
            "gpus": {"resources": gpus, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "head_node_type": "ray.head.default",
        "max_workers": 2,
        "idle_timeout_minutes": 0.2,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    } | {f"{stage}_commands": [] for stage in stages}
    file = site.folder / "cluster.yaml"
    file.write_text(json.dumps(config))
    variables |= dict.fromkeys(
        ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID
    )
    variables |= {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    # Without a type, a head that is up before the autoscaler's first turn stops it for good.
    variables |= {"RAY_NODE_TYPE_NAME": config["head_node_type"]}
    variables |= {"VSX_CLUSTER_FILE": str(file)}
    return site.head("--num-cpus=2", f"--autoscaling-config={file}", **variables)
