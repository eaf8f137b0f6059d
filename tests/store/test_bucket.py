"""The store on S3, against a mock server on this machine."""

from tests.bucket import bucket  # noqa: F401
from tests.project import edit, evaluate, finish, plan
from vsx_ray.commands.cache import command
from vsx_ray.storage import Location


def test_replies_follow_the_weights_and_outlast_an_edit_and_a_pruning(bucket):  # noqa: F811
    output = bucket[1].uri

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
