"""Writes a sweep's report from the predictions saved in its folder."""

from vsx_ray.progress import Counter
from vsx_ray.report import formats
from vsx_ray.report.finding import finding
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.page import render_page
from vsx_ray.report.plots import stored_plots
from vsx_ray.report.report import Report
from vsx_ray.report.results import load_report
from vsx_ray.report.search import search_tables
from vsx_ray.report.spreadsheets import write_cells, write_csv
from vsx_ray.report.tables import publication_tables
from vsx_ray.storage import Location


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
        "rgb.csv": report.rgb,
    }
    for name, table in spreadsheets.items():
        write_csv(folder / name, table, manifest)
    write_cells(folder, manifest, report.cells.set_index("cell")["rgb_verdict"].to_dict())
    if not manifest.search:
        (folder / "trials.csv").delete()
    tables = [*publication_tables(report), *search_tables(manifest)]
    (folder / "table.md").write(
        formats.to_markdown(manifest.title, finding(report), tables, report.notes).encode()
    )
    (folder / "table.tex").write(formats.to_latex(tables, report.notes).encode())
    progress.advance()
    plots = stored_plots(report)
    progress.advance()
    (folder / "report.html").write(render_page(report, plots).encode())
    progress.advance()
    return report
