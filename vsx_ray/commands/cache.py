"""`vsx cache`."""

from typing import Annotated

import typer

from vsx_ray.errors import VsxError

_CONTENTS = {
    "cache/features": "image features",
    "cache/reference": "reference log-probs",
    "cache/pixels": "image hashes",
    "cache/models": "hashes of models and adapters",
    "cache/images": "embedded and staged images, which reports show",
    "cache/adapters": "the workers' copies of given adapters",
    "cache/synthetic": "synthetic scenes, which reports show",
    "cache/replies": "served models' replies",
    "cells": "adapters and checkpoints",
    "evaluations": "replies",
}


def command(
    output: Annotated[str | None, typer.Argument(help="A sweep file's `output`.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete what a sweep can make again.")] = False,
) -> None:
    """Show disk use under an output folder, or prune it. Adapters, results and your own files are never deleted."""
    from rich.filesize import decimal
    from rich.table import Table

    from vsx_ray.config.schema import default_output
    from vsx_ray.experiment import cache_files
    from vsx_ray.progress import plain_console
    from vsx_ray.storage import Location

    root = Location.of(output or default_output())
    if not cache_files.is_output(root):
        raise VsxError(f"{root} is not the output of any sweep.")
    table = Table("folder", "size", "holds", "", box=None, pad_edge=False)
    for name, holds in _CONTENTS.items():
        size = (root / name).size()
        if name not in cache_files.PRUNABLE:
            rows = [(size, holds, "")]
        else:
            files = cache_files.our_files(root, name)
            if prune:
                cache_files.delete(list(files), root / name)
            ours = sum(files.values())
            rows = [
                (ours, holds, "deleted" if prune else "prunable"),
                (size - ours, "other files, or files behind a link", "kept"),
            ]
        for count, what, fate in rows:
            if count > 0:
                table.add_row(name, decimal(count), what, fate)
    plain_console().print(table)
