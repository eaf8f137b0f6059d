"""The checks that need the cluster: each kind of node, a process group, and a rehearsal for each model."""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from math import ceil

from vsx_ray import progress
from vsx_ray.cluster.capacity import Capacity, WorkerResources
from vsx_ray.cluster.dispatcher import run_context
from vsx_ray.cluster.errands import Errands
from vsx_ray.cluster.worker import RunContext, collective_backend
from vsx_ray.config.schema import Resources
from vsx_ray.data.staging import stage
from vsx_ray.doctor.eyesight import judge
from vsx_ray.doctor.findings import Finding, checked, failed
from vsx_ray.doctor.machine import check_collective, check_node
from vsx_ray.doctor.rehearsal import Rehearsal, rehearse, worker_seconds
from vsx_ray.experiment.plan import CellPlan
from vsx_ray.storage import Location

_SEE_THE_LOG = "The log has the traceback."


def check_workers(cells: list[CellPlan], output: Location, is_private: bool) -> Iterator[Finding]:
    # Whatever the workers write goes here, so that no sweep ever finds it.
    folder = output / f".doctor-{uuid.uuid4().hex}"
    try:
        with run_context(folder, folder / "cache", is_private) as run:
            yield from _check(cells, folder, run)
    finally:
        folder.delete()


def _check(cells: list[CellPlan], folder: Location, run: RunContext) -> Iterator[Finding]:
    errands = Errands(run)
    capacity = errands.whole_capacity()
    if errands.launch_error:
        yield Finding("warning", "autoscaler", errands.launch_error)
    asked = cells[-1].cell.resources if cells else Resources()
    resources = WorkerResources(
        asked.cpus_per_worker, bool(capacity.has_gpus if asked.gpu is None else asked.gpu)
    )
    by_model = defaultdict(list)
    for one in cells:
        by_model[one.cell.model.model_dump_json()].append(one)

    sources = [same[0].source for same in by_model.values()]
    for name, options in (errands.kinds_of_node(resources.gpu) or {"Workers": {}}).items():
        progress.say(name)
        try:
            findings = errands.call(check_node, resources, resources, run, sources, **options)
        except Exception as error:
            findings = [failed("worker", error, _SEE_THE_LOG)]
        yield from findings
        if any(finding.status == "FAILED" for finding in findings):
            return

    widths = [job.recipe.train.workers(job.resources.train_workers) for one in cells if (job := one.training)]
    widest = max(widths, default=1)
    if widest > 1 or capacity.room(resources) > 1:
        progress.say("Between workers")
        yield checked(
            collective_backend(resources).replace("nccl", "NCCL"),
            partial(_collective, errands, resources, max(widest, 2)),
            "Open all ports between the nodes, and name their network in NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME.",
            fatal=widest > 1 or not cells,
        )
    for same in by_model.values():
        progress.say(same[0].source.name)
        try:
            yield from _rehearse(same, folder, errands, capacity, resources, run)
        except Exception as error:
            yield failed("rehearsal", error, _SEE_THE_LOG)


def _collective(errands: Errands, resources: WorkerResources, workers: int) -> str:
    errands.call_in_group(check_collective, resources, workers)
    return f"{workers} workers agree on a sum"


def _rehearse(
    cells: list[CellPlan],
    folder: Location,
    errands: Errands,
    capacity: Capacity,
    resources: WorkerResources,
    run: RunContext,
) -> Iterator[Finding]:
    rehearsal = Rehearsal.of(cells, folder)
    stage(rehearsal.pictures, run.cache)
    timings = errands.call(rehearse, resources, rehearsal, resources, run)
    yield Finding("ok", "model", f"loads in {timings.load:.0f} s, on {timings.arithmetic}")
    yield from judge(timings.sights)
    if rehearsal.job:
        yield Finding("ok", "training", f"a step takes {timings.step:.2g} s")
    yield Finding(
        "ok", "evaluation", f"a question takes {timings.question:.2g} s, over {len(rehearsal.requests)}"
    )
    longer = "; longer passes use more only where there is room"
    yield Finding("ok", "peak memory", f"{timings.peak_bytes / 1e9:.1f} GB on one worker{longer}")
    workers = capacity.room(WorkerResources(resources.cpus, resources.gpu, timings.peak_bytes))
    seconds = 2 * timings.load + worker_seconds(cells, rehearsal, timings) / workers
    on = f"{workers} worker{'s' * (workers > 1)}"
    yield Finding("ok", "time", f"about {ceil(seconds / 60)} min on {on}, as a rough estimate from the above")
