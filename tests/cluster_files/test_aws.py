"""cluster/aws-stack.yaml and cluster/gpu.yaml, with Ray's own AWS provider, on moto."""

import json
import logging
import os
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import boto3
import botocore.exceptions
import pytest
from moto.ssm import ssm_backends
from ray.autoscaler._private import commands
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.v2.instance_manager.config import FileConfigReader
from ray.autoscaler.v2.instance_manager.node_provider import NodeProviderAdapter
from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
from ray.core.generated.instance_manager_pb2 import Instance
from ruamel.yaml import YAML

from tests.cluster_files.aws import ACCOUNT, REGION, Account, covers
from tests.cluster_files.shell import Node, load
from tests.sweeps.harness import ROOT, wait_for
from vsx_ray.cluster.autoscaler import LaunchErrors
from vsx_ray.storage import Location

TEMPLATE = ROOT / "cluster" / "aws-stack.yaml"


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    account = Account()
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")
        ]:
            patch.delenv(name)
        settings = {
            "HOME": str(tmp_path_factory.mktemp("laptop")),
            "AWS_ENDPOINT_URL": f"http://{account.address}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": REGION,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setattr(boto3, "DEFAULT_SESSION", None)
        # moto's instances have addresses and no machines, so nothing may try SSH.
        patch.setattr(AWSNodeProvider, "get_command_runner", Mock())
        yield account
    account.server.shutdown()


@pytest.fixture(scope="module")
def stack(account):
    image = boto3.client("ec2").describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
    boto3.client("ssm").put_parameter(Name="/image", Value=image, Type="String")
    # moto lacks the public parameter that names the Deep Learning AMI, and lets no request write under /aws.
    parameters = ssm_backends[ACCOUNT][REGION]._parameters
    parameters[YAML().load(TEMPLATE)["Parameters"]["Image"]["Default"]] = parameters["/image"]
    stack = boto3.resource("cloudformation").create_stack(
        StackName="vsx",
        TemplateBody=TEMPLATE.read_text(),
        Capabilities=["CAPABILITY_IAM"],
    )
    assert stack.stack_status == "CREATE_COMPLETE"
    return SimpleNamespace(image=image, output=stack.outputs[0]["OutputValue"])


@pytest.fixture(scope="module")
def head(account, stack):
    """What `ray up` does on the laptop with the unedited gpu.yaml, short of SSH."""
    config = commands._bootstrap_config(load("gpu.yaml"), no_config_cache=True)
    config["file_mounts"] = {}
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    tags = {"ray-node-type": "head", "ray-user-node-type": "head"}
    (name,) = provider.create_node(config["available_node_types"]["head"]["node_config"], tags, 1)
    _, file = commands._set_up_config_for_head_node(config, provider, False, False)
    shutil.copy(config["auth"]["ssh_private_key"], Path.home() / "ray_bootstrap_key.pem")
    with file:
        yield SimpleNamespace(id=name, file=file.name, grants=account.grants_of(name))


class Autoscaler:
    """The parts of the head's autoscaler that call AWS."""

    def __init__(self, head):
        reader = FileConfigReader(head.file)
        self.config = reader.get_cached_autoscaling_config()
        self.provider = AWSNodeProvider(self.config.get_provider_config(), "vsx")
        self.cloud = NodeProviderAdapter(self.provider, reader)

    def workers(self):
        return [name for name, node in self.cloud.get_non_terminated().items() if node.node_type == "gpus"]

    def launch(self):
        self.cloud.launch({"gpus": 1}, "request")
        return wait_for(lambda: self.cloud.poll_errors() or self.workers(), 60, 0.2)[0]


@pytest.fixture(scope="module")
def worker(account, head, tmp_path_factory):
    """The life of a worker, under the head's role."""
    autoscaler = Autoscaler(head)
    with account.acting_with(head.grants):
        name = autoscaler.launch()
        assert isinstance(name, str), name
        instance = Instance(cloud_instance_id=name, instance_type="gpus")
        RayInstaller(autoscaler.provider, autoscaler.config).install_ray(instance, "127.0.0.1")
    asked = account.asked
    described = boto3.resource("ec2").Instance(name)
    described.load()
    grants = account.grants_of(name)
    with account.acting_with(head.grants):
        autoscaler.cloud.terminate([name], "request")
        wait_for(lambda: account.refused or not autoscaler.workers(), 60, 0.2)
    assert not account.refused
    return SimpleNamespace(described=described, grants=grants, asked=asked + account.asked)


def test_the_template_passes_cloudformations_linter():
    from cfnlint.api import lint

    assert lint(TEMPLATE.read_text()) == []


def test_both_node_types_launch_from_the_stacks_image(stack, head, worker):
    first, second = boto3.resource("ec2").Instance(head.id), worker.described
    assert (first.instance_type, first.image_id, first.instance_lifecycle) == (
        "m7i.2xlarge",
        stack.image,
        None,
    )
    assert (second.instance_type, second.image_id) == ("g6e.12xlarge", stack.image)
    assert second.instance_lifecycle == "spot"
    assert {"Key": "ray-node-status", "Value": "up-to-date"} in second.tags
    # Ray's default role, with full access to EC2 and S3, was not made.
    assert not [role for role in boto3.resource("iam").roles.all() if "ray-autoscaler" in role.name]
    kinds = json.loads(Path(head.file).read_text())["available_node_types"]
    assert kinds["head"]["resources"] == {"CPU": 0}
    assert (kinds["gpus"]["resources"]["CPU"], kinds["gpus"]["resources"]["GPU"]) == (48, 4)


def use_bucket(account, output, scratch):
    """What sweeps do through pyarrow, and the MLflow server through boto3."""
    from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

    options = f"region={REGION}&scheme=http&endpoint_override={account.address}"
    folder = Location.of(f"{output}?{options}") / "cells"
    assert not folder.exists()
    folder._fs.create_dir(folder._path)  # as Ray Train does
    for name, content in {"small": b"1", "in parts": bytes(11 * 2**20)}.items():
        (folder / name).write(content)
        assert (folder / name).read() == content
    assert len(folder.children()) == 2
    (folder / "small").delete()
    folder.delete()
    assert not folder.exists()

    artifacts = S3ArtifactRepository(f"{output}/mlflow")
    (scratch / "report.html").write_text("report")
    artifacts.log_artifact(scratch / "report.html")
    assert Path(artifacts.download_artifacts("report.html", scratch)).read_text() == "report"
    upload = artifacts.create_multipart_upload("unfinished")
    artifacts.abort_multipart_upload("unfinished", upload.upload_id)
    artifacts.delete_artifacts()


def unused(grants, asked):
    return [grant for grant in grants if not any(covers(grant, need) for need in asked)]


def test_the_heads_role_allows_all_that_the_head_does_and_nothing_else(
    account, stack, head, worker, tmp_path
):
    node = Node(tmp_path, **{name: value for name, value in os.environ.items() if name.startswith("AWS_")})
    with account.acting_with(head.grants):
        _, environment = node.start("head", json.loads(Path(head.file).read_text()))
        assert environment["VSX_OUTPUT"] == stack.output
        use_bucket(account, stack.output, tmp_path)
    assert account.refused == [] and unused(head.grants, account.asked + worker.asked) == []
    assert [grant.action for grant in head.grants if grant.resource == "*"] == ["ec2:DescribeInstances"]


def test_a_workers_role_allows_the_bucket_and_nothing_else(account, stack, worker, tmp_path):
    with account.acting_with(worker.grants):
        use_bucket(account, stack.output, tmp_path)
    assert account.refused == [] and unused(worker.grants, account.asked) == []


def test_the_head_cannot_touch_the_rest_of_the_account(account, stack, head):
    ec2, s3 = boto3.client("ec2"), boto3.client("s3")
    other = ec2.run_instances(ImageId=stack.image, MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]
    s3.create_bucket(Bucket="other")
    autoscaler = Autoscaler(head)
    launch, heads = (autoscaler.config.get_cloud_node_config(kind) for kind in ("gpus", "head"))
    (default_group,) = ec2.describe_security_groups(GroupNames=["default"])["SecurityGroups"]
    stranger = AWSNodeProvider(autoscaler.config.get_provider_config(), "other")
    attempts = [
        lambda: ec2.terminate_instances(InstanceIds=[other]),
        lambda: ec2.create_tags(Resources=[other], Tags=[{"Key": "ray-cluster-name", "Value": "vsx"}]),
        lambda: s3.put_object(Bucket="other", Key="key", Body=b""),
        lambda: stranger.create_node(launch, {}, 1),
        lambda: autoscaler.provider.create_node(
            launch | {"IamInstanceProfile": heads["IamInstanceProfile"]}, {}, 1
        ),
        lambda: autoscaler.provider.create_node(
            launch | {"SecurityGroupIds": [default_group["GroupId"]]}, {}, 1
        ),
    ]
    for attempt in attempts:
        with (
            account.acting_with(head.grants),
            pytest.raises((botocore.exceptions.ClientError, NodeLaunchException)),
        ):
            attempt()
        assert account.refused


def test_a_sweep_learns_why_a_launch_was_refused(account, head, worker, tmp_path, monkeypatch):
    errors = LaunchErrors(tmp_path / "monitor.log", with_earlier=False)
    file = logging.FileHandler(tmp_path / "monitor.log")
    monkeypatch.setattr(logging.getLogger(NodeProviderAdapter.__module__), "handlers", [file])
    with (
        account.acting_with([grant for grant in head.grants if grant.action != "iam:PassRole"]),
        closing(file),
    ):
        in_the_status = Autoscaler(head).launch()
    errors.read()
    assert "iam:PassRole" in errors.last and errors.is_refused_for_good
    # Once Ray's status has the cause, the log need not be read.
    assert "PassRole" not in str(in_the_status)
