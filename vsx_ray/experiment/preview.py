"""`--dry-run`: the cells, which are finished, and what each needs. It works without the model or the data."""

import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from unittest.mock import patch

from rich.table import Table

from vsx_ray import progress
from vsx_ray.config.cells import Cell
from vsx_ray.config.load import Sweep
from vsx_ray.errors import MissingInput, VsxError
from vsx_ray.experiment.given_adapters import prepare_given_adapters
from vsx_ray.experiment.inputs import Inputs
from vsx_ray.experiment.plan import CellPlan, Plan, plan_cell
from vsx_ray.experiment.preflight import check_all_rows, refuse_an_output_that_ray_deletes
from vsx_ray.experiment.searches import searches_of
from vsx_ray.models.footprint import worker_bytes
from vsx_ray.models.source import Source
from vsx_ray.storage import Location


def preview(sweep: Sweep) -> None:
    """Raises VsxError for whatever would stop the sweep, except for a model or data that is not here yet."""
    refuse_an_output_that_ray_deletes(Location.of(sweep.file.output))
    with ExitStack() as stack:
        # Nothing is downloaded: a finished cell's model and data are in the hub's cache already.
        stack.enter_context(patch.dict(os.environ, HF_HUB_OFFLINE="1"))
        stack.enter_context(progress.showing(progress.plain_console(sys.stderr)))
        file = sweep.file
        if not Location.of(file.output).exists():
            file = file.model_copy(update={"output": stack.enter_context(tempfile.TemporaryDirectory())})
        plan = Plan(sweep, Inputs(file))
        missing: dict[str, None] = {}
        for cell in sweep.cells:
            try:
                plan.cells.append(plan_cell(cell, plan.inputs))
            except MissingInput as error:
                missing[str(error)] = None
        statuses = _statuses(plan)
        with suppress(OSError):  # The hub's cache may hold a model's config without its processor.
            unfinished = [one for one in plan.cells if statuses[one.cell.name] != "done"]
            check_all_rows(unfinished, plan.inputs)
            prepare_given_adapters(unfinished, copy=False)
        table = Table("cell", "status", "workers", "GPU memory each, planned", box=None, pad_edge=False)
        for cell in sweep.cells:
            table.add_row(
                cell.name, statuses.get(cell.name, "to do"), _workers(cell), _memory(cell, plan.inputs)
            )
    console = progress.plain_console()
    console.print(table)
    for line in [*plan.inputs.notes, *(f"Not checked: {reason}" for reason in missing)]:
        console.print(line, soft_wrap=True)
    console.print(f"{len(sweep.cells)} cells")


def _statuses(plan: Plan) -> dict[str, str]:
    statuses = {one.cell.name: "to search" if one.cell.search else _status(one) for one in plan.cells}
    for search in searches_of(plan):
        if search.has_ended() and not search.error:
            statuses |= {one.cell.name: _status(one) for one in search.cells()}
    return statuses


def _status(one: CellPlan) -> str:
    if not one.is_trained():
        return "to do"
    if one.missing_shards():
        return "trained" if one.training else "to do"
    return "done"


def _workers(cell: Cell) -> str:
    if cell.model.endpoint:
        return "none: served"
    resources = cell.resources
    device = {None: " + GPU if any", True: " + GPU", False: ""}[resources.gpu]
    workers = cell.recipe.train.workers(resources.train_workers) if cell.recipe else 1
    return f"{workers} × {resources.cpus_per_worker} CPU{device}"


def _memory(cell: Cell, inputs: Inputs) -> str:
    """What is planned for a 24 GB card. A figure above that does not fit one."""
    if cell.model.endpoint:
        return ""
    try:
        source, caveat = inputs.model(cell.model), ""
    except VsxError:
        source, caveat = Source(cell.model, cell.model.name, "", {}), " if 7B (not downloaded)"
    train = cell.recipe.train if cell.recipe else None
    return f"{worker_bytes(source, train, cell.resources.pass_tokens) / 1e9:.0f} GB{caveat}"
