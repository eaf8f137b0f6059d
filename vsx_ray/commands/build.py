"""`vsx build`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from vsx_ray.errors import VsxError
from vsx_ray.progress import plain_console, showing

if TYPE_CHECKING:
    from vsx_ray.build.writer import WriterSettings


def _labels(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="From labels", **settings)


def _model(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="With a model as writer", **settings)


def command(
    images: Annotated[Path, typer.Argument(help="A folder of images.", exists=True, file_okay=False)],
    sensor: Annotated[str, typer.Option(help="thermal, depth, xray, rgb, or one from --sensors.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder to write.", file_okay=False)
    ] = Path("questions"),
    sensors: Annotated[Path | None, typer.Option(help="A YAML file with a `sensors:` block.")] = None,
    k: Annotated[
        int | None,
        typer.Option("--k", "-k", help="Wrong answers per question.", min=1, max=25, show_default="3"),
    ] = None,
    test_share: Annotated[float, typer.Option(help="The share of images held out.", min=0, max=1)] = 0.2,
    seed: Annotated[int, typer.Option(help="Decides the split and the choice of questions.")] = 0,
    min_side: Annotated[int, typer.Option(help="Leave out images with a shorter side.", min=1)] = 64,
    keep_lookalikes: Annotated[
        bool, typer.Option("--keep-lookalikes", help="Keep near-duplicate frames, on one side.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier, different build.")
    ] = False,
    labels: Annotated[
        Path | None, _labels("A label file or folder, if not among the images.", exists=True)
    ] = None,
    label_format: Annotated[
        str | None, _labels("voc, coco, yolo or folders.", "--format", show_default="detected")
    ] = None,
    rename: Annotated[list[str] | None, _labels("OLD=NEW: name or merge classes. Repeatable.")] = None,
    ignore: Annotated[list[str] | None, _labels("A class never to ask about. Repeatable.")] = None,
    partial: Annotated[
        list[str] | None, _labels("A class, or `all`, of which not every object has a box. Repeatable.")
    ] = None,
    box_frame: Annotated[
        Literal["upright", "stored"] | None,
        _labels("For images that EXIF turns: were the boxes drawn after that turn, or before it?"),
    ] = None,
    box_size: Annotated[
        Literal["declared", "actual"] | None,
        _labels("Where the labels give another size than an image has: which one are the boxes in?"),
    ] = None,
    writer: Annotated[str | None, _model("A hub name, a folder, or a model's name at --endpoint.")] = None,
    endpoint: Annotated[str | None, _model("The URL of an OpenAI-compatible server.")] = None,
    writer_option: Annotated[
        list[str] | None, _model("KEY=VALUE of a sweep's `model` block. Repeatable.")
    ] = None,
    task: Annotated[
        list[str] | None, _model("A task to write for. Repeatable.", show_default="all six")
    ] = None,
    attempts: Annotated[int, _model("Tries per question.", min=1, max=20)] = 3,
    max_new_tokens: Annotated[int, _model("The longest reply.", min=1)] = 512,
) -> None:
    """Make training and test questions, and a sweep file, from labelled images or with a model."""
    from vsx_ray.build.labels.formats import FORMATS
    from vsx_ray.build.pipeline import Build, BuildSettings
    from vsx_ray.build.placement import BoxConvention

    if writer and (labels or label_format or rename or ignore or partial or box_frame or box_size):
        raise VsxError(
            "--writer reads no labels. "
            "Leave out --labels, --format, --rename, --ignore, --partial, --box-frame and --box-size."
        )
    if not writer and (endpoint or writer_option or task):
        raise VsxError("--endpoint, --writer-option and --task need --writer, the name of a model.")
    if label_format and label_format.lower() not in FORMATS:
        raise VsxError(f"Unknown --format '{label_format}'. The formats are {', '.join(FORMATS)}.")
    if not 0 <= test_share <= 1:
        raise VsxError("--test-share must be between 0 and 1.")
    options = _pairs("--writer-option", writer_option) | ({"endpoint.url": endpoint} if endpoint else {})
    settings = BuildSettings(
        images,
        sensor,
        output,
        sensors_file=sensors,
        k=k,
        test_share=test_share,
        seed=seed,
        min_side=min_side,
        keep_lookalikes=keep_lookalikes,
        overwrite=overwrite,
        labels=labels,
        label_format=label_format and label_format.lower(),
        rename=_pairs("--rename", rename),
        ignore=ignore or (),
        partial=partial or (),
        box_convention=BoxConvention(box_frame, box_size),
        writer=_writer(writer, options, task, attempts, max_new_tokens, output) if writer else None,
    )
    try:
        with showing(plain_console(sys.stderr)):
            lines = Build(settings).run()
    except OSError as error:
        raise VsxError(str(error)) from error
    typer.echo("\n".join(lines))
    if 0 < test_share < 1:
        typer.echo(f"Next: vsx sweep {shlex.quote(str(output / 'sweep.yaml'))}")


def _pairs(option: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or []:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise VsxError(f"{option} takes two things joined by `=`, not '{text}'.")
        pairs[key] = value
    return pairs


def _writer(
    name: str,
    options: dict[str, str],
    tasks: list[str] | None,
    attempts: int,
    max_new_tokens: int,
    output: Path,
) -> WriterSettings:
    from vsx_ray.build.writer import WriterSettings
    from vsx_ray.build.writer_model import loader, model_settings
    from vsx_ray.data.record import TASKS
    from vsx_ray.data.tasks import canonical_task
    from vsx_ray.models.source import resolve
    from vsx_ray.storage import Location

    settings, cache = model_settings(name, options), output / ".cache"
    wanted = set(map(canonical_task, tasks or TASKS))
    chosen = tuple(task for task in TASKS if task in wanted)
    return WriterSettings(
        resolve(settings, Location.of(cache)), loader(settings, cache), chosen, attempts, max_new_tokens
    )
