"""`vsx review`."""

import getpass
import shlex
from pathlib import Path
from typing import Annotated

import typer

from vsx_ray.errors import VsxError


def command(
    questions: Annotated[str, typer.Argument(help="A question file or, with --quiz, any benchmark.")],
    reviewer: Annotated[
        str | None, typer.Option(help="Whose verdicts these are.", show_default="your login")
    ] = None,
    quiz: Annotated[bool, typer.Option("--quiz", help="Answer the questions, for a human baseline.")] = False,
    sample: Annotated[
        int | None, typer.Option(help="Quiz on this many, the same for everyone.", min=1)
    ] = None,
    report: Annotated[
        bool, typer.Option("--report", help="Only print agreement and write the accepted set.")
    ] = False,
    min_reviewers: Annotated[int, typer.Option(help="How many must accept a question.", min=1)] = 1,
    folder: Annotated[
        Path | None, typer.Option(help="Where verdicts and answers are kept.", show_default="NAME.review")
    ] = None,
    sensors: Annotated[str | None, typer.Option(help="A YAML file with a `sensors:` block.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1.", show_default="any free one")
    ] = 0,
) -> None:
    """Accept, edit or reject questions by keyboard on a local page, or take them as a quiz."""
    from vsx_ray.build.review.verdicts import Review, file_of
    from vsx_ray.data.image_store import ImageStore
    from vsx_ray.data.sensors import Sensors
    from vsx_ray.storage import Location

    if (quiz and report) or (sample and not quiz):
        raise VsxError("--sample goes with --quiz, and --report without it. `vsx score` reports on a quiz.")
    source = Location.of(questions)
    if not source.is_local and not (quiz and folder):
        raise VsxError(f"{questions} is not on this machine. Copy it here or, for a quiz, pass --folder.")
    folder = folder or Path(source.uri).with_suffix(".review")
    name = reviewer or getpass.getuser()
    file = file_of(name, folder / ("quiz" if quiz else "verdicts"))
    image_store = ImageStore(Location.of(folder / "store"), Sensors.from_file(sensors))

    def announce(address: str) -> None:
        typer.echo(f"Open {address}\nEverything is saved as you go, in {file}. Stop with Ctrl-C.")

    if quiz:
        from vsx_ray.build.review.pages import QuizPage
        from vsx_ray.build.review.quiz import Quiz
        from vsx_ray.build.review.server import serve
        from vsx_ray.config.evaluation import BenchmarkSource

        sitting = Quiz(BenchmarkSource(data=questions, limit=sample), image_store, file)
        image_store.save()
        serve(lambda: QuizPage(sitting), port, announce)
        typer.echo(f"{sitting.done():,} of {len(sitting.items):,} answered.")
        typer.echo(f"Next: vsx score {shlex.quote(str(file))}")
        return

    from vsx_ray.build.review.outcome import Outcome

    outcome = Outcome(Path(source.uri), file.parent, image_store, min_reviewers)
    image_store.save()
    if not report:
        from vsx_ray.build.review.pages import ReviewPage
        from vsx_ray.build.review.server import serve

        review = Review(outcome.questions, file)
        outcome.update()
        serve(lambda: ReviewPage(review, outcome.update), port, announce)
    typer.echo("\n".join(outcome.update()))
