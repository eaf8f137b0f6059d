"""`vsx compare`."""

import sys
from typing import Annotated

import typer


def command(
    folders: Annotated[list[str], typer.Argument(help="Two or more sweeps' folders: <output>/<name>.")],
    output: Annotated[str, typer.Option("--output", "-o", help="A new folder for the report.")],
) -> None:
    """Write one report over several sweeps, paired where they asked the same questions."""
    from rich.console import Console

    from vsx_ray import api
    from vsx_ray.progress import plain_console, showing
    from vsx_ray.report.terminal import show

    with showing(plain_console(sys.stderr)):
        report = api.compare(folders, output)
    show(report, Console())
    print(f"Report: {report.folder / 'report.html'}")
