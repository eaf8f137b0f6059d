"""`vsx sweep`."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(help="A sweep file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="key=value, such as train.n=50 or 'grid.train.k=[1,3]'.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the data, list the cells, and stop.")]


def command(file: File, overrides: Overrides = None, dry_run: DryRun = False) -> None:
    """Run a sweep on the current Ray cluster, or start a local one."""
    start(file, overrides or [], dry_run, train=True)


def start(file: Path, overrides: list[str], dry_run: bool, train: bool) -> None:
    from vsx_ray import api

    if dry_run:
        loaded = api.load_sweep(file, overrides, train)
        from vsx_ray.experiment.preview import preview

        with loaded.plugins.active():
            preview(loaded)
    elif any(cell.status != "done" for cell in (api.sweep if train else api.evaluate)(file, overrides).cells):
        raise typer.Exit(1)
