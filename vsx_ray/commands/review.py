"""`vsx review`."""

import getpass
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vsx_ray.errors import VsxError

if TYPE_CHECKING:
    from vsx_ray.build.review.quiz import Quiz
    from vsx_ray.build.review.review import Review
    from vsx_ray.build.review.server import PageServer


def command(
    questions: Annotated[str, typer.Argument(help="A question file or, with --quiz, any benchmark.")],
    reviewer: Annotated[
        str | None, typer.Option(help="Whose verdicts these are.", show_default="your login")
    ] = None,
    quiz: Annotated[bool, typer.Option("--quiz", help="Answer the questions, for a human baseline.")] = False,
    sample: Annotated[
        int | None, typer.Option(help="Quiz on this many, the same for everyone. Remembered.", min=1)
    ] = None,
    report: Annotated[
        bool, typer.Option("--report", help="Only print agreement and disputes, and write the accepted set.")
    ] = False,
    disputed: Annotated[
        bool, typer.Option("--disputed", help="Open on the first disputed question.")
    ] = False,
    unblind: Annotated[
        bool, typer.Option("--unblind", help="See the others' verdicts although you have not finished.")
    ] = False,
    min_reviewers: Annotated[
        int | None, typer.Option(help="How many must accept a question. Remembered.", min=1, show_default="1")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(help="Where verdicts and answers are kept.", show_default="NAME.review")
    ] = None,
    sensors: Annotated[
        str | None, typer.Option(help="A YAML file with a `sensors:` block. Remembered.")
    ] = None,
    sensor: Annotated[str | None, typer.Option(help="The sensor of rows that name none. Remembered.")] = None,
    image_root: Annotated[
        str | None, typer.Option(help="The folder that image paths start from. Remembered.")
    ] = None,
    text_only: Annotated[
        Literal["refuse", "skip"] | None,
        typer.Option(
            help="What becomes of a conversation without an image. Remembered.", show_default="refuse"
        ),
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1.", show_default="any free one")
    ] = 0,
) -> None:
    """Accept, edit or reject questions by keyboard on a local page, or take them as a quiz."""
    from vsx_ray.build.review.folder import FolderOptions, Remembered, file_of, sole_writer
    from vsx_ray.config.evaluation import BenchmarkSource
    from vsx_ray.data.image_store import ImageStore
    from vsx_ray.data.sensors import Sensors
    from vsx_ray.storage import Location

    if quiz and (report or disputed or unblind or min_reviewers):
        raise VsxError(
            "--report, --disputed, --unblind and --min-reviewers do not go with --quiz. "
            "`vsx score` reports on a quiz."
        )
    if sample and not quiz:
        raise VsxError("--sample goes with --quiz.")
    source = Location.of(questions)
    if not source.is_local and not (quiz and folder):
        raise VsxError(f"{questions} is not on this machine. Copy it here or, for a quiz, pass --folder.")
    # Now, so that a mistyped name leaves no folder behind.
    if source.is_local and not Location.of(questions.removesuffix("/*")).exists():
        raise VsxError(f"{questions} does not exist.")
    folder = folder or Path(source.uri).with_suffix(".review")
    file = file_of(reviewer or getpass.getuser(), folder / ("quiz" if quiz else "verdicts"))

    reading = {"sensor": sensor, "image_root": image_root, "text_only": text_only}
    given = reading | {"sensors": sensors, "min_reviewers": min_reviewers}
    options = FolderOptions(folder)
    values = options.completed(given)
    where = BenchmarkSource(data=questions, **{name: values[name] for name in reading if values[name]})
    image_store = ImageStore(Location.of(folder / "store"), Sensors.from_file(values["sensors"]))

    with nullcontext() if report else sole_writer(file):
        if quiz:
            from vsx_ray.build.review.quiz import Quiz

            own = Remembered.of_reviewer(file)
            sitting = Quiz(where.model_copy(update={"limit": sample or own.get("sample")}), image_store, file)
            image_store.save()
            own.keep(sample=sample)
            options.remember(given)
            _take_quiz(sitting, port)
            return

        from vsx_ray.build.review.outcome import Outcome
        from vsx_ray.build.review.review import Review

        outcome = Outcome(where, file.parent, image_store, options)
        image_store.save()
        options.remember(given)
        outcome.update()
        # Whoever only asks for the report, under a login that has judged nothing, is not a reviewer.
        is_onlooker = report and not reviewer and not Review(outcome, file).verdicts
        review = Review(outcome, file, unblind or is_onlooker)
        if report:
            _report(review)
        else:
            _review(review, port, disputed)


def _serve(server: PageServer, file: Path) -> None:
    server.stop_with_terminal()
    typer.echo(f"Open {server.address}\nEverything is saved as you go, in {file}. Stop with Ctrl-C.")
    server.run()


def _take_quiz(quiz: Quiz, port: int) -> None:
    from vsx_ray.build.review.quiz_page import quiz_server

    _serve(quiz_server(quiz, port), quiz.file)
    typer.echo(f"{quiz.done():,} of {len(quiz.items):,} answered.")
    scoring = f"Next: vsx score {shlex.quote(str(quiz.file))}"
    typer.echo("Run the same command to go on." if quiz.current() else scoring)


def _review(review: Review, port: int, disputed: bool) -> None:
    from vsx_ray.build.review.review_page import review_server
    from vsx_ray.build.review.summary import summary

    if disputed and not review.may_see_others():
        raise VsxError(
            f"{review.name} has judged {review.done():,} of {review.end:,} questions, and disputes show the "
            "others' verdicts. Finish first, or pass --unblind."
        )
    _serve(review_server(review, port, disputed), review.file)
    review.outcome.update()
    typer.echo("\n".join(summary(review)))
    if review.disputes():
        typer.echo("To list the disputes, add --report. To go through them, add --disputed.")


def _report(review: Review) -> None:
    from vsx_ray.build.review.summary import dispute_lines, summary

    typer.echo("\n".join(summary(review)))
    if disputes := review.disputes():
        typer.echo("\nDisputed:")
        for index in disputes:
            typer.echo("\n".join([*dispute_lines(review.outcome, index), ""]))
        typer.echo("To go through them, run this with --disputed in place of --report, and your --reviewer.")
    elif not review.may_see_others() and review.outcome.reviewers.keys() - {review.name}:
        typer.echo("To see them all the same, pass --unblind.")
