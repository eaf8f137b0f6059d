"""`vsx predict`."""

from typing import Annotated

import typer

from vsx_ray.commands.ask import Base, Options, PluginFiles, Protocol, SensorsFile
from vsx_ray.config.evaluation import Order, Reading

_AS_SCORED = "Instead of how the adapter was scored"


def command(
    adapter: Annotated[str, typer.Argument(help="An adapter's folder, as listed in cells.csv.")],
    output: Annotated[str, typer.Option("--output", "-o", help="A .csv, .jsonl or .parquet file.")],
    images: Annotated[list[str] | None, typer.Argument(help="Files, folders or quoted patterns.")] = None,
    question: Annotated[list[str] | None, typer.Option(help="Asked of every image. Repeatable.")] = None,
    option: Options = None,
    questions: Annotated[
        str | None, typer.Option(help="A file of questions, each with its options and perhaps its images.")
    ] = None,
    sensor: Annotated[
        list[str] | None,
        typer.Option(help="Needed if the adapter knows several. One, or one for each image."),
    ] = None,
    paired_with: Annotated[
        list[str] | None, typer.Option(help="A folder with a further image of the same name for each image.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that this command did not write.")
    ] = False,
    sweep: Annotated[str | None, typer.Option(help="A sweep's folder: ask as that sweep did.")] = None,
    protocol: Protocol = None,
    order: Annotated[Order | None, typer.Option(rich_help_panel=_AS_SCORED)] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, rich_help_panel=_AS_SCORED)] = None,
    reading: Annotated[Reading | None, typer.Option(rich_help_panel=_AS_SCORED)] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Orders a benchmark's options.", rich_help_panel=_AS_SCORED)
    ] = None,
    sensors: SensorsFile = None,
    base: Base = None,
    plugin: PluginFiles = None,
) -> None:
    """Answer questions about many images with an adapter. Run it again to continue."""
    from vsx_ray import api
    from vsx_ray.allocator import keep_freed_memory
    from vsx_ray.config.plugins import Plugins
    from vsx_ray.experiment.terminal import interrupted_by_signals

    keep_freed_memory()
    try:
        with Plugins.run(plugin or ()).active(), interrupted_by_signals():
            summary = api.predict(
                adapter,
                images or (),
                output,
                question=question or (),
                options=option or (),
                questions=questions,
                sensor=sensor or (),
                paired_with=paired_with or (),
                overwrite=overwrite,
                sweep=sweep,
                protocol=protocol,
                order=order,
                max_new_tokens=max_new_tokens,
                reading=reading,
                seed=seed,
                sensors=sensors,
                base=base,
            )
    except KeyboardInterrupt:
        typer.echo("Stopped. Run the same command to continue from here.", err=True)
        raise
    typer.echo(f"Wrote {summary.rows} rows to {output}.")
    if summary.unanswered:
        typer.echo(f"{summary.unanswered} rows have no answer, since the model chose no single option.")
    if summary.cut_off:
        typer.echo(f"{summary.cut_off} replies reached the token limit, which --max-new-tokens raises.")
    if summary.failed:
        typer.echo(
            f"error: {summary.failed} rows could not be asked. Their `error` column says why.", err=True
        )
        raise typer.Exit(1)
