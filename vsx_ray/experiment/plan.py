"""Each cell's training and evaluations, by content, and which of them are still to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from vsx_ray.config.cells import Cell
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.load import Sweep
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.grading import open_scoring
from vsx_ray.evaluation.protocols import Request, requests
from vsx_ray.evaluation.shards import Shard, cut, disjoint
from vsx_ray.evaluation.stored import StoredReplies
from vsx_ray.experiment.given_adapters import continued, evaluated_adapter
from vsx_ray.experiment.inputs import Inputs, all_of
from vsx_ray.identity import evaluation_key, graded_key, model_key, request_key
from vsx_ray.models.outside_adapter import OutsideAdapter
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A benchmark as it is put to a model. Cells share these."""

    name: str
    benchmark: Benchmark
    blind: bool
    requests: list[Request]
    # How its open questions are scored, from `grading.open_scoring`.
    scoring: Sequence[tuple[str, str, str, str]] = ()

    @cached_property
    def by_id(self) -> dict[str, Request]:
        return {request.id: request for request in self.requests}

    @cached_property
    def request_keys(self) -> dict[str, str]:
        return {request.id: request_key(request) for request in self.requests}

    @cached_property
    def shards(self) -> list[Shard]:
        return [Shard.of(group) for group in cut(self.requests)]

    @cached_property
    def key(self) -> str:
        return evaluation_key(cut(self.requests))

    @cached_property
    def graded_key(self) -> str:
        labels = [(one.id, one.sensor, one.task, one.answer) for one in self.benchmark.items]
        return graded_key(self.key, [*labels, *self.scoring])


@dataclass(frozen=True)
class CellPlan:
    cell: Cell
    source: Source
    training: TrainingJob | None
    evaluations: list[Evaluation]
    # Between them they hold each of the evaluations' requests once.
    shards: list[Shard]
    output: Location
    outside: OutsideAdapter | None = None

    @property
    def adapter(self) -> Location | None:
        """The folder that workers load its adapter from."""
        return self.training.adapter if self.training else self.outside.copy if self.outside else None

    @property
    def given_adapter(self) -> OutsideAdapter | None:
        """The one that it evaluates, or that its training continues from."""
        return self.training.init if self.training else self.outside

    @property
    def answerer(self) -> str:
        """Names the model with its adapter, also before that is trained."""
        return _answerer(self.source, self.training, self.outside)

    @property
    def request_count(self) -> int:
        return sum(len(shard.requests) for shard in self.shards)

    @cached_property
    def replies(self) -> Location:
        """The folder of its replies. An adapter's is named after its weights, so it must be trained first."""
        return self.training.replies() if self.training else self.output / "evaluations" / self.answerer

    def is_trained(self) -> bool:
        return self.training is None or self.training.record() is not None

    def stored_replies(self) -> StoredReplies:
        return StoredReplies(self.replies, self.shards, [one.by_id for one in self.evaluations])

    def missing_shards(self) -> list[Shard]:
        """What is left of each shard without the requests that have a stored reply."""
        return self.stored_replies().missing_shards() if self.is_trained() else self.shards


@dataclass
class Plan:
    sweep: Sweep
    inputs: Inputs
    cells: list[CellPlan] = field(default_factory=list)

    @classmethod
    def of(cls, sweep: Sweep) -> Plan:
        """Reads and checks all data. Nothing is trained unless every cell's is sound."""
        inputs = Inputs(sweep.file)
        try:
            return cls(sweep, inputs, all_of(partial(plan_cell, cell, inputs) for cell in sweep.cells))
        finally:
            inputs.image_store.save()

    @property
    def folder(self) -> Location:
        return self.inputs.output / self.sweep.file.name


def plan_cell(cell: Cell, inputs: Inputs) -> CellPlan:
    """Raises MissingInput only if nothing is wrong with the inputs that are here."""
    inputs.check(cell)
    evaluations = _evaluations(cell.eval, inputs)
    source = inputs.model(cell.model)
    if cell.model.endpoint and any(request.candidates for one in evaluations for request in one.requests):
        raise VsxError(
            f"{source.name} is served at an endpoint, which gives no likelihoods. Use protocol: generate."
        )
    training = outside = init = None
    if cell.adapter:
        outside = evaluated_adapter(cell, source, [one.benchmark for one in evaluations], inputs)
    elif cell.recipe and cell.recipe.train.init_adapter:
        cell, init = continued(cell, source, inputs)
    if cell.recipe:
        examples, data_hash = inputs.examples(cell.recipe)
        validation = inputs.validation(cell.recipe.train, cell.eval)
        training = TrainingJob(
            source,
            cell.recipe,
            examples,
            data_hash,
            cell.resources,
            inputs.output,
            validation,
            cell.eval.order,
            init=init,
        )
    shards = _shards(_answerer(source, training, outside), evaluations, inputs)
    return CellPlan(cell, source, training, evaluations, shards, inputs.output, outside)


def _answerer(source: Source, training: TrainingJob | None, outside: OutsideAdapter | None) -> str:
    return training.id if training else model_key(source, outside.key if outside else None)


def _evaluations(settings: EvalSettings, inputs: Inputs) -> list[Evaluation]:
    def make() -> list[Evaluation]:
        evaluations = []
        for name, source in settings.benchmarks.items():
            benchmark = inputs.benchmark(name, source)
            scoring = open_scoring(benchmark, settings)
            evaluations.append(Evaluation(name, benchmark, False, requests(benchmark, settings), scoring))
            if settings.blind:
                if f"{name}-blind" in settings.benchmarks:
                    raise VsxError(
                        f"The name {name}-blind is taken by {name}'s blind pass. Rename that benchmark."
                    )
                blanked = requests(benchmark, settings, inputs.image_store.blank())
                evaluations.append(Evaluation(f"{name}-blind", benchmark, True, blanked, scoring))
        return evaluations

    return inputs.once(("evaluations", settings.model_dump_json()), make)


def _shards(model: str, evaluations: Sequence[Evaluation], inputs: Inputs) -> list[Shard]:
    """Cells that put overlapping questions to one model or adapter share the shards that hold those."""
    asked: list[Evaluation] = inputs.once(("asked", model), list)
    asked += [one for one in evaluations if one not in asked]
    so_far = tuple(asked[: max(map(asked.index, evaluations)) + 1])

    def make() -> list[Shard]:
        wanted = {key for one in evaluations for key in one.request_keys.values()}
        shards = disjoint(shard for one in so_far for shard in one.shards)
        return [shard for shard in shards if not wanted.isdisjoint(shard.request_keys)]

    return inputs.once(("shards", so_far, *evaluations), make)
