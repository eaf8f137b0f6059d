"""`vsx ask`."""

from typing import Annotated

import typer

PluginFiles = Annotated[
    list[str] | None, typer.Option(help="A file that registers the model's family. Repeatable.")
]


def command(
    image: Annotated[str, typer.Argument(help="A sensor file.")],
    question: str,
    sensor: Annotated[str, typer.Option(help="thermal, depth, xray, rgb, or one of your own.")],
    sweep: Annotated[str | None, typer.Option(help="A sweep's folder: ask its base and adapters.")] = None,
    cell: Annotated[list[str] | None, typer.Option(help="Only this cell of the sweep. Repeatable.")] = None,
    adapter: Annotated[list[str] | None, typer.Option(help="An adapter's folder. Repeatable.")] = None,
    model: Annotated[str | None, typer.Option(help="A model to ask by itself.")] = None,
    sensors: Annotated[str | None, typer.Option(help="A YAML file with a `sensors:` block.")] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 128,
    plugin: PluginFiles = None,
) -> None:
    """Ask a base and its adapters about an image, side by side."""
    from rich.table import Table

    from vsx_ray import api
    from vsx_ray.config.plugins import Plugins
    from vsx_ray.progress import plain_console

    with Plugins.run(plugin or ()).active():
        replies = api.ask(
            image,
            question,
            sensor=sensor,
            sweep=sweep,
            cells=cell or (),
            adapters=adapter or (),
            model=model,
            sensors=sensors,
            max_new_tokens=max_new_tokens,
        )
    table = Table("model", "reply", show_lines=True)
    for name, reply in replies.items():
        table.add_row(name, reply)
    plain_console().print(table)
