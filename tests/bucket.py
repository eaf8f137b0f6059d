"""An S3 bucket on a mock server on this machine."""

import boto3
import pytest
from moto.server import ThreadedMotoServer

from vsx_ray.storage import Location


@pytest.fixture
def bucket(monkeypatch):
    """The bucket as boto3 has it, and an output folder in it."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "{}:{}".format(*server.get_host_and_port())
    made = boto3.resource("s3", "us-east-1", endpoint_url=f"http://{address}").create_bucket(Bucket="runs")
    yield made, Location.of(f"s3://runs/out?region=us-east-1&scheme=http&endpoint_override={address}")
    server.stop()
