"""Working off a backlog on the cluster: training, and evaluating as adapters arrive."""

import queue
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import ray

from vsx_ray.cluster.capacity import Capacity, beside_the_driver
from vsx_ray.cluster.crew import ENCODED, EVENTS, Failure, Setting
from vsx_ray.cluster.leftovers import Lease
from vsx_ray.cluster.mailbox import Mailbox
from vsx_ray.cluster.sharding import NOT_TRAINED_YET, Task, run_tasks
from vsx_ray.cluster.visibility import refuse_private_output
from vsx_ray.data.staging import stage
from vsx_ray.evaluation.shards import Shard
from vsx_ray.experiment.backlog import Backlog
from vsx_ray.experiment.plan import Work
from vsx_ray.experiment.progress import Watcher
from vsx_ray.models.footprint import worker_bytes

_POLL_SECONDS = 0.3


def execute(backlog: Backlog, watcher: Watcher) -> None:
    """Call inside `cluster.connected`."""
    capacity = Capacity.of_cluster()
    for work in backlog.plan.work:
        trains = work.training is not None and work.training.id in backlog.trainings
        capacity.refuse_what_never_fits(work.cell.resources, trains)
    for demand in dict.fromkeys(capacity.demand(work.cell.resources) for work in backlog.plan.work):
        watcher.say(f"Workers have {demand} each{'' if demand.gpu else ', and no GPU'}.")
    mark = backlog.plan.folder / f".running-{uuid.uuid4().hex}"
    mark.write(b"")
    try:
        refuse_private_output(mark)
        if not capacity.is_one_node:
            stage(backlog.pictures(), backlog.plan.inputs.cache)
        with tempfile.TemporaryDirectory(prefix="vsx-sweep-", ignore_cleanup_errors=True) as scratch:
            mailbox = ray.remote(num_cpus=0, resources=beside_the_driver())(Mailbox).remote()
            _Execution(
                backlog, watcher, capacity, Setting(mailbox, mark, scratch, capacity.is_one_node)
            ).run()
    finally:
        mark.delete()


class _Background:
    """A daemon thread, so that Ctrl-C need not wait for Tune or Data."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._error: Exception | None = None

        def run() -> None:
            try:
                function()
            except Exception as error:
                self._error = error

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def is_running(self) -> bool:
        running = self._thread.is_alive()
        if self._error:
            raise self._error
        return running


class _Execution:
    def __init__(self, backlog: Backlog, watcher: Watcher, capacity: Capacity, setting: Setting) -> None:
        self._backlog, self._watcher, self._capacity, self._setting = backlog, watcher, capacity, setting
        self._untrained = dict(backlog.trainings)
        cells = [work for work in backlog.plan.work if work.replies.name in self._untrained]
        self._at_once = min(map(self._cells_that_fit, cells), default=0)
        self._steps_seen: dict[str, int] = defaultdict(int)
        self._leases: list[Lease] = []
        self._waiting = [_task(work, shard) for work, shard in backlog.shards if work.source.is_local]
        self._cell_of = {work.replies: work for work, _ in backlog.shards}
        self._ended: queue.SimpleQueue[tuple[Task, str]] = queue.SimpleQueue()
        self._failed: set[str] = set()
        self._stopped = False
        # The cells that were still training when the current pool started.
        self._early: set[str] = set()

    def run(self) -> None:
        try:
            self._run()
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        """The connection may be the caller's own, and outlive us. Trials and crews give up once the mark is gone."""
        self._stopped = True
        self._setting.mark.delete()
        for lease in self._leases:
            lease.free()

    def _run(self) -> None:
        self._watcher.expect("Encoding images", self._backlog.pictures_to_encode())
        self._watcher.expect("Training", sum(job.steps for job in self._untrained.values()))
        training = self._start_training() if self._untrained else None
        evaluating = None
        while True:
            is_training = bool(training and training.is_running())
            is_evaluating = bool(evaluating and evaluating.is_running())
            self._read_training_events()
            self._read_ended_tasks()
            self._leases = [lease for lease in self._leases if not lease.free_if_abandoned()]
            if not is_training:
                for name in list(self._untrained):
                    self._finish_training(
                        name, Failure("Its trial ended without a result; see the log.", True)
                    )
            if not is_evaluating:
                evaluating = self._start_evaluating()
                if not evaluating and not is_training:
                    return
            time.sleep(_POLL_SECONDS)

    def _room(self, work: Work) -> int:
        """How many workers like this cell's the cluster holds."""
        return self._capacity.workers(self._capacity.demand(work.cell.resources), worker_bytes(work.source))

    def _cells_that_fit(self, work: Work) -> int:
        resources = work.cell.resources
        fitting = max(self._room(work) // resources.train_workers, 1)
        return min(fitting, resources.max_cells or fitting)

    def _start_training(self) -> _Background:
        from vsx_ray.cluster.tuning import train_all

        jobs = [(job, self._capacity.demand(job.resources)) for job in self._untrained.values()]
        return _Background(lambda: train_all(self._setting, jobs, self._at_once))

    def _start_evaluating(self) -> _Background | None:
        """Starts a pool for one model's shards, once training leaves a worker free."""
        for task in self._waiting:
            if task.replies.name in self._failed:
                self._watcher.advance("Evaluating", len(task.shard.requests))
        self._waiting = [task for task in self._waiting if task.replies.name not in self._failed]
        ready = [task for task in self._waiting if task.replies.name not in self._untrained]
        if not ready:
            return None
        like = self._cell_of[ready[0].replies]
        crews = sorted((job.resources.train_workers for job in self._untrained.values()), reverse=True)
        actors = self._room(like) - sum(crews[: self._at_once])
        if actors < 1:
            return None
        if len(crews) <= min(self._at_once, len(self._leases)):
            # The last cells have their crews already. They join this pool's queue, and their workers the pool.
            ready += [task for task in self._waiting if task.replies.name in self._untrained]
            actors = self._room(like)
        self._early = set(self._untrained)
        tasks = [task for task in ready if task.source == like.source]
        taken = set(map(id, tasks))
        self._waiting = [task for task in self._waiting if id(task) not in taken]
        demand = self._capacity.demand(like.cell.resources)
        actors = min(actors, like.cell.resources.eval_workers or actors)

        def run() -> None:
            for ended in run_tasks(
                tasks, demand, actors, self._backlog.plan.inputs.cache, self._setting.mark
            ):
                if self._stopped:
                    return
                self._ended.put(ended)

        return _Background(run)

    def _read_training_events(self) -> None:
        steps: dict[str, list[Any]] = defaultdict(list)
        for name, event in ray.get(self._setting.mailbox.drain.remote(EVENTS)):
            if isinstance(event, dict):
                steps[name].append(event)
                self._count_steps(name, event["step"])
            elif isinstance(event, Lease):
                self._leases.append(event)
            elif event == ENCODED:
                self._watcher.advance("Encoding images", 1)
            elif name in self._untrained:
                self._finish_training(name, event)
        for name, new in steps.items():
            self._watcher.trained(name, new)

    def _count_steps(self, name: str, reached: int) -> None:
        self._watcher.advance("Training", max(reached - self._steps_seen[name], 0))
        self._steps_seen[name] = max(reached, self._steps_seen[name])

    def _finish_training(self, name: str, failure: Failure | None) -> None:
        self._count_steps(name, self._untrained.pop(name).steps)
        if failure:
            self._backlog.fail(name, failure.message)
            self._failed.add(name)

    def _read_ended_tasks(self) -> None:
        while not self._ended.empty():
            task, error = self._ended.get()
            if error == NOT_TRAINED_YET and task.replies.name in self._early:
                self._waiting.append(task)
                continue
            self._watcher.advance("Evaluating", len(task.shard.requests))
            if error:
                self._backlog.fail(task.replies.name, error, task.shard)


def _task(work: Work, shard: Shard) -> Task:
    adapter = work.training.adapter if work.training else None
    return Task(work.source, adapter, shard, work.replies, work.cell.resources.pass_tokens)
