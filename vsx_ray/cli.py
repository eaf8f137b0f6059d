"""The `vsx` command."""

import gc
import sys
from importlib import import_module

import typer

from vsx_ray.errors import VsxError

# Each is a module of `vsx_ray.commands` with a function `command`.
COMMANDS = [
    "sweep",
    "eval",
    "doctor",
    "score",
    "check",
    "render",
    "build",
    "review",
    "ask",
    "predict",
    "export",
    "report",
    "compare",
    "ui",
    "init",
    "cache",
]

app = typer.Typer(
    help="Ablation sweeps that teach vision-language models to read sensor images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for name in COMMANDS:
    app.command(name)(import_module(f"vsx_ray.commands.{name}").command)


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(100_000)  # large imports are a fifth quicker without constant collections
    try:
        app(arguments, prog_name="vsx")
    except (VsxError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
