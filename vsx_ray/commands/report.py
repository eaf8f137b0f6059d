"""`vsx report`."""

import sys
from typing import Annotated

import typer


def command(
    folder: Annotated[str, typer.Argument(help="A sweep's folder: <output>/<name>.")],
    full: Annotated[bool, typer.Option("--full", help="Print the full tables before the short one.")] = False,
) -> None:
    """Rebuild a sweep's tables, plots and report.html from its saved predictions."""
    from rich.console import Console

    from vsx_ray.progress import plain_console, showing
    from vsx_ray.report.build import build_report
    from vsx_ray.report.terminal import show
    from vsx_ray.storage import Location

    with showing(plain_console(sys.stderr)):
        report = build_report(Location.of(folder))
    show(report, Console(), full=full)
    print(f"Report: {report.folder / 'report.html'}")
