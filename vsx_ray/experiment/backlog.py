"""What is left of a plan, and what each finished piece of it makes ready.

A searched cell waits for its point's winner, a cell for its training, and a trained cell for its shards. Cells that
share a training or a shard share its entry here. The shards of the base and of adapters that start after the
image wait for each other, since a worker then reads each picture once for all of them.
"""

from collections import defaultdict

from vsx_ray.cluster.workload import Failure, ShardTask, Update
from vsx_ray.data.record import Picture
from vsx_ray.experiment.observer import Observer
from vsx_ray.experiment.plan import CellPlan, Plan
from vsx_ray.experiment.searches import PointSearch, searches_of
from vsx_ray.models.footprint import CELLS_TOGETHER
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob


class Backlog:
    """The cluster's `Workload`."""

    def __init__(self, plan: Plan, observer: Observer) -> None:
        self._observer = observer
        self._searches: list[PointSearch] = []
        self._jobs: dict[str, TrainingJob] = {}
        self._cells_of_job: dict[str, list[CellPlan]] = defaultdict(list)
        self._cells_of_shard: dict[tuple[Location, str], list[CellPlan]] = {}
        self._shards_left: dict[str, int] = {}
        self._errors: dict[str, str] = {}
        self._ready: list[ShardTask] = []
        # Shards that wait for other cells of their model, which the key names.
        self._held: dict[str, list[ShardTask]] = defaultdict(list)
        self._unfinished = {one.cell.name: one for one in plan.cells}
        self._wanted: list[TrainingJob] | None = None
        # Bases first: the queue of shards keeps this order.
        for one in sorted(plan.cells, key=lambda one: one.adapter is not None):
            if one.cell.search is None:
                self._admit(one)
        for search in searches_of(plan):
            self._searches.append(search)
            self._follow(search)

    @property
    def unfinished(self) -> list[CellPlan]:
        return list(self._unfinished.values())

    def is_done(self) -> bool:
        return not self._unfinished

    def summary(self) -> str:
        searches = f"{len(self._searches)} to search, " if self._searches else ""
        return f"{searches}{len(self._jobs)} to train and {len(self._unfinished)} to evaluate"

    def leaves_gpus_open(self) -> bool:
        return any(one.cell.resources.gpu is None for one in self._unfinished.values())

    def pictures(self) -> set[Picture]:
        cells = self.unfinished
        evaluations = {evaluation for one in cells for evaluation in one.evaluations}
        pictures = {
            picture for each in evaluations for one in each.requests for picture in one.prompt.pictures
        }
        for job in filter(None, (one.training for one in cells)):
            pictures.update(job.pictures)
            pictures.update(job.validation.pictures if job.validation else ())
        return pictures

    def trainings(self) -> list[TrainingJob]:
        """Trials first, since cells wait for them. Then the longest, so that none is left to run alone."""
        if self._wanted is None:
            wanted = [search.wanted() for search in self._searches]
            # The points' trials in turn, so that those which run side by side need not wait for each other.
            turns = sorted(
                ((turn, job) for jobs in wanted for turn, job in enumerate(jobs)), key=lambda one: one[0]
            )
            cells = sorted(self._jobs.values(), key=lambda job: -job.steps * (1 + (job.recipe.train.k or 0)))
            self._wanted = list({job.id: job for job in [*(job for _, job in turns), *cells]}.values())
        return self._wanted

    def is_searching(self) -> bool:
        return bool(self._searches)

    def take_shards(self, served: bool = False) -> list[ShardTask]:
        self._release_held()
        taken = [task for task in self._ready if task.source.is_local != served]
        self._ready = [task for task in self._ready if task.source.is_local == served]
        return taken

    def most_shards_left(self) -> int:
        return sum(len(one.shards) for one in self.unfinished)

    def on_update(self, job: TrainingJob, update: Update) -> bool:
        self._observer.on_update(job, update, self._cells_of_job.get(job.id, []))
        for search in self._searches_with(job):
            search.add_steps(job, update.steps)
            self._follow(search)
        return any(job.id == wanted.id for wanted in self.trainings())

    def on_training_end(self, job: TrainingJob, failure: Failure | None) -> None:
        self._wanted = None
        self._observer.on_training_end(job)
        self._jobs.pop(job.id, None)
        for one in self._cells_of_job.pop(job.id, []):
            if failure:
                self._end(one, failure.message)
            else:
                self._admit(one)
        for search in self._searches_with(job):
            search.note_end(job, failure)
            self._follow(search)

    def on_shard_end(self, task: ShardTask, error: str | None) -> None:
        self._observer.on_shard_end(task)
        for one in self._cells_of_shard.pop((task.replies, task.shard.key)):
            name = one.cell.name
            if error and name not in self._errors:
                self._errors[name] = error
                self._observer.on_failure(one, error)
            self._shards_left[name] -= 1
            if not self._shards_left[name]:
                self._end(one, None)

    def _release_held(self) -> None:
        """A cell that fails is no longer unfinished, so nothing waits for it."""
        if not self._held:
            return
        awaited = {
            one.source.settings.model_dump_json()
            for name, one in self._unfinished.items()
            if name not in self._shards_left and _starts_after_image(one)
        }
        for model, tasks in list(self._held.items()):
            if model not in awaited or len({task.replies for task in tasks}) >= CELLS_TOGETHER:
                self._ready += self._held.pop(model)

    def _searches_with(self, job: TrainingJob) -> list[PointSearch]:
        return [search for search in self._searches if search.has(job)]

    def _follow(self, search: PointSearch) -> None:
        self._wanted = None
        ended = search.has_ended()
        self._observer.on_search(search)
        if ended:
            self._searches.remove(search)
            for one in search.cells():
                self._unfinished[one.cell.name] = one
                self._observer.on_chosen(one, search.chosen)
                if search.error:
                    self._end(one, search.error)
                else:
                    self._admit(one)

    def _admit(self, one: CellPlan) -> None:
        if one.training and not one.is_trained():
            self._jobs.setdefault(one.training.id, one.training)
            self._cells_of_job[one.training.id].append(one)
            self._observer.expect_training(one)
            return
        adapter = one.adapter
        missing, weights, new = one.missing_shards(), _joint_weights(one), []
        for shard in missing:
            if (one.replies, shard.key) not in self._cells_of_shard:
                new.append(ShardTask(one.source, one.cell.resources, adapter, shard, one.replies, weights))
            self._cells_of_shard.setdefault((one.replies, shard.key), []).append(one)
        # One of a base's shards goes ahead, so that a fault in evaluation shows before the training is paid for.
        ahead = len(new) if weights is None else int(not weights)
        self._ready += new[:ahead]
        if new[ahead:]:
            self._held[one.source.settings.model_dump_json()] += new[ahead:]
        self._shards_left[one.cell.name] = len(missing)
        self._observer.expect_shards(one, new)
        if not missing:
            self._end(one, None)

    def _end(self, one: CellPlan, error: str | None) -> None:
        if error:
            self._errors[one.cell.name] = error
            self._observer.on_failure(one, error)
        del self._unfinished[one.cell.name]
        self._observer.on_cell_end(one, self._errors.get(one.cell.name))


def _starts_after_image(one: CellPlan) -> bool:
    return bool(one.cell.recipe and one.cell.recipe.train.lora_tokens == "after_image")


def _joint_weights(one: CellPlan) -> int | None:
    if one.cell.recipe and _starts_after_image(one):
        return one.source.architecture.language.lora_weights(one.cell.recipe.train.lora_rank)
    return 0 if one.source.is_local and one.adapter is None else None
