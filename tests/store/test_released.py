"""An output made by the released commit reopens whole: nothing is trained or asked again."""

import pandas as pd
import pytest

from tests.released import released_code  # noqa: F401
from tests.sweeps.harness import ROOT, Site, cell_runs, write_sweep

PLUGIN = """
from helper import MARGIN
from vsx_ray.api import Objective, margins, register_objective

def hinge(scores, settings):
    return (MARGIN - margins(scores.per_token)).relu()

register_objective(Objective("hinge", hinge))
"""


def stamps(output):
    files = (path for folder in ("cells", "evaluations") for path in (output / folder).rglob("*"))
    return {path: path.stat().st_ctime_ns for path in files if path.is_file()}


@pytest.mark.slow
def test_a_released_output_reopens_whole(released_code, tiny_model):  # noqa: F811
    with Site() as site:
        project, output = site.folder / "project", site.folder / "out"
        file = write_sweep(
            project,
            tiny_model("qwen2-vl"),
            train_images=4,
            test_images=18,
            eval={"blind": True, "max_new_tokens": 3},
            grid={"train.objective": ["dpo", "hinge"], "eval.protocol": ["generate", "text"]},
        )
        file.write_text(file.read_text().replace(', "dtype": "float32"', ""))  # the default has changed
        (project / "own.py").write_text(PLUGIN)
        (project / "helper.py").write_text("MARGIN = 1.0")
        command = ["python", "-m", "vsx_ray.sweep", file, f"output={output}", "plugins=[own.py]"]

        def results():
            _, runs = cell_runs(f"sqlite:///{output}/mlflow.db", "s")
            cells = pd.read_csv(output / "s" / "cells.csv")
            return (
                cells,
                pd.read_parquet(output / "s" / "predictions.parquet"),
                {run.info.run_id for run in runs},
            )

        site.run(*command, cwd=project, PYTHONPATH=str(released_code))
        (cells, predictions, runs), stored = results(), stamps(output)
        assert cells.status.tolist() == ["done"] * 6 and len(predictions) == 6 * 2 * 36
        assert "near_training" not in predictions, "the released code did not run"

        def reopen():
            # Training or asking would start Ray, and leave this folder behind.
            unused = site.folder / "unused"
            site.run(*command, cwd=project, PYTHONPATH=str(ROOT), RAY_TMPDIR=str(unused))
            assert not unused.exists() and stamps(output).items() >= stored.items()
            assert len(list((output / "cells").iterdir())) == 2
            # Only a shard that today's code asked has versions.
            assert not any(
                '"versions"' in path.read_text() for path in (output / "evaluations").rglob("*.json")
            )
            return results()

        new_cells, new_predictions, new_runs = reopen()
        same = ["cell", "status", "adapter", "train_seconds"]
        pd.testing.assert_frame_equal(new_cells[same], cells[same])
        same = ["cell", "benchmark", "id", "reply", "answer", "image"]
        pd.testing.assert_frame_equal(new_predictions[same], predictions[same])
        assert new_runs == runs

        site.run("vsx", "cache", output, "--prune", PYTHONPATH=str(ROOT))
        assert [folder.name for folder in (output / "cache").iterdir()] == ["images"]
        rows = (project / "test.jsonl").read_text().splitlines(keepends=True)
        (project / "test.jsonl").write_text("".join(rows[1:]))
        assert len(reopen()[1]) == 6 * 2 * 35
