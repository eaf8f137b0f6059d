"""`vsx export`."""

from typing import Annotated

import typer


def command(
    adapter: Annotated[str, typer.Argument(help="An adapter's folder, as listed in cells.csv.")],
    output: Annotated[str, typer.Option("--output", "-o", help="A new folder for the model.")],
    dtype: Annotated[
        str, typer.Option(help="float32, or bfloat16: half the size, but small updates are rounded away.")
    ] = "float32",
) -> None:
    """Write an adapter merged into its base, as a model that plain transformers loads."""
    from vsx_ray import api

    api.export(adapter, output, dtype)
    typer.echo(f"Wrote {output}")
