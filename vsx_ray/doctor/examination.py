"""The whole examination, from the driver's own checks to a rehearsal on a worker."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

from vsx_ray import progress
from vsx_ray.cluster.connection import connected
from vsx_ray.config.load import Sweep
from vsx_ray.config.report import MlflowSettings
from vsx_ray.config.schema import default_output
from vsx_ray.doctor.findings import Finding, checked, failed
from vsx_ray.doctor.machine import check_storage, free_bytes
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.protocols import answer
from vsx_ray.experiment.given_adapters import prepare_given_adapters
from vsx_ray.experiment.plan import CellPlan, Plan
from vsx_ray.experiment.preflight import check_all_rows, refuse_an_output_that_ray_deletes
from vsx_ray.experiment.terminal import Terminal, interrupted_by_signals
from vsx_ray.models.backends import open_model
from vsx_ray.storage import Location
from vsx_ray.tracking.tracker import check_store


def examine(sweep: Sweep | None) -> bool:
    """Prints each finding as it is made. Returns whether a sweep would run."""
    output = Location.of(sweep.file.output if sweep else default_output())
    failures = 0
    with patch.dict(os.environ), interrupted_by_signals(), Terminal() as terminal:
        for finding in _findings(sweep, output, terminal):
            failures += finding.status == "FAILED"
            progress.say(f"  {finding.status:8}{finding.subject}: {finding.text}")
        what = "The sweep" if sweep else "A sweep"
        progress.say(f"{what} would fail here: see FAILED above." if failures else f"{what} can run here.")
    return not failures


def _findings(sweep: Sweep | None, output: Location, terminal: Terminal) -> Iterator[Finding]:
    progress.say("This machine, as the driver")
    storage = checked("storage", lambda: _storage(output), "Check the path, and your right to write there.")
    yield storage
    if storage.status != "ok":
        return
    log = terminal.send_libraries_to(output / ".doctor.log")
    mlflow = sweep.file.mlflow if sweep else MlflowSettings()
    remedy = (
        "Start the server, or correct mlflow.uri or MLFLOW_TRACKING_URI. A sweep would send its runs later."
    )
    yield checked("MLflow", lambda: f"{check_store(output, mlflow)} answers", remedy, fatal=False)

    cells: list[CellPlan] = []
    if sweep:
        try:
            plan = Plan.of(sweep)
            check_all_rows(plan.cells, plan.inputs)
            prepare_given_adapters(plan.cells)
        except (VsxError, OSError) as error:
            yield failed("data", error, "Check that the model and the data can be read from here.")
        else:
            cells = plan.cells
            yield Finding("ok", "data", f"every row of all {len(cells)} cells can be used")
            yield from (Finding("warning", "data", note) for note in plan.inputs.notes)
            yield checked("disk", lambda: _room_for_adapters(cells, output), "Check the output folder.")
    for one in {one.source.name: one for one in cells if not one.source.is_local}.values():
        yield checked(one.source.name, partial(_ask_served, one), "Check model.endpoint.")

    if not cells or any(one.source.is_local for one in cells):
        try:
            with connected() as is_private:
                from vsx_ray.doctor.workers import check_workers

                yield from check_workers([one for one in cells if one.source.is_local], output, is_private)
        except Exception as error:
            yield failed("Ray", error, "Check RAY_ADDRESS and the token, or unset them for a local cluster.")
    progress.say(f"Log: {log}")


def _storage(output: Location) -> str:
    refuse_an_output_that_ray_deletes(output)
    return f"{output} {check_storage(output)}"


def _room_for_adapters(cells: list[CellPlan], output: Location) -> str:
    jobs = {one.training.id: one.training for one in cells if one.training and not one.is_trained()}.values()
    stacks = [(job.source.architecture.language, job.recipe.train.lora_rank) for job in jobs]
    sizes = [4 * stack.lora_weights(rank) for stack, rank in stacks]
    # MLflow keeps a copy of each adapter, and a checkpoint holds Adam's two moments as well.
    needed = 2 * sum(sizes) + 3 * max(sizes, default=0)
    found = f"the adapters need about {needed / 1e9:.1f} GB"
    if not output.is_local:
        return found
    found += f", and {output} has {free_bytes(output.uri) / 1e9:.1f} GB free"
    if free_bytes(output.uri) < needed:
        raise VsxError(f"{found}. Make room, or set output to a larger disk.")
    return found


def _ask_served(cell: CellPlan) -> str:
    # With no cache of earlier replies, so that the server really is asked.
    with tempfile.TemporaryDirectory() as cache:
        (reply,) = answer(open_model(cell.cell.model, Location.of(cache)), cell.evaluations[0].requests[:1])
    return f"replied {reply.text[:60]!r} to the first question"
