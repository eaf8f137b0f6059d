"""`vsx export`."""

from typing import Annotated

import typer

from vsx_ray.commands.ask import Base, PluginFiles


def command(
    adapter: Annotated[
        str, typer.Argument(help="An adapter's folder, from cells.csv or from another trainer.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="A new folder for the model.")],
    dtype: Annotated[
        str, typer.Option(help="float32, or bfloat16: half the size, but small updates are rounded away.")
    ] = "float32",
    base: Base = None,
    plugin: PluginFiles = None,
) -> None:
    """Write an adapter merged into its base, as one model."""
    from vsx_ray import api
    from vsx_ray.config.plugins import Plugins

    with Plugins.run(plugin or ()).active():
        api.export(adapter, output, dtype, base)
    typer.echo(f"Wrote {output}")
