"""`vsx cache`."""

from typing import Annotated

import typer

from vsx_ray.errors import VsxError

# What each folder under an output holds, and whether a sweep remakes it with no change to any result.
_CONTENTS = {
    "cache/features": ("image features", True),
    "cache/reference": ("reference log-probs", True),
    "cache/pixels": ("image hashes", True),
    "cache/models": ("model hashes", True),
    "cache/images": ("embedded and staged images, which reports show", False),
    "cache/synthetic": ("synthetic scenes, which reports show", False),
    "cache/replies": ("served models' replies", False),
    "cells": ("adapters and checkpoints", False),
    "evaluations": ("replies", False),
}


def command(
    output: Annotated[str | None, typer.Argument(help="A sweep file's `output`.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete what a sweep can make again.")] = False,
) -> None:
    """Show disk use under an output folder, or prune it. Adapters and results are never deleted."""
    from rich.filesize import decimal
    from rich.table import Table

    from vsx_ray.config.schema import default_output
    from vsx_ray.progress import plain_console
    from vsx_ray.storage import Location

    root = Location.of(output or default_output())
    if not (root / "cache" / "pixels").exists() and not (root / "evaluations").exists():
        raise VsxError(f"{root} is not the output of any sweep.")
    table = Table("folder", "size", "holds", "", box=None, pad_edge=False)
    for name, (holds, remakeable) in _CONTENTS.items():
        size = (root / name).size()
        if size and prune and remakeable:
            (root / name).delete()
        if size:
            table.add_row(
                name, decimal(size), holds, ("deleted" if prune else "prunable") if remakeable else ""
            )
    plain_console().print(table)
