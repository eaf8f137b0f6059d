"""Times a report of 30 cells by 10,160 questions, and the rebuilding of a 4-cell one with its MLflow runs."""

import tempfile
import time
from pathlib import Path

from tests.report.simulate import cell, four_cells, questions, write_sweep
from vsx_ray.config.report import MlflowSettings
from vsx_ray.report.build import build_report
from vsx_ray.tracking.tracker import Tracker


def large(output):
    """No two cells share a row, which is the most work, and each has a blind pass. Pictures are 32 pixels."""
    settings = [("sft", None), ("dpo", 1), ("ipo", 1), ("simpo", 1), ("dna", 1), ("dna", 3)]
    trained = [cell(objective, k, n, 0) for objective, k in settings for n in (10, 25, 50, 100, 200)]
    asked = questions(565).head(10_160)
    asked["image"] = [f"{sensor}-{number * 2 // 3}" for number, sensor in enumerate(asked["sensor"])]
    folder = write_sweep(output, [cell(), *trained[1:]], asked, layout="vs-tdx")
    start = time.perf_counter()
    build_report(folder)
    megabytes = (folder / "report.html").size() / 1e6
    print(f"30 cells x 10,160 questions: {time.perf_counter() - start:.1f} s, report.html {megabytes:.1f} MB")


def small(output):
    folder = write_sweep(output, four_cells())
    for attempt in ("first", "second"):
        start = time.perf_counter()
        report = build_report(folder)
        Tracker(report.manifest, MlflowSettings()).finish(report.manifest, report)
        print(
            f"4 cells, report and MLflow, {attempt} time in this process: {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    for benchmark in (large, small):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
