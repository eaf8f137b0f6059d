import re

import pytest

from tests.sweeps.harness import Site, write_sweep
from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.cluster.worker import RunContext
from vsx_ray.config.model import ModelSettings
from vsx_ray.doctor import machine
from vsx_ray.models.source import resolve
from vsx_ray.storage import Location


@pytest.mark.slow
def test_doctor_rehearses_a_sweep_and_stores_nothing(tiny_model):
    with Site() as site:
        file = write_sweep(site.folder, tiny_model("qwen2-vl"))
        printed = site.run("vsx", "doctor", file, "output=out")
        passed = set(re.findall(r"ok +([^:]+):", printed))
        assert {"device", "bf16", "convolution", "NF4", "gloo", "storage", "disk", "hub", "MLflow"} <= passed
        assert {"data", "training", "evaluation", "peak memory", "time"} <= passed
        assert "warning eyesight: 4 of 4 replies are wrong" in printed  # its weights are random
        assert not {"cells", "evaluations", "s"} & {one.name for one in (site.folder / "out").iterdir()}


def test_doctor_fails_on_an_output_that_cannot_be_written():
    with Site() as site:
        (site.folder / "file").touch()
        printed = site.run("vsx", "doctor", VSX_OUTPUT=str(site.folder / "file" / "out"), status=2)
    assert "FAILED  storage" in printed and "your right to write there" in printed


@pytest.fixture
def failures(tmp_path, tiny_model):
    marker = Location.of(tmp_path) / "marker"
    marker.write(b"")

    def check(gpu=False):
        run, source = (
            RunContext(marker.parent, marker, "", True),
            resolve(ModelSettings(name=tiny_model("qwen2-vl"))),
        )
        findings = machine.check_node(WorkerResources(1, gpu), run, [source])
        return {one.subject: one.text for one in findings if one.status != "ok"}

    return check


def test_each_fault_of_a_node_is_named_with_its_remedy(failures, monkeypatch, tmp_path):
    import torch

    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    assert failures() == {}
    monkeypatch.setattr(torch.nn.functional, "conv2d", lambda *_, **__: torch.zeros(1, 8, 2, 2))
    monkeypatch.setattr(machine, "free_bytes", lambda folder: 0)
    (tmp_path / "marker").unlink()
    found = failures()
    assert found.keys() == {"convolution", "disk", "storage"}
    assert (
        "LD_LIBRARY_PATH" in found["convolution"]
        and "TMPDIR" in found["disk"]
        and "s3://" in found["storage"]
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "nvidia-smi" in failures(gpu=True)["device"]
