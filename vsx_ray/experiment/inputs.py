"""A sweep's models, training sets and benchmarks, each read and checked once."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from vsx_ray.build.synthetic import MADE_BY, SCHEME, generate, has_generated_rows
from vsx_ray.config.cells import Cell, Recipe
from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.schema import SweepFile
from vsx_ray.config.sources import DataSource
from vsx_ray.config.train import TrainSettings
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.leaks import find_leaks, scenes
from vsx_ray.data.questions import inspect_questions
from vsx_ray.data.record import Picture, Question
from vsx_ray.data.sampling import Example, hold_out, sample, scored_negatives
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import MissingInput, VsxError, some
from vsx_ray.evaluation.benchmark import Benchmark, load_benchmark
from vsx_ray.evaluation.layouts import questions as question_file
from vsx_ray.evaluation.validation import Validation
from vsx_ray.models.source import Source, resolve
from vsx_ray.storage import Location
from vsx_ray.training.formats import check_choices
from vsx_ray.training.job import data_hash

Sources = tuple[DataSource, ...]


class _Side(NamedTuple):
    """One of two sets of pictures that must be kept apart."""

    role: str
    name: str
    data: str
    pictures: list[Picture]


def all_of[T](steps: Iterable[Callable[[], T]]) -> list[T]:
    """Each step's result. A missing input is raised last, so that it hides no fault in the others."""
    results, missing = [], []
    for step in steps:
        try:
            results.append(step())
        except MissingInput as error:
            missing.append(error)
    if missing:
        raise missing[0]
    return results


class Inputs:
    def __init__(self, file: SweepFile) -> None:
        self.output = Location.of(file.output)
        self.cache = self.output / "cache"
        self.image_store = ImageStore(self.cache, Sensors(file.sensors))
        self.notes: list[str] = []
        self._synthetic: set[str] = set()
        self._near_training: dict[BenchmarkSource, set[str]] = {}
        self._known: dict[Hashable, Any] = {}

    @property
    def synthetic(self) -> bool:
        """Whether any data read so far comes from the scene generator."""
        return bool(self._synthetic)

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            try:
                self._known[key] = make()
            except VsxError as error:
                self._known[key] = error
        if isinstance(self._known[key], VsxError):
            raise self._known[key]
        return self._known[key]

    def check(self, cell: Cell) -> None:
        """Reads all that a cell needs."""
        benchmarks = cell.eval.benchmarks.items()
        checks: list[Callable[[], object]] = [partial(self.benchmark, *one) for one in benchmarks]
        checks.append(partial(self.model, cell.model))
        if cell.recipe:
            train = cell.recipe.train
            checks += [partial(self.examples, cell.recipe), partial(self.validation, train, cell.eval)]
            checks += [
                partial(self._check_training, data, *one) for data in train.sources for one in benchmarks
            ]
            for held in train.validation_sources:
                checks += [partial(self._check_validation, held, data) for data in train.sources]
                checks += [partial(self._check_selection, held, *one) for one in benchmarks]
        all_of(checks)

    def model(self, settings: ModelSettings) -> Source:
        key = ("model", settings.name, settings.revision, settings.trust_remote_code, bool(settings.endpoint))
        return replace(self.once(key, lambda: resolve(settings, self.cache)), settings=settings)

    def benchmark(self, name: str, source: BenchmarkSource) -> Benchmark:
        def load() -> Benchmark:
            file = self._file(source.data)
            benchmark = load_benchmark(name, source.model_copy(update={"data": file}), self.image_store)
            if benchmark.layout == question_file.LAYOUT.name and has_generated_rows(file, source.split):
                self._synthetic.add(file)
            self.note(*benchmark.notes)
            return benchmark

        return self.once(("benchmark", name, source), load)

    def examples(self, recipe: Recipe) -> tuple[list[Example], str]:
        """What a cell trains on, and its hash."""
        train = recipe.train
        share = train.validation if isinstance(train.validation, float) else None

        def draw() -> tuple[list[Example], str]:
            questions = self._split(train.sources, share)[0] if share else self._joined(train.sources)
            k, lettered = scored_negatives(train.k, questions), train.format == "choices"
            examples = sample(
                questions, train.n, k, train.seed, after_hold_out=bool(share), keep_all=lettered
            )
            if lettered:
                check_choices(examples)
            return examples, data_hash(examples)

        return self.once(("examples", train.sources, share, train.n, train.k, train.seed, train.format), draw)

    def validation(self, train: TrainSettings, settings: EvalSettings) -> Validation | None:
        if train.validation is None:
            return None
        held = train.validation if isinstance(train.validation, float) else train.validation_sources

        def make() -> Validation:
            questions = self._split(train.sources, held)[1] if isinstance(held, float) else self._joined(held)
            validation = Validation(questions, settings, train.format)
            validation.content()  # refuses rows that cannot be asked
            return validation

        return self.once(("validation", train.sources, held, train.format, settings.model_dump_json()), make)

    def lookalikes(self, benchmark: Benchmark) -> dict[str, str]:
        """For each of its pictures' keys, the lowest key among that picture's look-alikes.

        In a question file, the pictures of one question count as such too: they show one scene.
        """

        def group() -> dict[str, str]:
            if benchmark.layout == question_file.LAYOUT.name:
                return scenes(self.image_store, (item.pictures for item in benchmark.items))
            return scenes(self.image_store, ([picture] for picture in benchmark.pictures))

        return self.once(("lookalikes", benchmark.source), group)

    def near_training(self, benchmark: Benchmark) -> set[str]:
        """The keys of its pictures with a near-copy in any training source of the sweep.

        They are the same for every cell and its base, so that their scores without them can be compared.
        """
        return self._near_training.get(benchmark.source, set())

    def _check_training(self, data: DataSource, name: str, source: BenchmarkSource) -> None:
        def check() -> None:
            benchmark = self.benchmark(name, source)
            training, tested = self._side("training", data), _benchmark_side(benchmark)
            if self._keep_apart(training, tested, "which would inflate its scores"):
                # Each picture of the first argument is in one pair.
                pairs = find_leaks(self.image_store, tested.pictures, training.pictures).similar
                self._near_training.setdefault(benchmark.source, set()).update(one.key for one, _ in pairs)

        self.once(("training leaks", data, name, source), check)

    def _check_validation(self, held: DataSource, data: DataSource) -> None:
        def check() -> None:
            training = self._side("training", data)._replace(name=f"the training data {data}")
            self._keep_apart(self._side("validation", held), training, "so they are not held out")

        self.once(("validation leaks", held, data), check)

    def _check_selection(self, held: DataSource, name: str, source: BenchmarkSource) -> None:
        def check() -> None:
            tested = _benchmark_side(self.benchmark(name, source))
            self._keep_apart(
                self._side("validation", held), tested, "so its questions would choose the adapter"
            )

        self.once(("selection leaks", held, name, source), check)

    def _keep_apart(self, ours: _Side, theirs: _Side, harm: str) -> bool:
        """Refuses equal pictures. Notes near-copies, and returns whether there are any."""
        leaks = find_leaks(self.image_store, ours.pictures, theirs.pictures)
        if leaks.same:
            pairs = some([f"{one.file} = {other.file}" for one, other in leaks.same], 5)
            where = f"the benchmark {theirs.name}" if theirs.role == "benchmark" else theirs.name
            raise VsxError(
                f"{len(leaks.same)} {ours.role} images are also in {where}, {harm}: {pairs}. "
                f"Remove them from {ours.name}; `vsx check` lists them all."
            )
        # Generated scenes are drawn independently, and look alike only because they are so simple.
        if not leaks.similar or {ours.data, theirs.data} <= self._synthetic:
            return False
        self.note(
            f"{len(leaks.similar)} {ours.role} images have a near-duplicate in {theirs.name}; "
            "`vsx check` lists them."
        )
        return True

    def _side(self, role: str, source: DataSource) -> _Side:
        pictures = [picture for question in self._questions(source) for picture in question.pictures]
        return _Side(role, str(source), self._file(source.data), pictures)

    def note(self, *notes: str) -> None:
        self.notes += [note for note in notes if note not in self.notes]

    def _split(self, sources: Sources, share: float) -> tuple[list[Question], list[Question]]:
        return self.once(
            ("split", sources, share), lambda: hold_out(self._joined(sources), share, self.image_store)
        )

    def _joined(self, sources: Sources) -> list[Question]:
        def join() -> list[Question]:
            files, names = all_of(partial(self._questions, one) for one in sources), list(map(str, sources))
            if len(set(names)) < len(names):
                names = [f"{name} (source {number})" for number, name in enumerate(names, 1)]
            return [replace(one, origin=name) for name, own in zip(names, files, strict=True) for one in own]

        return self._questions(sources[0]) if len(sources) == 1 else self.once(("joined", sources), join)

    def _questions(self, source: DataSource) -> list[Question]:
        def read() -> list[Question]:
            file = self._file(source.data)
            findings = inspect_questions(source.model_copy(update={"data": file}), self.image_store)
            findings.raise_any()
            self.note(*findings.notes)
            if any(extras.get("made_by") == MADE_BY for extras in findings.extras):
                self._synthetic.add(file)
            return findings.questions

        return self.once(("questions", source), read)

    def _file(self, data: str) -> str:
        if not data.startswith(SCHEME):
            return data
        return self.once(("generated", data), lambda: generate(data, self.cache / "synthetic").uri)


def _benchmark_side(benchmark: Benchmark) -> _Side:
    return _Side("benchmark", benchmark.name, benchmark.source.data, benchmark.pictures)
