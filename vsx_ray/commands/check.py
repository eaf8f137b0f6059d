"""`vsx check`."""

import sys
from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from vsx_ray.errors import VsxError
from vsx_ray.progress import plain_console, showing

if TYPE_CHECKING:
    from vsx_ray.config.evaluation import BenchmarkSource
    from vsx_ray.data.image_store import ImageStore
    from vsx_ray.data.record import Picture
    from vsx_ray.data.summary import Tally


def command(
    data: Annotated[list[str], typer.Argument(help="Question files, conversations or published benchmarks.")],
    sensors: Annotated[
        str | None, typer.Option(help="A YAML file with a `sensors:` block, such as a sweep file.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The split of a hub data set or Parquet folder.")] = None,
    sensor: Annotated[
        str | None,
        typer.Option(help="The sensor of rows that name none: xray, or rgb+thermal for two images."),
    ] = None,
    image_root: Annotated[
        str | None, typer.Option(help="The folder that image paths start from, if not the file's own.")
    ] = None,
    text_only: Annotated[
        Literal["refuse", "skip"], typer.Option(help="What becomes of a conversation without an image.")
    ] = "refuse",
    cache: Annotated[
        str | None, typer.Option(help="A folder that keeps image hashes, so that the next check is quicker.")
    ] = None,
) -> None:
    """Validate question files: counts by sensor and task, problems by row, leaks between files."""
    from tempfile import TemporaryDirectory

    from rich.console import Console

    from vsx_ray.allocator import keep_freed_memory
    from vsx_ray.config.evaluation import BenchmarkSource
    from vsx_ray.data.image_store import ImageStore
    from vsx_ray.data.sensors import Sensors
    from vsx_ray.storage import Location

    keep_freed_memory()
    known = Sensors.from_file(sensors)
    faults = []
    pictures = []
    with TemporaryDirectory(prefix="vsx-check-") as scratch:
        image_store = ImageStore(Location.of(cache or scratch), known)
        for source in data:
            where = BenchmarkSource(
                data=source, split=split, sensor=sensor, image_root=image_root, text_only=text_only
            )
            try:
                with showing(plain_console(sys.stderr)):
                    checked = _check(where, image_store)
            finally:
                if cache:
                    image_store.save()
            typer.echo(f"{source} ({checked.layout})" if checked.layout else source)
            if checked.tally.questions:
                Console().print(checked.tally.table())
            for line in (*checked.remarks, *checked.problems, ""):
                typer.echo(line)
            if checked.problems:
                faults.append(f"{source} has problems")
            if checked.tally.questions:
                pictures.append((source, checked.tally.distinct_pictures()))
        for first, second in combinations(pictures, 2):
            faults += _compare(*first, *second, image_store)
    if faults:
        raise VsxError("; ".join(faults))
    typer.echo("No problems found.")


class _Checked(NamedTuple):
    layout: str
    tally: Tally
    problems: list[str]
    remarks: list[str]


def _check(where: BenchmarkSource, image_store: ImageStore) -> _Checked:
    from vsx_ray.data.questions import inspect_questions
    from vsx_ray.data.summary import Tally, remarks
    from vsx_ray.evaluation.benchmark import layout_of, load_benchmark
    from vsx_ray.evaluation.layouts import questions

    tally = Tally()
    try:
        if layout_of(where) is not questions.LAYOUT:
            benchmark = load_benchmark(where.data, where, image_store)
            for item in benchmark.items:
                tally.add(item.sensor, item.task, item.pictures)
            return _Checked(f"{benchmark.layout} layout", tally, [], benchmark.notes)
        findings = inspect_questions(where, image_store)
    except VsxError as error:
        return _Checked("", tally, [str(error)], [])
    for question in findings.questions:
        tally.add(question.sensor, question.task, question.pictures)
    sound = findings.sound_rows
    total = sound + findings.problems.count_places()
    return _Checked(
        f"{'conversations' if findings.has_conversations else 'question file'}, {sound} of {total} rows sound",
        tally,
        findings.problems.lines(),
        list(remarks(findings, image_store.sensors)),
    )


def _compare(
    source: str, ours: list[Picture], other: str, theirs: list[Picture], image_store: ImageStore
) -> Iterator[str]:
    """Prints the pictures that two files share, and yields a fault if any are the same."""
    from vsx_ray.data.leaks import find_leaks

    def name(picture: Picture) -> str:
        is_embedded = picture.file.parent == image_store.cache / "images"
        return f"embedded image {picture.file.name[:8]}" if is_embedded else str(picture.file)

    with showing(plain_console(sys.stderr)):
        leaks = find_leaks(image_store, ours, theirs)
    typer.echo(
        f"{source} and {other}: {len(leaks.same)} images the same, {len(leaks.similar)} near-duplicates"
    )
    for kind, pairs in (("same", leaks.same), ("near-duplicate", leaks.similar)):
        for picture, twin in pairs:
            typer.echo(f"  {kind}: {name(picture)} and {name(twin)}")
    if leaks.same:
        yield f"images leak between {source} and {other}"
