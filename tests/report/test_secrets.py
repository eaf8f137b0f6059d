"""No password or key reaches a file or the terminal."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.report.simulate import cell, manifest_of, questions, write_sweep
from vsx_ray.report.build import build_report
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.secrets import settings_without_secrets, without_secrets


@given(st.text("Zz/@:?#%' \"\\", max_size=8), st.sampled_from(["me", "me@corp.example", ""]))
def test_no_password_survives_in_a_manifest(password, user):
    uri = f"postgresql://{user}:Z{password}Z@db:5432/runs"
    command = shlex.join(["vsx", "sweep", "a.yaml", f"mlflow.uri={uri}", "train.n=8"])
    manifest = manifest_of([], settings={"mlflow": {"uri": uri}}, command=command)
    assert manifest.settings == {"mlflow": {"uri": "postgresql://***@db:5432/runs"}}
    assert manifest.command == "vsx sweep a.yaml 'mlflow.uri=postgresql://***@db:5432/runs' train.n=8"


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("mysql://db/runs?user=me&password=a@b/c&ssl=1", "mysql://db/runs?user=me&password=***&ssl=1"),
        ("mysql://db:3306/runs?password=a@b", "mysql://db:3306/runs?password=***"),
        ("https://token@host/x", "https://***@host/x"),
        ("s3://bucket/runs@2/a?endpoint_override=127.0.0.1:9", None),
        ("hf://datasets/a/b@main", None),
        ("sqlite:////runs/me@home/a.db", None),
    ],
)
def test_only_the_secret_of_an_address_is_hidden(uri, shown):
    assert settings_without_secrets(uri) == (shown or uri)
    assert without_secrets(f"No {uri} at 10:30 for me@home") == f"No {shown or uri} at 10:30 for me@home"


def test_an_error_set_later_is_cleaned_too():
    one = cell()
    one.error = "Cannot reach http://me:hunter2@host"
    assert one.error == "Cannot reach http://***@host"


def test_what_an_earlier_version_stored_is_scrubbed_by_a_report(tmp_path):
    folder = write_sweep(tmp_path, [cell()], questions(1, ["depth"]), blind=False)
    stored = (folder / "sweep.json").read_record()
    extra = {"api_key": "hunter3", "reasoning_effort": "low"}
    stored["settings"] = {
        "mlflow": {"uri": "http://me:hunter/2@host"},
        "model": {"endpoint": {"extra": extra}},
    }
    stored["command"] = (
        "vsx eval a.yaml mlflow.uri=http://me:hunter/2@host 'model.endpoint.extra={api_key: hunter3}'"
    )
    params = {f"model.endpoint.extra.{key}": value for key, value in extra.items()} | {
        "eval.max_new_tokens": 8
    }
    stored["cells"][0] |= {"params": params, "error": "400: unknown argument hunter3"}
    (folder / "sweep.json").write_record(stored)
    build_report(folder)
    assert not [file for file in tmp_path.rglob("*.*") if b"hunter" in file.read_bytes()]
    assert list(Manifest.read(folder).cells[0].params.values()) == ["***", "low", 8]
    written = (folder / "sweep.json").stamp()
    build_report(folder)
    assert (folder / "sweep.json").stamp() == written
