"""The `plots` folder. Drawing is most of a small report's time, so plots of unchanged data are kept."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from vsx_ray.progress import counted
from vsx_ray.report.report import Report
from vsx_ray.storage import digest, identity


def stored_plots(report: Report) -> dict[str, bytes]:
    """SVG by title."""
    folder, inputs = report.folder / "plots", _inputs(report)
    index = folder / ".index.json"
    saved = index.read_cached_record() or {"inputs": None, "titles": {}}
    titles: dict[str, str] = saved["titles"]
    files = [folder / f"{name}.{kind}" for name in titles for kind in ("svg", "pdf")]
    if saved["inputs"] != inputs or not all(file.exists() for file in files):
        for file in [index, *files]:
            file.delete()
        titles = {}
        has_data = len(report.summary) or len(report.steps) or report.manifest.trials
        for name, title, svg, pdf in counted(draw(report), "Drawing", "plots") if has_data else ():
            (folder / f"{name}.svg").write(svg)
            (folder / f"{name}.pdf").write(pdf)
            titles[name] = title
        index.write_record({"inputs": inputs, "titles": titles})
    return {title: (folder / f"{name}.svg").read() for name, title in titles.items()}


def draw(report: Report) -> Iterator[tuple[str, str, bytes, bytes]]:
    """Each plot's name, title, SVG and PDF."""
    # Matplotlib takes longer to import than a report without plots takes to build.
    import matplotlib as mpl

    from vsx_ray.report.accuracy_plots import against_settings, by_sensor, rgb_changes
    from vsx_ray.report.figures import STYLE
    from vsx_ray.report.training_plots import log_probs, searches, times, validation

    with mpl.rc_context(STYLE):
        for kind in (by_sensor, against_settings, rgb_changes, searches, log_probs, validation, times):
            for name, title, sheet in kind(report):
                yield re.sub(r"[^\w.-]", "_", name), title, *sheet.files(report.manifest.labelled(title))


def _inputs(report: Report) -> str:
    # Not the whole table of cells, whose MLflow ids and paths change nothing here.
    times = report.cells[["cell", "train_seconds", "eval_seconds"]]
    tables = report.summary, report.comparisons, report.steps, times
    return identity(
        [
            [digest(pd.util.hash_pandas_object(table).to_numpy().tobytes()) for table in tables],
            report.manifest.model_dump_json(
                include={"report", "synthetic", "benchmarks", "search", "trials"}
            ),
            [cell.swept for cell in report.manifest.cells],
            [digest(file.read_bytes()) for file in sorted(Path(__file__).parent.glob("*.py"))],
        ]
    )
