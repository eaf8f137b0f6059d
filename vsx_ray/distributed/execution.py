"""Working off a backlog on the cluster: encode, then train, evaluating as adapters arrive."""

import queue
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import ray

from vsx_ray.distributed.capacity import Capacity, beside_the_driver
from vsx_ray.distributed.crew import EVENTS, Failure, Setting
from vsx_ray.distributed.mailbox import Mailbox
from vsx_ray.distributed.sharding import Encode, Evaluate, Task, run_tasks
from vsx_ray.distributed.visibility import refuse_private_output
from vsx_ray.models.footprint import worker_bytes
from vsx_ray.study.backlog import Backlog
from vsx_ray.study.plan import Work
from vsx_ray.study.progress import Watcher

_PICTURES_PER_TASK = 8
_POLL_SECONDS = 0.2


def execute(backlog: Backlog, watcher: Watcher) -> None:
    """Call inside `cluster.connected`."""
    capacity = Capacity.of_cluster()
    for work in backlog.plan.work:
        trains = work.training is not None and work.training.id in backlog.trainings
        capacity.refuse_what_never_fits(work.cell.resources, trains)
    mark = backlog.plan.folder / f".running-{uuid.uuid4().hex}"
    mark.write(b"")
    try:
        refuse_private_output(mark)
        with tempfile.TemporaryDirectory(prefix="vsx-sweep-", ignore_cleanup_errors=True) as scratch:
            mailbox = ray.remote(num_cpus=0, resources=beside_the_driver())(Mailbox).remote()
            _Execution(backlog, watcher, capacity, Setting(mailbox, mark, scratch, capacity.is_one_node)).run()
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
        self._at_once = 0
        self._steps_seen: dict[str, int] = defaultdict(int)
        self._waiting = [(work, shard) for work, shard in backlog.shards if work.source.is_local]
        self._ended: queue.SimpleQueue[tuple[Task, str]] = queue.SimpleQueue()

    def run(self) -> None:
        self._encode()
        self._watcher.expect("Training", sum(job.steps for job in self._untrained.values()))
        training = self._start_training() if self._untrained else None
        evaluating = None
        while True:
            is_training = bool(training and training.is_running())
            is_evaluating = bool(evaluating and evaluating.is_running())
            self._read_training_events()
            self._read_ended_tasks()
            if not is_training:
                for name in list(self._untrained):
                    self._finish_training(name, Failure("Its trial ended without a result; see the log.", True))
            if not is_evaluating:
                evaluating = self._start_evaluating()
                if not evaluating and not is_training:
                    return
            time.sleep(_POLL_SECONDS)

    def _room(self, work: Work) -> int:
        """How many workers like this cell's the cluster holds."""
        return self._capacity.workers(self._capacity.demand(work.cell.resources), worker_bytes(work.source))

    def _start_tasks(self, tasks: Sequence[Task], like: Work, actors: int) -> _Background:
        resources = like.cell.resources
        demand, actors = self._capacity.demand(resources), min(actors, resources.eval_workers or actors)

        def run() -> None:
            for ended in run_tasks(tasks, demand, actors, self._backlog.plan.inputs.cache, self._setting.mark):
                self._ended.put(ended)

        return _Background(run)

    def _encode(self) -> None:
        needs = list(self._backlog.pictures_to_encode())
        self._watcher.expect("Encoding images", sum(len(pictures) for _, pictures in needs))
        for work, pictures in needs:
            starts = range(0, len(pictures), _PICTURES_PER_TASK)
            tasks = [Encode(work.source, pictures[start : start + _PICTURES_PER_TASK]) for start in starts]
            encoding = self._start_tasks(tasks, work, self._room(work))
            while encoding.is_running():
                self._read_ended_tasks()
                time.sleep(_POLL_SECONDS)
        self._read_ended_tasks()

    def _start_training(self) -> _Background:
        from vsx_ray.distributed.tuning import train_all

        cells = [work for work in self._backlog.plan.work if work.replies.name in self._untrained]
        fitting = [max(self._room(work) // work.cell.resources.train_workers, 1) for work in cells]
        self._at_once = min(*fitting, *(work.cell.resources.max_cells or len(cells) for work in cells))
        jobs = [(job, self._capacity.demand(job.resources)) for job in self._untrained.values()]
        return _Background(lambda: train_all(self._setting, jobs, self._at_once))

    def _start_evaluating(self) -> _Background | None:
        """Takes only the workers that training leaves free, and all that is ready for one model."""
        ready = [(work, shard) for work, shard in self._waiting if work.replies.name not in self._untrained]
        if not ready:
            return None
        first = ready[0][0]
        crews = sorted((job.resources.train_workers for job in self._untrained.values()), reverse=True)
        free = self._room(first) - sum(crews[: self._at_once])
        if free < 1:
            return None
        wave = [(work, shard) for work, shard in ready if work.source == first.source]
        self._waiting = [
            (work, shard)
            for work, shard in self._waiting
            if work.replies.name in self._untrained or work.source != first.source
        ]
        tasks = [
            Evaluate(
                work.source,
                work.training.adapter if work.training else None,
                shard,
                work.replies,
                work.cell.resources.pass_tokens,
            )
            for work, shard in wave
        ]
        # The whole pool is asked for: its last actors start when the last cells free their workers.
        return self._start_tasks(tasks, first, self._room(first) if len(crews) <= self._at_once else free)

    def _read_training_events(self) -> None:
        steps: dict[str, list[Any]] = defaultdict(list)
        for name, event in ray.get(self._setting.mailbox.drain.remote(EVENTS)):
            if isinstance(event, dict):
                steps[name].append(event)
                self._count_steps(name, event["step"])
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
            dropped = [shard for work, shard in self._waiting if work.replies.name == name]
            self._watcher.advance("Evaluating", sum(len(shard.requests) for shard in dropped))
            self._waiting = [(work, shard) for work, shard in self._waiting if work.replies.name != name]

    def _read_ended_tasks(self) -> None:
        while not self._ended.empty():
            task, error = self._ended.get()
            if isinstance(task, Encode):
                # A cell that needs a picture that failed here meets the same error itself.
                self._watcher.advance("Encoding images", len(task.pictures))
                continue
            self._watcher.advance("Evaluating", len(task.shard.requests))
            if error:
                self._backlog.fail(task.replies.name, error, task.shard)
