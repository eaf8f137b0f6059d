"""report.html: one file, which needs no network."""

import base64
import io
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from ruamel.yaml import YAML

from vsx_ray.report import tables
from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.answers import answer_data
from vsx_ray.report.finding import finding, short_tables
from vsx_ray.report.report import Report
from vsx_ray.report.search import search_tables
from vsx_ray.report.spreadsheets import listed

# As many as fit a laptop's screen beside the rows' names.
MOST_COLUMNS = 10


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
        finding=finding(report),
        short_tables=list(short_tables(report)),
        benchmarks=benchmarks,
        rgb=list(tables.rgb_tables(report)),
        most_columns=MOST_COLUMNS,
        searches=list(search_tables(report.manifest)),
        listed=listed,
        controls=tables.controls_table(report),
        plots={title: base64.b64encode(svg).decode() for title, svg in plots.items()},
        answers=answer_data(report),
        settings=settings.getvalue(),
    )
