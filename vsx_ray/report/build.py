"""Writes a sweep's report from the predictions saved in its folder."""

from pathlib import Path

import pandas as pd

from vsx_ray.progress import Counter, counted
from vsx_ray.report import formats
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.page import render_page
from vsx_ray.report.report import Report
from vsx_ray.report.results import load_report
from vsx_ray.report.search import search_tables
from vsx_ray.report.spreadsheets import write_cells, write_csv
from vsx_ray.report.tables import publication_tables
from vsx_ray.storage import Location, digest, identity


def build_report(folder: Location) -> Report:
    progress = Counter("Building the report", "parts", 4)
    Manifest.remove_stored_secrets(folder)
    report = load_report(folder)
    progress.advance()
    manifest = report.manifest
    spreadsheets = {
        "results.csv": report.results,
        "summary.csv": report.summary,
        "comparisons.csv": report.comparisons,
        "cell_comparisons.csv": report.cell_comparisons,
        "scores.csv": report.scores,
    }
    for name, table in spreadsheets.items():
        write_csv(folder / name, table, manifest)
    write_cells(folder, manifest, report.cells.set_index("cell")["rgb_verdict"].to_dict())
    if not manifest.search:
        (folder / "trials.csv").delete()
    tables = [*publication_tables(report), *search_tables(manifest)]
    (folder / "table.md").write(formats.to_markdown(manifest.title, tables, report.notes).encode())
    (folder / "table.tex").write(formats.to_latex(tables, report.notes).encode())
    progress.advance()
    plots = _plots(report)
    progress.advance()
    (folder / "report.html").write(render_page(report, plots).encode())
    progress.advance()
    return report


def _plots(report: Report) -> dict[str, bytes]:
    """SVG by title. Drawing is most of a small report's time, so plots of unchanged data are kept."""
    folder = report.folder / "plots"
    index = folder / ".index.json"
    tables = (
        report.summary,
        report.comparisons,
        report.steps,
        report.cells[["cell", "train_seconds", "eval_seconds"]],
    )
    inputs = identity(
        [
            [digest(pd.util.hash_pandas_object(table).to_numpy().tobytes()) for table in tables],
            report.manifest.model_dump_json(
                include={"report", "synthetic", "benchmarks", "search", "trials"}
            ),
            digest(Path(__file__).with_name("plots.py").read_bytes()),
        ]
    )
    saved = index.read_cached_record() or {"inputs": None, "titles": {}}
    titles: dict[str, str] = saved["titles"]
    files = [folder / f"{name}.{kind}" for name in titles for kind in ("svg", "pdf")]
    if saved["inputs"] != inputs or not all(file.exists() for file in files):
        from vsx_ray.report.plots import draw

        for file in [index, *files]:
            file.delete()
        titles = {}
        for name, title, svg, pdf in counted(draw(report), "Drawing", "plots"):
            (folder / f"{name}.svg").write(svg)
            (folder / f"{name}.pdf").write(pdf)
            titles[name] = title
        index.write_record({"inputs": inputs, "titles": titles})
    return {title: (folder / f"{name}.svg").read() for name, title in titles.items()}
