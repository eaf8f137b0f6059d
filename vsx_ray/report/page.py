"""report.html: one file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from ruamel.yaml import YAML

from vsx_ray.report import tables
from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.gallery import ROWS, gallery
from vsx_ray.report.report import Report
from vsx_ray.report.search import search_tables
from vsx_ray.report.spreadsheets import listed


def render_page(report: Report, plots: Mapping[str, bytes]) -> str:
    """`plots` maps a title to SVG."""
    environment = Environment(
        loader=PackageLoader("vsx_ray.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    settings = io.StringIO()
    YAML().dump(report.manifest.settings, settings)
    benchmarks = [
        {
            "name": report.label(benchmark),
            "overview": tables.overview_table(report, benchmark),
            "tasks": tables.task_table(report, benchmark),
            "has_paper_tasks": has_paper_tasks(benchmark),
            "comparisons": list(tables.comparison_tables(report, benchmark)),
        }
        for benchmark in tables.evaluated(report)
    ]
    return environment.get_template("page.html.jinja").render(
        report=report,
        manifest=report.manifest,
        benchmarks=benchmarks,
        searches=list(search_tables(report.manifest)),
        listed=listed,
        controls=tables.controls_table(report),
        plots={title: base64.b64encode(svg).decode() for title, svg in plots.items()},
        gallery=gallery(report),
        gallery_rows=ROWS,
        settings=settings.getvalue(),
    )
