"""report.html: one file, which needs no network."""

import base64
import io
import re
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from ruamel.yaml import YAML

from vsx_ray.report import tables
from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.answers import answer_data
from vsx_ray.report.finding import finding, short_tables
from vsx_ray.report.report import Report
from vsx_ray.report.search import search_tables
from vsx_ray.report.spreadsheets import listed
from vsx_ray.report.table import Table

# In letters of a heading: a laptop's screen less the rows' names, and a column's least and greatest width.
SCREEN, NARROWEST, WIDEST = 128, 12, 26
# A longer table of comparisons starts folded.
MOST_UNFOLDED = 20


def render_page(report: Report, plots: Mapping[str, bytes]) -> str:
    """`plots` maps a title to SVG."""
    environment = Environment(
        loader=PackageLoader("vsx_ray.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["code_spans"] = _code_spans
    settings = io.StringIO()
    YAML().dump(report.manifest.settings, settings)
    benchmarks = [
        {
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
        column_groups=_column_groups,
        most_unfolded=MOST_UNFOLDED,
        searches=list(search_tables(report.manifest)),
        listed=listed,
        controls=tables.controls_table(report),
        plots={title: base64.b64encode(svg).decode() for title, svg in plots.items()},
        answers=answer_data(report),
        settings=settings.getvalue(),
    )


def _code_spans(note: str) -> Markup:
    """Notes are written for a terminal, with backticks around what is to be typed."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(note)))


def _column_groups(table: Table) -> list[list[str]]:
    """The columns in groups of about equal size, each of which fits the screen with no word of a heading broken."""
    widths = {
        key: min(max(NARROWEST, *(len(word) + 2 for word in re.split(r"[ _]", heading))), WIDEST)
        for key, heading in table.columns.items()
    }
    keys = list(widths)
    for count in range(1, len(keys)):
        groups = [
            keys[len(keys) * place // count : len(keys) * (place + 1) // count] for place in range(count)
        ]
        if all(sum(widths[key] for key in group) <= SCREEN for group in groups):
            return groups
    return [keys]
