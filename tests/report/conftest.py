"""Reports that are built once, and that no test changes."""

import pytest

from tests.report import simulate
from tests.report.simulate import AWKWARD, cell, four_cells, questions, search_of, write_sweep
from vsx_ray.report.build import build_report
from vsx_ray.report.manifest import Manifest


@pytest.fixture(scope="session")
def report(tmp_path_factory):
    cells = [*four_cells(), cell("dna", 3, 16, 0), cell("dpo", 1, 8, 0, status="failed", error="No memory")]
    return build_report(write_sweep(tmp_path_factory.mktemp("runs"), cells, synthetic=True))


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    asked = questions(3, [AWKWARD, "depth"], ["counting", "@" + AWKWARD]).assign(question=AWKWARD)
    cells = [cell(), cell("dna", 3, 8, 0, cell="[" + AWKWARD, swept={"train.data": "-" + AWKWARD})]
    settings = {"mlflow": {"uri": "http://me:secret@127.0.0.1:9"}}
    folder = write_sweep(tmp_path_factory.mktemp("runs"), cells, asked, blind=False, settings=settings)
    Manifest.read(folder).model_copy(update={"name": AWKWARD}).write(folder)
    return build_report(folder)


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    cells = [cell(), *(cell(*method, 8, seed) for method in (("sft", None), ("dna", 3)) for seed in (0, 1))]
    runs = tmp_path_factory.mktemp("runs")
    return build_report(write_sweep(runs, cells, questions(3, ["depth"]), blind=False, **search_of(cells)))


@pytest.fixture(scope="session")
def table6(tmp_path_factory):
    """With a benchmark of 30 categories, as MMMU has."""
    control = questions(
        3, ["rgb"], [f"structuralized_imagetext_understanding_{number}" for number in range(30)]
    )
    runs, asked = tmp_path_factory.mktemp("runs"), questions(6)
    return build_report(write_sweep(runs, simulate.table6(), asked, blind=False, control=control))


@pytest.fixture(scope="session")
def margin(tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    return build_report(write_sweep(runs, simulate.margin(), questions(3), blind=False))
