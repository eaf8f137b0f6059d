"""`vsx predict`: some questions about many images, to one file."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import tee

from vsx_ray import progress
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.errors import VsxError
from vsx_ray.prediction.answering import Answer, Answerer
from vsx_ray.prediction.images import InputImage, images_in, paired
from vsx_ray.prediction.journal import Journal
from vsx_ray.prediction.output import Output, image_columns
from vsx_ray.prediction.predictor import Predictor
from vsx_ray.prediction.questions import (
    OWN_LAYOUT,
    Query,
    benchmark_queries,
    is_benchmark,
    read_queries,
    typed_item,
)
from vsx_ray.storage import Location

_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class Inputs:
    # Files, folders or patterns, and folders with each one's further images.
    images: Sequence[str] = ()
    paired_with: Sequence[str] = ()
    sensors: Sequence[str] = ()
    # Typed questions, which all have these options, or else a file of questions.
    questions: Sequence[str] = ()
    options: Sequence[str | float] = ()
    questions_file: str | None = None


@dataclass
class Summary:
    """What a prediction wrote."""

    output: str
    rows: int = 0
    # Rows with an `error`, and the first few causes.
    failed: int = 0
    errors: list[str] = field(default_factory=list)
    # Rows whose reply names no option, and those whose reply the token limit ended.
    unanswered: int = 0
    cut_off: int = 0

    def count(self, answer: Answer) -> None:
        self.rows += 1
        self.failed += bool(answer.error)
        self.unanswered += answer.answer is None and not answer.error
        self.cut_off += bool(answer.cut_off)
        if answer.error and answer.error not in self.errors and len(self.errors) < _ERRORS_SHOWN:
            self.errors.append(answer.error)
            progress.say(f"Not asked: {answer.error}")


def predict(predictor: Predictor, inputs: Inputs, output: Output) -> Summary:
    setup, file = predictor.setup, inputs.questions_file
    if bool(file) == bool(inputs.questions) or (file and inputs.options):
        raise VsxError("Give --question, with any --option, or else a file of them with --questions.")
    with tempfile.TemporaryDirectory(prefix="vsx-predict-") as scratch:
        layout, as_scored = OWN_LAYOUT, bool(file and is_benchmark(file))
        if file and as_scored:
            layout, queries = benchmark_queries(file, setup, inputs.sensors, Location.of(scratch))
        elif file:
            queries = read_queries(file, setup, inputs.sensors, Location.of(scratch))
        else:
            queries = [Query(typed_item(question, inputs.options)) for question in inputs.questions]
        for_all = [query for query in queries if not query.images and not as_scored]
        own = [query for query in queries if query.images or as_scored]
        shown = _images(predictor, inputs, bool(for_all))

        is_open = {query.item.kind == "open" for query in queries}
        choices = setup.for_choices() if False in is_open else None
        free = setup.for_free_replies(as_scored) if True in is_open else None
        images = max(map(len, [*shown[:1], *(query.images for query in own)]))
        columns = _columns(images, bool(file), len(queries) > 1, choices, free)
        progress.say(_description(predictor, choices))

        summary, key = Summary(output.file.uri), predictor.key()
        with output.writing(columns) as rows, closing(Journal(output.state / key)) as journal:
            answerer = Answerer(predictor.model, choices, free, layout, journal)
            places, placed = tee(_by_image(for_all, shown, own))
            answers = answerer.answers((query for _, query in placed), len(for_all) * len(shown) + len(own))
            for answer, (place, _) in zip(answers, places, strict=True):
                rows.add(place, answer)
                summary.count(answer)
    return summary


def _images(predictor: Predictor, inputs: Inputs, are_needed: bool) -> list[tuple[InputImage, ...]]:
    if are_needed and not inputs.images:
        raise VsxError("Name the images to ask about: files, folders or patterns.")
    if not are_needed and (inputs.images or inputs.paired_with):
        raise VsxError(f"Every question in {inputs.questions_file} has its own images, so name no others.")
    first = list({one.source: one for given in inputs.images for one in images_in(given)}.values())
    columns = [first, *(paired(first, folder) for folder in inputs.paired_with)]
    return [predictor.with_displays(images, inputs.sensors) for images in zip(*columns, strict=True)]


def _by_image(
    for_all: Sequence[Query], shown: Sequence[tuple[InputImage, ...]], own: Sequence[Query]
) -> Iterator[tuple[int, Query]]:
    """Each query with its place in the output, and with those about the same images side by side."""
    yield from enumerate(Query(query.item, images) for images in shown for query in for_all)
    together = defaultdict(list)
    for place, query in enumerate(own, len(for_all) * len(shown)):
        together[query.images].append((place, query))
    for same in together.values():
        yield from same


def _columns(
    images: int, from_file: bool, several: bool, choices: EvalSettings | None, free: EvalSettings | None
) -> list[str]:
    writes_choices = choices is not None and choices.protocol == "generate"
    wanted = {
        "id": from_file,
        "question": from_file or several,
        "answer": True,
        "probability": choices,
        "probabilities": choices,
        "reply": writes_choices,
        "cut_off": writes_choices or free,
        "error": True,
    }
    return [*image_columns(images), *(name for name, is_wanted in wanted.items() if is_wanted)]


def _description(predictor: Predictor, choices: EvalSettings | None) -> str:
    model = predictor.setup.model
    parts = [f"Base {model.name}", f"quantization {model.quantization}"]
    if choices:
        keys = ["protocol", "order", *["max_new_tokens", "reading"] * (choices.protocol == "generate")]
        parts += [f"{key} {getattr(choices, key)}" for key in keys]
    return ", ".join(parts) + "."
