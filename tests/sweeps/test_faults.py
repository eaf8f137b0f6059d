"""After any fault, the same command ends with the adapters and results of an undisturbed run."""

import json
import signal

import numpy as np
import pytest

from tests.sweeps import harness
from tests.sweeps.harness import (
    Site,
    adapters,
    cell_runs,
    family,
    finish,
    kill,
    titled,
    wait_for,
    write_sweep,
)

pytestmark = pytest.mark.slow
STEPS = 60


class Rig:
    """A head without CPUs, one node with one, and an MLflow server."""

    def __init__(self, site, model, **blocks):
        self.site, self.port = site, harness.free_port()
        self.head, self.server, self.node = site.head("--num-cpus=0"), site.mlflow(self.port), site.node(1)
        site.environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{self.port}"
        settings = {
            "train": {"objective": "dpo", "epochs": STEPS // 2},
            "resources": {"checkpoint_seconds": 0.2},
        }
        self.file = write_sweep(site.folder, model, test_images=120, **settings | blocks)
        finish(self.start("calm"))

    def start(self, name):
        return self.site.start("python", "-m", "vsx_ray.sweep", self.file, f"name={name}", f"output={name}")

    def files(self, name, pattern):
        return list((self.site.folder / name).glob(pattern))

    def start_until_checkpoint(self, name):
        driver = self.start(name)
        wait_for(lambda: self.files(name, "cells/*/checkpoint.safetensors") or driver.poll() is not None)
        return driver

    def replace_node(self):
        kill(family(self.node))
        self.node = self.site.node(1)

    def assert_undisturbed(self, name):
        calm, shaken = (self.site.folder / one / one for one in ("calm", name))
        for table in {"results.csv", "trials.csv"} & {file.name for file in calm.iterdir()}:
            assert (shaken / table).read_text() == (calm / table).read_text()
        np.testing.assert_equal(adapters(shaken), adapters(calm))
        client, runs = cell_runs(self.site.environment["MLFLOW_TRACKING_URI"], name)
        runs = [run for run in runs if run.data.tags["vsx.role"] == "cell"]
        assert sorted(run.info.run_name for run in runs) == sorted(["base", *adapters(calm)])
        for run in runs:
            assert run.info.status == "FINISHED" and "b/all/all" in run.data.metrics
            for key in [key for key in run.data.metrics if key.endswith("sft_loss")]:
                assert sorted(point.step for point in client.get_metric_history(run.info.run_id, key)) == [
                    *range(1, STEPS + 1)
                ]

    def resumed_at(self, name):
        return json.loads(self.files(name, "cells/*/training.json")[0].read_text())["resumed_at_step"]


@pytest.fixture(scope="module")
def rig(tiny_model):
    with Site(forks=True) as site:
        yield Rig(site, tiny_model("qwen2-vl"))


def test_a_train_worker_and_then_an_evaluation_actor(rig):
    driver = rig.start_until_checkpoint("workers")
    assert rig.files("workers", "evaluations/*/*.json"), "the base is evaluated first"
    (worker,) = titled(family(rig.node), "ray::RayTrainWorker")
    worker.kill()
    of_the_base = set(rig.files("workers", "evaluations/*/*.json"))
    first = wait_for(lambda: set(rig.files("workers", "evaluations/*/*.json")) - of_the_base).pop()
    written = first.stat().st_mtime_ns
    (actor,) = titled(family(rig.node), "ray::MapWorker")
    actor.kill()
    assert len(rig.files("workers", "evaluations/*/*.json")) < len(rig.files("calm", "evaluations/*/*.json"))
    finish(driver)
    rig.assert_undisturbed("workers")
    assert 0 < rig.resumed_at("workers") < STEPS and first.stat().st_mtime_ns == written


def test_a_node(rig):
    driver = rig.start_until_checkpoint("node")
    rig.replace_node()
    finish(driver)
    rig.assert_undisturbed("node")
    assert rig.resumed_at("node") > 0


def test_ctrl_c_and_then_a_killed_driver(rig):
    driver = rig.start_until_checkpoint("driver")
    driver.send_signal(signal.SIGINT)
    printed = finish(driver, status=130)
    assert "Run the same command to continue" in printed and "Traceback" not in printed

    wait_for(lambda: not titled(family(rig.node), "ray::RayTrainWorker"))
    (checkpoint,) = rig.files("driver", "cells/*/checkpoint.safetensors")
    saved, driver = checkpoint.stat().st_mtime_ns, rig.start("driver")
    wait_for(lambda: checkpoint.stat().st_mtime_ns != saved)
    driver.kill()
    finish(rig.start("driver"))
    rig.assert_undisturbed("driver")
    assert rig.resumed_at("driver") > 0


CALLER = """
import sys, time, ray
from vsx_ray import api
ray.init(sys.argv[1])
try:
    api.sweep(sys.argv[2], ["name=caller", "output=caller", "train.epochs=5000"])
except KeyboardInterrupt:
    print("interrupted", flush=True)
    time.sleep(600)
"""


def test_ctrl_c_frees_the_workers_while_the_caller_stays_connected(rig):
    def workers():
        everywhere = family(rig.node) + family(rig.head)
        return titled(everywhere, ("ray::RayTrainWorker", "ray::WorkerGroup", "ray::_Trial"))

    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    caller = rig.site.start("python", "-c", CALLER, rig.site.address, rig.file, **loopback)
    wait_for(lambda: rig.files("caller", "cells/*/checkpoint.safetensors") or caller.poll() is not None)
    assert wait_for(lambda: len(workers()) == 3, seconds=30), caller.printed()
    caller.send_signal(signal.SIGINT)
    wait_for(lambda: "interrupted" in caller.printed() and not workers(), seconds=60)
    assert caller.poll() is None
    caller.kill()


def test_the_mlflow_server(rig):
    driver = rig.start_until_checkpoint("tracking")
    kill(family(rig.server))
    assert "MLflow" in finish(driver).splitlines()[-3]
    rig.server = rig.site.mlflow(rig.port)
    assert "0 to train and 0 to evaluate" in finish(rig.start("tracking"))
    rig.assert_undisturbed("tracking")


@pytest.mark.skipif(not harness.may_mount(), reason="needs the right to mount a small filesystem")
def test_a_full_disk_and_then_truncated_files(rig):
    with harness.small_disk(rig.site.folder / "disk", "32m") as disk:
        driver = rig.start_until_checkpoint("disk")
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(2**25))
        assert driver.wait(240) != 0
        assert "No space left" in driver.printed() and "Traceback" not in driver.printed()
        (disk / "filler").unlink()
        for pattern in (
            "cache/features/*/*.safetensors",
            "cache/reference/*",
            "cache/pixels/*",
            "cache/features/*/probe*",
        ):
            file = rig.files("disk", pattern)[0]
            file.write_bytes(file.read_bytes()[:-20])
        finish(rig.start("disk"))
        rig.assert_undisturbed("disk")
