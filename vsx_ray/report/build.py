"""Writes a sweep's report from the predictions saved in its folder."""

from vsx_ray.report import formats
from vsx_ray.report.results import Report, load_report
from vsx_ray.report.tables import publication_tables
from vsx_ray.storage import Location


def build_report(folder: Location) -> Report:
    report = load_report(folder)
    manifest = report.manifest
    spreadsheets = {
        "cells.csv": report.cells,
        "results.csv": report.results,
        "summary.csv": report.summary,
        "comparisons.csv": report.comparisons,
        "cell_comparisons.csv": report.cell_comparisons,
        "scores.csv": report.scores,
    }
    for name, table in spreadsheets.items():
        (folder / name).write(formats.to_csv(table.assign(synthetic=manifest.synthetic)).encode())
    tables = list(publication_tables(report))
    (folder / "table.md").write(formats.to_markdown(manifest.title, tables, report.notes).encode())
    (folder / "table.tex").write(formats.to_latex(tables).encode())
    return report
