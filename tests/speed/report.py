"""Times a report of 31 cells by 10,160 questions, its answer browser, and a 4-cell report with its MLflow runs.

python -m tests.speed.report [QUESTIONS]
"""

import io
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.browser import chromium
from tests.report.simulate import cell, four_cells, path, questions, write_sweep
from vsx_ray.config.report import MlflowSettings
from vsx_ray.report import thumbnails
from vsx_ray.report.build import build_report
from vsx_ray.tracking.tracker import Tracker

SETTLED = "#cards[aria-busy=false]"
# Milliseconds from an input until the frame after its cards are in the page.
TIMED_INPUT = """async ([selector, value]) => {
    const control = document.querySelector(selector), start = performance.now();
    if (value === null) control.click();
    else {
        control.value = value;
        if (control.value !== value) throw new Error(`${selector} does not offer ${value}`);
        control.dispatchEvent(new Event("input", { bubbles: true }));
    }
    do await new Promise(requestAnimationFrame); while (document.getElementById("cards").ariaBusy === "true");
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def large(output, count):
    """No two cells share a row, which is the most work, and each has a blind pass. Pictures are 32 pixels."""
    settings = [("sft", None), ("dpo", 1), ("ipo", 1), ("simpo", 1), ("dna", 1), ("dna", 3)]
    trained = [cell(objective, k, n, 0) for objective, k in settings for n in (10, 25, 50, 100, 200)]
    asked = questions(count // 18 + 1).head(count)
    asked["image"] = [f"{sensor}-{number * 2 // 3}" for number, sensor in enumerate(asked["sensor"])]
    folder = write_sweep(output, [cell(), *trained], asked, layout="vs-tdx")
    report = build(folder, f"31 cells x {count:,} questions")
    make_heavy(report)
    browse(build(folder, "Again, with replies of 40 words and thumbnails of full size"))


def build(folder, subject):
    start = time.perf_counter()
    report = build_report(folder)
    megabytes = (folder / "report.html").size() / 1e6
    print(f"{subject}: {time.perf_counter() - start:.1f} s, report.html {megabytes:.1f} MB")
    return report


def make_heavy(report):
    """Fills the page up to its limits. Every reply of a pass is another."""
    rng = np.random.default_rng(0)
    words = [f"word{number}" for number in range(300)]
    replies = np.array([" ".join(rng.choice(words, 40)) for _ in range(20_011)], object)
    table = pd.read_parquet(path(report, "predictions.parquet"))
    table["reply"] = np.resize(replies, len(table))
    table.to_parquet(path(report, "predictions.parquet"))
    jpeg, noise = io.BytesIO(), Image.fromarray(rng.integers(256, size=(36, 48), dtype=np.uint8))
    noise.resize((thumbnails.LONGEST_SIDE, 336)).save(jpeg, "JPEG", quality=thumbnails.QUALITY)
    for file in path(report, thumbnails.FOLDER).iterdir():
        file.write_bytes(jpeg.getvalue())


def browse(report):
    inputs = {
        "Choosing a cell": [("[name=second]", one.cell) for one in report.manifest.cells],
        "Turning a page": [(".next", None), (".previous", None)] * 5,
        "Filtering": [
            (f"[name={name}]", choice)
            for name, value in {"sensor": "xray", "task": "counting", "second-result": "wrong"}.items()
            for choice in (value, "")
        ],
        "Typing a letter": [("[name=words]", "position"[:length]) for length in (*range(1, 9), 0)],
        "Choosing a benchmark": [("[name=benchmark]", name) for name in ("test-blind", "test")],
    }
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        start = time.perf_counter()
        page.goto(path(report, "report.html").as_uri())
        page.wait_for_selector(SETTLED)
        print(f"Opening that page in Chromium: {time.perf_counter() - start:.1f} s")
        page.click("nav >> text=Answers")
        for action, steps in inputs.items():
            times = [page.evaluate(TIMED_INPUT, step) for step in steps]
            assert page.locator(".card pre").count() == 40
            print(f"{action}: median {statistics.median(times):.0f} ms, at most {max(times):.0f} ms")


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
    with tempfile.TemporaryDirectory() as scratch:
        large(Path(scratch, "large"), int(sys.argv[1]) if sys.argv[1:] else 10_160)
        small(Path(scratch, "small"))
