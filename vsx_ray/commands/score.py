"""`vsx score`: score saved replies."""

import json
import sys
from typing import Annotated, Any, Literal

import typer


def command(
    predictions: Annotated[list[str], typer.Argument(help="A file, a folder, or the files of one model.")],
    benchmark: Annotated[
        str | None,
        typer.Option(
            help="vs-tdx, mme, mmbench, mmmu, seed, if-bench, or a benchmark's name in a sweep's predictions."
        ),
    ] = None,
    answers: Annotated[str | None, typer.Option(help="A file with the answers, matched by id.")] = None,
    cell: Annotated[str | None, typer.Option(help="Score only this cell of a sweep.")] = None,
    reading: Annotated[
        Literal["strict", "authors"] | None,
        typer.Option(help="How replies are read. Default: strict, or as saved for a sweep's predictions."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split to score, in a file that mixes them.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; the headline is under `score`.")
    ] = False,
) -> None:
    """Score saved replies: a sweep's, the VS-TDX authors', VLMEvalKit's, or a benchmark's own format."""
    from vsx_ray.evaluation.scoring import score
    from vsx_ray.progress import plain_console, showing

    with showing(plain_console(sys.stderr)):
        scores = score(predictions, benchmark, answers=answers, cell=cell, reading=reading, split=split)
    result = scores.as_dict()
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    for cell, figures in result.get("cells", {"": result}).items():
        summary = f"{figures['score']:.2f} on {figures['questions']:,} questions"
        if "unreadable" in figures:
            summary += f", {figures['unreadable']:.1f}% of replies unreadable"
        if figures.get("cut_off"):
            summary += f", and {figures['cut_off']:.1f}% cut off by the token limit before an answer"
        console.print(f"{result['benchmark']}{f', {cell}' if cell else ''}: {summary}", style="bold")
        sensors = figures["sensors"]
        table = Table("", box=box.SIMPLE_HEAD)
        for sensor in sensors:
            table.add_column(sensor, justify="right")
        for name in dict.fromkeys(name for own in sensors.values() for name in own):
            table.add_row(name, *(f"{own[name]:.2f}" if name in own else "–" for own in sensors.values()))
        console.print(table)
    for note in result["notes"]:
        console.print(note)
