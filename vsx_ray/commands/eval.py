"""`vsx eval`."""

from typing import Annotated

import typer

from vsx_ray.commands.sweep import DryRun, File, Overrides, start

Adapters = Annotated[
    list[str] | None, typer.Option(help="A PEFT LoRA folder to evaluate too: PATH or NAME=PATH. Repeatable.")
]


def command(
    file: File, overrides: Overrides = None, adapter: Adapters = None, dry_run: DryRun = False
) -> None:
    """Evaluate a sweep file's models and adapters without training."""
    from vsx_ray.config.load import adapter_overrides

    start(file, [*(overrides or ()), *adapter_overrides(adapter or ())], dry_run, train=False)
