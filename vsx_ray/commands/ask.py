"""`vsx ask`."""

from typing import Annotated

import typer

from vsx_ray.config.evaluation import ProtocolName

PluginFiles = Annotated[
    list[str] | None, typer.Option(help="A file that registers the model's family. Repeatable.")
]
Options = Annotated[list[str] | None, typer.Option(help="An answer to choose from. Repeatable.")]
Protocol = Annotated[
    ProtocolName | None, typer.Option(help="How an option is chosen. By default, as the adapter was scored.")
]
SensorsFile = Annotated[str | None, typer.Option(help="A YAML file with a `sensors:` block.")]
Base = Annotated[str | None, typer.Option(help="The adapter's base, if it is not where the adapter says.")]


def command(
    image: Annotated[str, typer.Argument(help="A sensor file.")],
    question: str,
    sensor: Annotated[str, typer.Option(help="thermal, depth, xray, rgb, or one of your own.")],
    option: Options = None,
    sweep: Annotated[str | None, typer.Option(help="A sweep's folder: ask its base and adapters.")] = None,
    cell: Annotated[list[str] | None, typer.Option(help="Only this cell of the sweep. Repeatable.")] = None,
    adapter: Annotated[list[str] | None, typer.Option(help="An adapter's folder. Repeatable.")] = None,
    model: Annotated[str | None, typer.Option(help="A model to ask by itself.")] = None,
    protocol: Protocol = None,
    sensors: SensorsFile = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="By default 128, or with options as the adapter was scored.")
    ] = None,
    base: Base = None,
    plugin: PluginFiles = None,
) -> None:
    """Ask a base and its adapters about an image, side by side."""
    from rich.table import Table

    from vsx_ray.config.plugins import Plugins
    from vsx_ray.experiment.asking import ask, setups_of
    from vsx_ray.prediction.scorings import Asking
    from vsx_ray.progress import plain_console
    from vsx_ray.storage import Location

    folder, asking = Location.of(sweep) if sweep else None, Asking(protocol, max_new_tokens=max_new_tokens)
    with Plugins.run(plugin or ()).active():
        setups = setups_of(folder, cell or (), adapter or (), model, asking, sensors, base)
        answers = ask(setups, image, question, option or (), sensor)
    table = Table("model", *(["answer", "probability"] if option else ["reply"]), show_lines=True)
    for name, one in answers.items():
        if not option:
            table.add_row(name, (one.reply or "").strip())
        elif one.answer is None:
            table.add_row(
                name, f"no single option, in the reply {one.reply!r}" if one.reply else "no single option"
            )
        else:
            table.add_row(name, one.answer, f"{one.probability:.2f}")
    plain_console().print(table)
