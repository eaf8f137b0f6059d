"""Each cell's training and evaluations, by content, and which of them are still to do."""

from dataclasses import dataclass, field

from vsx_ray.config.cells import Cell
from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.config.load import Sweep
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.protocols import requests
from vsx_ray.evaluation.shards import Shard, shards_of
from vsx_ray.experiment.inputs import Inputs
from vsx_ray.models.source import Source
from vsx_ray.storage import Location, identity
from vsx_ray.training.job import TrainingJob


@dataclass(frozen=True)
class Evaluation:
    """A benchmark as it is put to a model. Cells share these."""

    name: str
    benchmark: Benchmark
    blind: bool
    shards: list[Shard]

    @property
    def key(self) -> str:
        return identity([shard.key for shard in self.shards])


@dataclass(frozen=True)
class Work:
    """One cell's work."""

    cell: Cell
    source: Source
    training: TrainingJob | None
    evaluations: list[Evaluation]
    replies: Location

    @property
    def shards(self) -> list[Shard]:
        return [shard for evaluation in self.evaluations for shard in evaluation.shards]

    def is_trained(self) -> bool:
        return self.training is None or self.training.record() is not None

    def missing_shards(self) -> list[Shard]:
        return [shard for shard in self.shards if not shard.stored(self.replies)]


@dataclass
class Plan:
    sweep: Sweep
    inputs: Inputs
    work: list[Work] = field(default_factory=list)

    @classmethod
    def of(cls, sweep: Sweep) -> "Plan":
        """Reads and checks all data. Nothing is trained unless every cell's is sound."""
        inputs = Inputs(sweep.file)
        try:
            return cls(sweep, inputs, [work_for(cell, inputs) for cell in sweep.cells])
        finally:
            inputs.library.save()

    @property
    def folder(self) -> Location:
        return self.inputs.output / self.sweep.file.name


def work_for(cell: Cell, inputs: Inputs) -> Work:
    evaluations = inputs.once(
        ("evaluations", cell.eval.model_dump_json()), lambda: _evaluations(cell.eval, inputs)
    )
    source = inputs.model(cell.model)
    if cell.model.endpoint and any(
        shard.requests[0].candidates for one in evaluations for shard in one.shards
    ):
        raise VsxError(
            f"{source.name} is served at an endpoint, which gives no likelihoods. Use protocol: generate."
        )
    training = None
    if cell.recipe:
        examples, data_hash = inputs.examples(cell.recipe)
        for evaluation in evaluations:
            inputs.refuse_leaks(cell.recipe.train.data, evaluation.benchmark)
        training = TrainingJob(source, cell.recipe, examples, data_hash, cell.resources, inputs.output)
    replies = inputs.output / "evaluations" / (training.id if training else identity(source.content()))
    return Work(cell, source, training, evaluations, replies)


def _evaluations(settings: EvalSettings, inputs: Inputs) -> list[Evaluation]:
    evaluations = []
    for name, source in settings.benchmarks.items():
        benchmark = inputs.benchmark(name, source)
        evaluations.append(Evaluation(name, benchmark, False, shards_of(requests(benchmark, settings))))
        if settings.blind:
            if f"{name}-blind" in settings.benchmarks:
                raise VsxError(
                    f"The name {name}-blind is taken by {name}'s blind pass. Rename that benchmark."
                )
            shards = shards_of(requests(benchmark, settings, inputs.library.blank()))
            evaluations.append(Evaluation(f"{name}-blind", benchmark, True, shards))
    return evaluations
