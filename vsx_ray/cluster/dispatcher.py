"""Runs a workload on the cluster: read what has happened, ask the scheduler, and do what it says."""

import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vsx_ray import progress
from vsx_ray.cluster.actors import Actors
from vsx_ray.cluster.autoscaler import Autoscaler
from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.cluster.connection import is_one_machine
from vsx_ray.cluster.evaluations import Evaluations
from vsx_ray.cluster.scheduler import Actions, GroupShape, State, WorkerKind, schedule
from vsx_ray.cluster.trainings import Trainings
from vsx_ray.cluster.waiting import WaitingNotice, needs_of, refuse_what_never_fits
from vsx_ray.cluster.worker import RunContext, require_visible
from vsx_ray.cluster.workload import Workload
from vsx_ray.config.schema import Resources
from vsx_ray.data.staging import stage
from vsx_ray.errors import VsxError
from vsx_ray.models.footprint import worker_bytes
from vsx_ray.models.source import Source
from vsx_ray.storage import Location
from vsx_ray.training.job import TrainingJob

_PAUSE_SECONDS = 0.1
_SECONDS_BETWEEN_NODE_READS = 1


def dispatch(workload: Workload, run: RunContext) -> None:
    """Returns when the workload is done. Call inside `connection.connected`."""
    autoscaler, actors, finished = Autoscaler(run.private), Actors(), False
    if autoscaler.may_add_nodes or not is_one_machine():
        stage(workload.pictures(), run.cache)
    try:
        dispatcher = _Dispatcher(workload, autoscaler, actors, run)
        dispatcher.advance()
        if workload.trainings():
            from vsx_ray.cluster.tune import run_trials

            run_trials(dispatcher.trainings, dispatcher.advance, run)
        while not workload.is_done():
            time.sleep(_PAUSE_SECONDS)
            dispatcher.advance()
        finished = True
    finally:
        # A private cluster ends with the sweep, and may have been ended by the same signal already.
        if not run.private:
            actors.close(wait=finished)


@contextmanager
def run_context(folder: Location, cache: Location, private: bool) -> Iterator[RunContext]:
    """Refuses a folder that another node cannot see. A node that joins later checks for itself."""
    marker = folder / f".running-{uuid.uuid4().hex}"
    marker.write(b"")
    try:
        here = ray.get_runtime_context().get_node_id()
        others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
        check = ray.remote(num_cpus=0)(require_visible)
        strategies = [NodeAffinitySchedulingStrategy(node, soft=True) for node in others]
        try:
            ray.get([check.options(scheduling_strategy=strategy).remote(marker) for strategy in strategies])
        except VsxError as error:
            raise getattr(error, "cause", error) from None
        with tempfile.TemporaryDirectory(prefix="vsx-sweep-", ignore_cleanup_errors=True) as scratch:
            yield RunContext(cache, marker, scratch, private)
    finally:
        marker.delete()


class _Dispatcher:
    def __init__(self, workload: Workload, autoscaler: Autoscaler, actors: Actors, run: RunContext) -> None:
        self._workload, self._autoscaler, self._actors = workload, autoscaler, actors
        self.trainings = Trainings(workload, actors, run)
        self._evaluations = Evaluations(workload, actors, run)
        self._notice = WaitingNotice()
        self._capacity, self._nodes_read = autoscaler.capacity(), time.monotonic()
        self._has_gpus: bool | None = None
        self._kinds: dict[tuple[str, int, bool], WorkerKind] = {}
        self._shapes: dict[str, GroupShape] = {}
        # The last state in which there was nothing to do. Most turns see it again.
        self._idle_state: State | None = None

    def advance(self) -> None:
        self._read_nodes()
        if self._has_gpus is None and self._workload.leaves_gpus_open():
            # Starting now could put a 7B model on the head's CPU.
            self._notice.give(
                len(self._workload.trainings()) or 1, 0, self._capacity, self._autoscaler.errors.last
            )
            return
        self._read_groups()
        self._evaluations.read_queue(lambda task: self._kind(task.source, task.resources))

        waiting = {job.id: job for job in self.trainings.waiting()}
        limits = [job.resources.max_cells for job in waiting.values() if job.resources.max_cells]
        state = State(
            nodes=self._capacity.nodes,
            trainings={name: self._shape(job) for name, job in waiting.items()},
            shards=self._evaluations.queued(),
            groups=self.trainings.groups(),
            pools=self._evaluations.pools(),
            max_groups=min(limits, default=None),
            more_trainings=self._workload.is_searching(),
            idling_is_free=len(self._capacity.alive) == 1 and not self._autoscaler.may_add_nodes,
        )
        refuse_what_never_fits(needs_of(state), self._capacity, self._autoscaler.errors.last)
        self._notice.give_for(
            state, self._evaluations.placed_workers(), self._capacity, self._autoscaler.errors.last
        )
        self._notice.give_for_loading(self.trainings.loading_workers() + self._evaluations.loading_workers())
        if state == self._idle_state:
            return
        actions = schedule(state)
        self._idle_state = state if actions == Actions() else None
        for name in actions.release:
            self.trainings.release(name)
            self._evaluations.release(name)
        for training, group in actions.train:
            self.trainings.assign(waiting[training], group)
        for kind, workers in actions.start_pools:
            self._evaluations.start_pool(kind, workers)
        for shape in actions.start_groups:
            self.trainings.start_group(shape)

    def _read_nodes(self) -> None:
        if time.monotonic() - self._nodes_read >= _SECONDS_BETWEEN_NODE_READS:
            self._capacity, self._nodes_read = self._autoscaler.capacity(), time.monotonic()
            self._actors.tidy()
        # Decided once, so that a sweep whose GPUs are lost waits for them and never falls back to CPUs.
        if self._has_gpus is None:
            self._has_gpus = self._capacity.has_gpus

    def _read_groups(self) -> None:
        for shape, failure in self.trainings.read_groups():
            wanting = [job for job in self.trainings.waiting() if self._shape(job) == shape]
            for job in wanting[:1] if failure.transient else wanting:
                self.trainings.fail(job, failure)

    def _shape(self, job: TrainingJob) -> GroupShape:
        if job.id not in self._shapes:
            workers = job.recipe.train.workers(job.resources.train_workers)
            self._shapes[job.id] = GroupShape(self._kind(job.source, job.resources), workers)
        return self._shapes[job.id]

    def _kind(self, source: Source, resources: Resources) -> WorkerKind:
        gpu = bool(self._has_gpus if resources.gpu is None else resources.gpu)
        key = (source.settings.model_dump_json(), resources.cpus_per_worker, gpu)
        if key not in self._kinds:
            each = WorkerResources(resources.cpus_per_worker, gpu, 0 if gpu else self._cpu_bytes(source))
            if all(known[1:] != key[1:] for known in self._kinds):
                progress.say(f"Workers have {each} each{'' if gpu else ', and no GPU'}.")
            self._kinds[key] = WorkerKind(key[0], each)
        return self._kinds[key]

    def _cpu_bytes(self, source: Source) -> float:
        """The most that a worker plans for this model. Each plans as if it were alone on its node."""
        memory = max(node.memory for node in self._capacity.alive)
        jobs = [job for job in self._workload.trainings() if job.source.settings == source.settings]
        uses = [(None, None), *((job.recipe.train, job.resources.pass_tokens) for job in jobs)]
        return max(worker_bytes(source, train, tokens, "cpu", memory) for train, tokens in uses)
