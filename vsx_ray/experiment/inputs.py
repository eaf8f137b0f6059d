"""A sweep's models, training sets and benchmarks, each read and checked once."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from vsx_ray.config.cells import Recipe
from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.config.model import ModelSettings
from vsx_ray.config.schema import SweepFile
from vsx_ray.data.leaks import find_leaks
from vsx_ray.data.library import Library
from vsx_ray.data.questions import read_questions
from vsx_ray.data.record import Question
from vsx_ray.data.sampling import Example, sample
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.benchmark import Benchmark, load_benchmark
from vsx_ray.models.source import Source, resolve
from vsx_ray.storage import Location
from vsx_ray.training.job import data_hash

SYNTHETIC = "synthetic://"


class Inputs:
    def __init__(self, file: SweepFile) -> None:
        self.output = Location.of(file.output)
        self.cache = self.output / "cache"
        self.library = Library(self.cache, Sensors(file.sensors))
        self.notes: list[str] = []
        self.synthetic = False
        self._known: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            try:
                self._known[key] = make()
            except VsxError as error:
                self._known[key] = error
        if isinstance(self._known[key], VsxError):
            raise self._known[key]
        return self._known[key]

    def model(self, settings: ModelSettings) -> Source:
        key = ("model", settings.name, settings.revision, bool(settings.endpoint))
        return replace(self.once(key, lambda: resolve(settings, self.cache)), settings=settings)

    def benchmark(self, name: str, source: BenchmarkSource) -> Benchmark:
        def load() -> Benchmark:
            benchmark = load_benchmark(
                name, source.model_copy(update={"data": self._file(source.data)}), self.library
            )
            self.synthetic |= any(item.id.startswith("synthetic-") for item in benchmark.items)
            return benchmark

        return self.once(("benchmark", name, source), load)

    def examples(self, recipe: Recipe) -> tuple[list[Example], str]:
        """What a cell trains on, and its hash."""
        train = recipe.train
        questions = self._questions(train.data)
        # SFT learns nothing from a negative, but the curves of the paper's Fig. 6 need one to be watched.
        k = train.k or int(all(question.negatives for question in questions))

        def draw() -> tuple[list[Example], str]:
            examples = sample(questions, train.n, k, train.seed)
            return examples, data_hash(examples)

        return self.once(("examples", train.data, train.n, k, train.seed), draw)

    def refuse_leaks(self, data: str, benchmark: Benchmark) -> None:
        def check() -> None:
            pictures = [question.picture for question in self._questions(data)]
            leaks = find_leaks(self.library, pictures, benchmark.pictures)
            if leaks.same:
                pairs = some([f"{train.file} = {test.file}" for train, test in leaks.same], 5)
                raise VsxError(
                    f"{len(leaks.same)} training images are also in the benchmark {benchmark.name}, which "
                    f"would inflate its scores: {pairs}. Remove them from {data}; `vsx check` lists them all."
                )
            if leaks.similar:
                count = len({train for train, _ in leaks.similar})
                self.notes.append(
                    f"{count} training images have a near-duplicate in {benchmark.name}; `vsx check` lists them."
                )

        self.once(("leaks", data, benchmark.name, benchmark.source), check)

    def _questions(self, data: str) -> list[Question]:
        def read() -> list[Question]:
            questions = read_questions(self._file(data), self.library)
            self.synthetic |= any(question.id.startswith("synthetic-") for question in questions)
            return questions

        return self.once(("questions", data), read)

    def _file(self, data: str) -> str:
        if not data.startswith(SYNTHETIC):
            return data
        from vsx_ray.build.synthetic import generate

        return generate(data, self.cache / "synthetic").uri
