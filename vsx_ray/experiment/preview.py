"""`--dry-run`: the cells, which are finished, and what each needs. It works without the model or the data."""

import os
from unittest.mock import patch

from rich.table import Table

from vsx_ray.config.cells import Cell
from vsx_ray.config.load import Sweep
from vsx_ray.errors import VsxError
from vsx_ray.experiment.inputs import Inputs
from vsx_ray.experiment.plan import work_for
from vsx_ray.models.footprint import PASS_TOKENS, worker_bytes
from vsx_ray.models.source import Source
from vsx_ray.progress import plain_console
from vsx_ray.storage import Location


def preview(sweep: Sweep) -> None:
    table = Table("cell", "status", "workers", "GPU memory each, estimated", box=None, pad_edge=False)
    problems: dict[str, None] = {}
    # Nothing is downloaded: a finished cell's model and data are in the hub's cache already.
    with patch.dict(os.environ, HF_HUB_OFFLINE="1"):
        inputs = Inputs(sweep.file)
        used = Location.of(sweep.file.output).exists()
        for cell in sweep.cells:
            try:
                status = _status(cell, inputs) if used else "to do"
            except VsxError as error:
                status = "to do"
                problems[str(error).splitlines()[0]] = None
            table.add_row(cell.name, status, _workers(cell), _memory(cell, inputs))
    console = plain_console()
    console.print(table)
    for problem in problems:
        console.print(f"Not checked against earlier results: {problem}", soft_wrap=True)
    console.print(f"{len(sweep.cells)} cells")


def _status(cell: Cell, inputs: Inputs) -> str:
    work = work_for(cell, inputs)
    if not work.is_trained():
        return "to do"
    if work.missing_shards():
        return "trained" if work.training else "to do"
    return "done"


def _workers(cell: Cell) -> str:
    if cell.model.endpoint:
        return "none: served"
    resources = cell.resources
    device = {None: " + GPU if any", True: " + GPU", False: ""}[resources.gpu]
    return f"{resources.train_workers if cell.recipe else 1} × {resources.cpus_per_worker} CPU{device}"


def _memory(cell: Cell, inputs: Inputs) -> str:
    if cell.model.endpoint:
        return ""
    try:
        source, caveat = inputs.model(cell.model), ""
    except VsxError:
        source, caveat = Source(cell.model, cell.model.name, "", {}), " if 7B (not downloaded)"
    train = cell.recipe.train if cell.recipe else None
    return f"{worker_bytes(source, train, cell.resources.pass_tokens or PASS_TOKENS['cuda']) / 1e9:.0f} GB{caveat}"
