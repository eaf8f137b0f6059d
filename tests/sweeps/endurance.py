"""Runs too long for CI: `python -m tests.sweeps.endurance kills` and `... cells`."""

import random
import sys
import tempfile
import time

import pandas as pd
import psutil

from tests import tiny
from tests.sweeps.harness import Site, family, finish, kill, titled, write_sweep
from tests.sweeps.test_faults import Rig

TITLES = {
    "train worker": "ray::RayTrainWorker",
    "evaluation actor": "ray::MapWorker",
    "trial": "ray::_Trial",
    "train controller": "ray::TrainController",
}


def kills(model, count=30, seed=0):
    """Kills a random process at random moments. Whenever a sweep ends, it is checked and a fresh one begins."""
    chance, round_number = random.Random(seed), 0
    with Site() as site:
        rig = Rig(site, model)
        driver, victims = rig.start("round0"), []
        while len(victims) < count:
            time.sleep(chance.uniform(1, 20))
            if driver.poll() is not None:
                if driver.returncode == 0:
                    finish(rig.start(f"round{round_number}"))
                    rig.assert_undisturbed(f"round{round_number}")
                    round_number += 1
                driver = rig.start(f"round{round_number}")
                continue
            alive = {
                name: titled(family(rig.head) + family(rig.node), title) for name, title in TITLES.items()
            }
            victim = chance.choice(
                [
                    *(name for name, found in alive.items() if found for _ in range(2)),
                    "driver",
                    "node",
                    "mlflow",
                ]
            )
            if victim == "driver":
                driver.kill()
                driver = rig.start(f"round{round_number}")
            elif victim == "node":
                rig.replace_node()
            elif victim == "mlflow":
                kill(family(rig.server))
                rig.server = site.mlflow(rig.port)
            else:
                kill(alive[victim])
            victims.append(victim)
            print(len(victims), victim, f"(sweep {round_number})", flush=True)
        driver.wait(600)
        finish(rig.start(f"round{round_number}"))
        rig.assert_undisturbed(f"round{round_number}")
    print(
        f"{count} kills over {round_number + 1} sweeps lost nothing:",
        pd.Series(victims).value_counts().to_dict(),
    )


def cells(model, count=200):
    with Site() as site:
        grid = {"train.objective": ["sft", "dpo", "simpo", "dna"], "train.seed": list(range(count // 4))}
        driver = site.start(
            "python", "-m", "vsx_ray.sweep", write_sweep(site.folder, model, grid=grid), "output=out"
        )
        started, memory, trained_at = time.monotonic(), {}, {}
        while driver.poll() is None:
            trained = len(list(site.folder.glob("out/cells/*/training.json")))
            memory[trained // 25 * 25] = max(
                memory.get(trained // 25 * 25, 0), psutil.Process(driver.pid).memory_info().rss >> 20
            )
            trained_at.setdefault(trained, time.monotonic())
            time.sleep(1)
        finish(driver)
        assert pd.read_csv(site.folder / "out" / "s" / "cells.csv").status.tolist() == ["done"] * (count + 1)
    first = min(trained for trained in trained_at if trained)
    print(
        f"{count} cells in {time.monotonic() - started:.0f} s; training took {trained_at[count] - trained_at[first]:.0f} s."
    )
    print("The driver's peak MB, by cells trained:", memory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"kills": kills, "cells": cells}[sys.argv[1]](tiny.save("qwen2-vl", folder))
