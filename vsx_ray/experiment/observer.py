"""Passes what happens in a sweep on to the terminal, the record and MLflow."""

from vsx_ray import progress
from vsx_ray.cluster.workload import ShardTask, Update
from vsx_ray.experiment.plan import CellPlan
from vsx_ray.experiment.record import Record
from vsx_ray.experiment.searches import PointSearch
from vsx_ray.report.manifest import TrialInfo
from vsx_ray.report.spreadsheets import write_cells
from vsx_ray.storage import Location, eventually
from vsx_ray.tracking.tracker import Tracker
from vsx_ray.training.job import TrainingJob


class _Tally:
    """Work by name, whose total is known only as the sweep goes on."""

    def __init__(self, stage: str, unit: str) -> None:
        self._counter = progress.Counter(stage, unit, always=True)
        self._parts: dict[object, tuple[int, int]] = {}
        self._done = self._total = 0

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def set(self, name: object, done: int, total: int) -> None:
        done_before, total_before = self._parts.get(name, (0, 0))
        self._parts[name] = (done, total)
        self._done += done - done_before
        self._total += total - total_before

    def show(self) -> None:
        if self._done:
            self._counter.update(self._done, self._total)


class Observer:
    """Until `start`, it only notes what is stored already."""

    def __init__(self, folder: Location, record: Record, tracker: Tracker) -> None:
        self._folder, self._record, self._tracker = folder, record, tracker
        self._places = {info.cell: place for place, info in enumerate(record.manifest.cells)}
        self._trials: dict[str, list[TrialInfo]] = {}
        self.has_started = False
        self._pictures = progress.Counter("Images encoded", "so far")
        self._trial_steps = progress.Counter("Steps of trials", "so far")
        self._searching = _Tally("Searching", "trials")
        self._steps = _Tally("Training", "steps")
        self._questions = _Tally("Evaluating", "questions")

    def start(self) -> None:
        self.has_started = True

    def expect_training(self, cell: CellPlan) -> None:
        assert cell.training
        if cell.training.id not in self._steps:
            self._steps.set(cell.training.id, 0, cell.training.steps)
        self._questions.set(cell.cell.name, 0, cell.request_count)

    def expect_shards(self, cell: CellPlan, tasks: list[ShardTask]) -> None:
        self._questions.set(cell.cell.name, 0, 0)
        for task in tasks:
            self._questions.set(task, 0, len(task.shard.requests))

    def on_update(self, job: TrainingJob, update: Update, cells: list[CellPlan]) -> None:
        self._pictures.advance(update.pictures_encoded)
        if not cells:
            self._trial_steps.advance(len(update.steps))
        elif update.steps:
            self._steps.set(job.id, int(update.steps[-1]["step"]), job.steps)
            self._steps.show()
        for one in cells:
            self._tracker.log_steps(self._record.manifest.cells[self._places[one.cell.name]], update.steps)

    def on_training_end(self, job: TrainingJob) -> None:
        if job.id in self._steps:
            self._steps.set(job.id, job.steps, job.steps)
            self._steps.show()

    def on_shard_end(self, task: ShardTask) -> None:
        self._questions.set(task, len(task.shard.requests), len(task.shard.requests))
        self._questions.show()

    def on_search(self, search: PointSearch) -> None:
        settled, known = search.settled_trials(), self._trials.get(search.name, [])
        self._trials[search.name] = [info for info, _ in settled]
        self._searching.set(search.name, len(settled), search.trial_count)
        if self._trials[search.name] == known:
            return
        self._record.manifest.trials = [info for trials in self._trials.values() for info in trials]
        if self.has_started:
            self._searching.show()
            write_cells(self._folder, self._record.manifest)
            for info, job in settled:
                if info not in known:
                    self._tracker.log_trial(info, job.steps_so_far()[: info.steps])

    def on_chosen(self, cell: CellPlan, values: dict[str, object]) -> None:
        self._record.update(cell).chosen = values

    def on_failure(self, cell: CellPlan, error: str) -> None:
        progress.say(f"{cell.cell.name} failed: {error}")

    def on_cell_end(self, cell: CellPlan, error: str | None) -> None:
        name = cell.cell.name
        self._questions.set(name, 0, 0)
        eventually(lambda: self._record.update(cell, error).status != "pending")
        if not self.has_started:
            return
        info = self._record.manifest.cells[self._places[name]]
        self._questions.show()
        write_cells(self._folder, self._record.manifest)
        record = self._record
        record.write_card(name)
        self._tracker.finish_cell(
            info, record.predictions(name), record.steps(name), record.predictions(info.base)
        )
