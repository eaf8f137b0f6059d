"""What would spoil a sweep later is refused before anything is trained."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from vsx_ray.cluster.connection import call_with_torch
from vsx_ray.errors import VsxError
from vsx_ray.experiment.inputs import Inputs
from vsx_ray.experiment.plan import CellPlan
from vsx_ray.storage import Location


def refuse_an_output_that_ray_deletes(output: Location) -> None:
    # Under `--working-dir`, a job starts in a copy that Ray deletes when the job ends.
    if output.is_local and {"runtime_resources", "working_dir_files"} <= set(Path(output.uri).parts):
        raise VsxError(
            f"output is {output}, inside the job's temporary working directory, which Ray deletes. "
            "Give an absolute path, a path that starts with ~, or an s3:// URI."
        )


def check_all_rows(cells: Iterable[CellPlan], inputs: Inputs) -> None:
    by_model = defaultdict(list)
    for one in cells:
        if one.source.is_local:
            by_model[one.cell.model.model_dump_json()].append(one)
    for same in by_model.values():
        # Cells share these very objects, and each is checked once.
        evaluations = dict.fromkeys(evaluation for one in same for evaluation in one.evaluations)
        jobs = [one.training for one in same if one.training]
        validations = {id(job.validation): job.validation for job in jobs if job.validation}.values()
        requests = [request for one in evaluations for request in one.requests]
        requests += [request for validation in validations for request in validation.requests]
        alike = {(id(job.examples), job.text_first): job for job in jobs}.values()
        trained = {job.row(one): None for job in alike for example in job.examples for one in example}
        call_with_torch(partial(_check_rows, same[0].source, requests, list(trained), inputs.image_store))


def _check_rows(*arguments: Any) -> None:
    from vsx_ray.models.rows import check_rows  # It loads torch and transformers.

    check_rows(*arguments)
