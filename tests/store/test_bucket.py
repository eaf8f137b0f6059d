"""The store on S3, against a mock server on this machine."""

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.project import edit, evaluate, finish, plan
from vsx_ray.commands.cache import command
from vsx_ray.storage import Location


@pytest.fixture
def output(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = "{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", "us-east-1", endpoint_url=f"http://{address}").create_bucket(Bucket="runs")
    yield f"s3://runs/out?region=us-east-1&scheme=http&endpoint_override={address}"
    server.stop()


def test_replies_follow_the_weights_and_outlast_an_edit_and_a_pruning(output):
    def trained():
        return plan(f"output={output}").cells[-1]

    finish(trained().training, b"first")
    assert evaluate(trained()) == 6
    edit("data/test.jsonl", lambda rows: rows[1:])
    own = Location.of(output) / "cache" / "models" / "mine" / "model.safetensors"
    own.write(b"the user's")
    command(output, prune=True)
    assert own.exists() and own.parent.parent.size() == own.size()
    assert evaluate(trained()) == 0

    (Location.of(output) / "cells").delete()
    # Of the same size, and so soon that the bucket may give both the same time.
    finish(trained().training, b"other")
    assert evaluate(trained()) == 5
