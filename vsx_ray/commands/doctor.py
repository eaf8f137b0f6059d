"""`vsx doctor`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from vsx_ray.commands.sweep import Overrides


def command(
    file: Annotated[Path | None, typer.Argument(help="A sweep file to check and rehearse.")] = None,
    overrides: Overrides = None,
) -> None:
    """Check this machine or cluster, and a sweep, before anything is paid for."""
    from vsx_ray.api import load_sweep

    sweep = load_sweep(file, overrides or []) if file else None
    from vsx_ray.doctor.examination import examine

    with sweep.plugins.active() if sweep else nullcontext():
        if not examine(sweep):
            raise typer.Exit(2)
