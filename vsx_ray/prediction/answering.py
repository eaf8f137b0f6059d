"""From questions about images to answers, with evaluation's own requests and grading, a batch at a time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import TYPE_CHECKING

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.sensors import Display
from vsx_ray.data.cells import well_formed
from vsx_ray.data.image_store import THREADS
from vsx_ray.data.images import READER_VERSION, read_file, render_content
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.grading import grade
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.protocols import Reply, Request, answer, label_probabilities, requests
from vsx_ray.evaluation.reading.markup import without_thinking
from vsx_ray.identity import pixel_memo_key, request_key
from vsx_ray.prediction.images import InputImage
from vsx_ray.prediction.journal import Journal
from vsx_ray.prediction.questions import OWN_LAYOUT, Query
from vsx_ray.progress import Counter
from vsx_ray.storage import Location, digest

if TYPE_CHECKING:
    from vsx_ray.models.local import LocalModel

# Images that are read together. A GPU is asked about all of them at once.
_BATCH = 64
# A CPU gains nothing from more, and what it has answered is kept sooner.
_ASKED_ON_A_CPU = 8


@dataclass(frozen=True)
class Answer:
    images: tuple[str, ...]
    question: str
    # The chosen option, or without options the reply. None if the reply names no option, or with `error`.
    answer: str | None = None
    # That of `answer`, and that of each option. docs/predict.md says what they mean under each protocol.
    probability: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    # What the model wrote, where it wrote anything, and whether the token limit ended that.
    reply: str | None = None
    cut_off: bool | None = None
    # Why the question could not be asked.
    error: str | None = None
    # The question's id, if it comes from a file.
    id: str = ""


@dataclass
class _Entry:
    """A query on its way to an answer."""

    query: Query
    item: Item
    # By key. The first gives the answer, and the last the probabilities.
    requests: dict[str, Request] = field(default_factory=dict)
    error: str | None = None


class Answerer:
    """`model` is called only once there is something to ask. A kind of question that is not asked needs no settings."""

    def __init__(
        self,
        model: Callable[[], LocalModel],
        choices: EvalSettings | None,
        free: EvalSettings | None,
        layout: str = OWN_LAYOUT,
        journal: Journal | None = None,
    ) -> None:
        self._model, self._choices, self._free = model, choices, free
        self._layout, self._journal = layout, journal
        self._has_worked = False

    def answers(self, queries: Iterable[Query], total: int | None = None) -> Iterator[Answer]:
        """In the order given. Put one image's queries side by side, and it is read and encoded once."""
        self._counter = Counter("Answering", "questions", total)
        groups = (list(same) for _, same in groupby(queries, lambda query: query.images))
        with ThreadPoolExecutor(THREADS) as self._pool:
            while batch := [query for group in islice(groups, _BATCH) for query in group]:
                with tempfile.TemporaryDirectory(prefix="vsx-predict-") as scratch:
                    done = self._batch(batch, Location.of(scratch))
                yield from done

    def _batch(self, queries: Sequence[Query], scratch: Location) -> list[Answer]:
        images = list(dict.fromkeys(image for query in queries for image in query.images))
        pictures = dict(zip(images, self._pool.map(lambda one: _picture(one, scratch), images), strict=True))
        entries = [self._entry(query, number, pictures) for number, query in enumerate(queries)]
        keys = [key for entry in entries for key in entry.requests]
        replies = self._journal.find(keys) if self._journal else {}
        self._has_worked |= bool(replies)

        missing = [entry for entry in entries if entry.requests.keys() - replies.keys()]
        unseen = list(dict.fromkeys(image for entry in missing for image in entry.query.images))
        faults = dict(
            zip(unseen, self._pool.map(lambda one: _fault(one, pictures[one]), unseen), strict=True)
        )
        for entry in missing:
            entry.error = next(filter(None, map(faults.get, entry.query.images)), None)
        missing = [entry for entry in missing if not entry.error]
        self._counter.advance(len(entries) - len(missing))

        groups = [list(same) for _, same in groupby(missing, lambda entry: entry.query.images)]
        size = _BATCH if groups and self._model().model.device.type == "cuda" else _ASKED_ON_A_CPU
        for start in range(0, len(groups), size):
            with self._model().features.transient(scratch / "features"):
                self._ask_each(groups[start : start + size], replies)
            self._counter.advance(sum(map(len, groups[start : start + size])))
        if missing and not self._has_worked:
            # Then the fault is the question's or the model's, and every further image would fail too.
            raise VsxError(missing[0].error)
        return self._read(entries, replies)

    def _entry(self, query: Query, number: int, pictures: Mapping[InputImage, Picture | VsxError]) -> _Entry:
        own = [pictures[image] for image in query.images]
        shown = tuple(one for one in own if isinstance(one, Picture))
        # Messages name a prompt by its id, which has to be the only one in its batch.
        name = f"{query.item.id or (query.images[0].name if query.images else '')} (question {number + 1})"
        entry = _Entry(query, replace(query.item, id=name, unit=name, group=name, pictures=shown))
        if len(shown) < len(own):
            entry.error = next(str(one) for one in own if isinstance(one, VsxError))
            return entry
        settings = self._free if entry.item.kind == "open" else self._choices
        assert settings
        ways = [settings]
        if entry.item.kind != "open" and settings.protocol == "generate":
            ways.append(settings.model_copy(update={"protocol": "letter"}))
        asked = [request for way in ways for request in requests(self._benchmark([entry], way), way)]
        entry.requests = {request_key(request): request for request in asked}
        return entry

    def _benchmark(self, entries: Sequence[_Entry], settings: EvalSettings) -> Benchmark:
        items = tuple(entry.item for entry in entries)
        return Benchmark("predict", self._layout, settings.benchmarks[""], items)

    def _ask_each(self, groups: Sequence[Sequence[_Entry]], replies: dict[str, Reply]) -> None:
        """Together if it can. An image that the model cannot take, such as an overlong one, fails by itself."""
        entries = [entry for group in groups for entry in group]
        wanted = {key: one for entry in entries for key, one in entry.requests.items() if key not in replies}
        # Replies first, since the likelihoods of their prompts then come with them.
        keys = sorted(wanted, key=lambda key: -wanted[key].max_new_tokens)
        model = self._model()
        from vsx_ray.models.one_reading import OneReading

        reading = OneReading(model, [one.continuations for one in wanted.values() if one.candidates])
        try:
            model.prepare(picture for request in wanted.values() for picture in request.prompt.pictures)
            new = dict(zip(keys, answer(reading, [wanted[key] for key in keys]), strict=True))
        except (VsxError, ValueError) as error:
            if len(groups) == 1:
                for entry in entries:
                    entry.error = str(error)
                return
        else:
            replies |= new
            self._has_worked = True
            if self._journal and new:
                self._journal.add(new)
            return
        for group in groups:
            self._ask_each([group], replies)

    def _read(self, entries: Sequence[_Entry], replies: Mapping[str, Reply]) -> list[Answer]:
        own = {one.item.id: [replies[key] for key in one.requests] for one in entries if not one.error}
        labels: dict[str, str] = {}
        if chosen := [entry for entry in entries if not entry.error and entry.item.kind != "open"]:
            assert self._choices
            firsts = {name: found[0] for name, found in own.items()}
            graded = grade(self._benchmark(chosen, self._choices), self._choices, firsts)
            labels = graded.set_index("id")["predicted"].dropna().to_dict()

        def read(entry: _Entry) -> Answer:
            item, names = entry.item, tuple(image.name for image in entry.query.images)
            result = Answer(names, item.question, error=entry.error, id=entry.query.item.id)
            if entry.error:
                return result
            first, last = own[item.id][0], own[item.id][-1]
            if not first.scores:
                result = replace(result, reply=well_formed(first.text), cut_off=first.cut_off)
            if item.kind == "open":
                return replace(result, answer=without_thinking(well_formed(first.text)).strip())
            assert self._choices
            protocol = "text" if self._choices.protocol == "text" else "letter"
            shares, label = label_probabilities(item, protocol, last.scores), labels.get(well_formed(item.id))
            texts = {name: text or name for name, text in item.choices.items()}
            return replace(
                result,
                answer=texts.get(label or ""),
                probability=shares.get(label or ""),
                probabilities={texts[name]: share for name, share in shares.items()},
            )

        return list(map(read, entries))


def _picture(image: InputImage, scratch: Location) -> Picture | VsxError:
    """Keyed by the file's content and its rule, so that an image with stored replies is never decoded."""
    source, display = image.source, image.display or Display()
    if isinstance(source, VsxError):
        return source
    try:
        content = source if isinstance(source, bytes) else read_file(source)
    except VsxError as error:
        return VsxError(str(error))
    content_hash = digest(content)
    if isinstance(source, bytes) or not source.is_local:
        source = scratch / content_hash
        source.write(content)
    return Picture(source, display, pixel_memo_key(READER_VERSION, content_hash, display), content_hash)


def _fault(image: InputImage, picture: Picture | VsxError) -> str | None:
    assert isinstance(picture, Picture)
    try:
        note = render_content(read_file(picture.file), picture.display, image.name).note
    except VsxError as error:
        return str(error)
    if image.display is None and not note.startswith("8-bit"):
        return f"{image.name} holds raw readings, and the adapter has no display rule. Give --sensor."
    return None
