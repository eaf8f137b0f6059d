"""The end of a sweep's output, for a terminal of 80 columns or more."""

import re
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from vsx_ray.report.analysis import has_paper_tasks
from vsx_ray.report.finding import finding, short_tables
from vsx_ray.report.report import Report
from vsx_ray.report.search import search_tables
from vsx_ray.report.table import Entry, Table
from vsx_ray.report.tables import BOLD, evaluated, marks, overview_table, rgb_tables, task_table

SHORT_HEADINGS = {
    "existence": "Exist", "counting": "Count", "position": "Posit", "description": "Descr",
    "perception": "PERC", "contextual": "Contx", "sensor_understanding": "Sensr", "understanding": "UNDR",
    "unreadable": "Unread.\n%", "blind": "Gain when\nblind", "picture": "Gain from\npicture",
    "cut_off": "Cut off\n%", "without": "Without\nnear-copies", "base_without": "vs base\nwithout",
    "score_without": "Score\nwithout", "stopped": "Stopped\nearly", "steps": "Steps",
}  # fmt: skip
# Longer names are wrapped where that makes room for the figures.
NAME_WIDTH = 20
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def show(report: Report, console: Console, *, full: bool = False) -> None:
    """The notes, the finding and one short table. With `full`, the other tables come first."""
    if full:
        _print_in_full(report, console)
    for note in report.notes:
        console.print(_text(f"Note: {note}", "yellow"))
    console.print()
    console.print(_text(" ".join(finding(report)), "bold"), end="\n\n")
    for table in short_tables(report):
        _print(table, console, intervals=False)


def _print_in_full(report: Report, console: Console) -> None:
    for benchmark in evaluated(report):
        if has_paper_tasks(benchmark):
            table = task_table(report, benchmark)
            table.notes[0] = (
                f"Percent; PERC and UNDR are the paper's averages. Intervals: report.html. {marks(report)}"
            )
            _print(table, console, intervals=False)
        _print(overview_table(report, benchmark), console, intervals=True)
    for table in rgb_tables(report):
        _print(table, console, intervals=True)
    for table in search_tables(report.manifest):
        _print(table, console, intervals=False)


def _print(table: Table, console: Console, *, intervals: bool) -> None:
    console.print(_text(table.title, "bold"))
    lines = [line for block in table.blocks.values() for line in block]
    headings = {
        key: SHORT_HEADINGS.get(key) or _text(heading).plain for key, heading in table.columns.items()
    }
    widths = {
        key: 1 + max(map(len, "\n".join([heading, *_column(lines, key, intervals)]).split("\n")))
        for key, heading in headings.items()
    }
    longest = max(len(name) for name in [*table.blocks, *(name for name, _ in lines)])
    name_width = min(longest, max(NAME_WIDTH, console.width - sum(widths.values()) - 1))
    for keys in _pages(widths, console.width - name_width - 1):
        printed = RichTable(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
        printed.add_column(max_width=name_width, overflow="fold")
        for key in keys:
            printed.add_column(Text(headings[key]), justify="right", no_wrap=True)
        for heading, block in table.blocks.items():
            if heading:
                printed.add_row(_text(heading, "cyan"))
            for name, entries in block:
                printed.add_row(_text(name), *(_entry(entries.get(key, Entry()), intervals) for key in keys))
        console.print(printed)
    for note in table.notes:
        console.print(_text(note.replace(BOLD, "▲ The best."), "dim"))
    console.print()


def _column(lines: list[tuple[str, dict[str, Entry]]], key: str, intervals: bool) -> Iterator[str]:
    return (_entry(entries.get(key, Entry()), intervals).plain for _, entries in lines)


def _pages(widths: dict[str, int], room: int) -> Iterator[list[str]]:
    """Columns that do not fit go to a further table, so that no number is ever cut short."""
    page: list[str] = []
    for key in widths:
        if page and sum(widths[one] for one in (*page, key)) > room:
            yield page
            page = []
        page.append(key)
    yield page


def _entry(entry: Entry, intervals: bool) -> Text:
    # Bold is lost in a log file, so the best gets a sign too. Marks lead, which keeps the digits aligned.
    text = _text(("▲" if entry.bold else "") + entry.mark + entry.text, "bold" if entry.bold else "")
    if intervals and entry.interval:
        text.append("\n {}…{}".format(*entry.interval), "dim not bold")
    if intervals and entry.remark:
        text.append("\n").append(_text(entry.remark, "dim not bold"))
    return text


def _text(words: str, style: str = "") -> Text:
    return Text(CONTROL_CHARACTERS.sub(" ", words), style)
