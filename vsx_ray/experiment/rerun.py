"""Knowing that a finished sweep's files are still right, without reading or grading a reply.

The note that says so is keyed by all that they were made from: the plan, every stored adapter and reply, our code,
the plugins' and the libraries. The files themselves count too, so one that is deleted or damaged is made again.
"""

import hashlib
import sys
from dataclasses import fields
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

import vsx_ray
from vsx_ray.config.sensors import Display
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layouts import named_layout
from vsx_ray.evaluation.metrics import METRICS
from vsx_ray.experiment.plan import Plan
from vsx_ray.experiment.searches import searches_of
from vsx_ray.report.manifest import Manifest
from vsx_ray.source_code import code_of
from vsx_ray.storage import Location, digest, identity
from vsx_ray.tracking.store import Store

LOG, _NOTE = "sweep.log", ".finished.json"


class Finished(NamedTuple):
    manifest: Manifest
    # As the terminal shows them.
    tables: str
    # Whether MLflow is known to hold what it was sent.
    is_tracked: bool


class RerunNote:
    def __init__(self, plan: Plan, planned: Manifest, store: Store, console: Console) -> None:
        """`planned` is the manifest before any cell is updated."""
        self._plan, self._store, self._file = plan, store, plan.folder / _NOTE
        terminal = [console.width, console.is_terminal, console.color_system, console.no_color]
        # It has the settings, and each cell's key, which stands for its model, training and requests.
        self._asked = identity([planned.model_dump(mode="json"), terminal, _installed_code()])

    def read(self) -> Finished | None:
        note = self._file.read_cached_record() or {}
        if note.get("asked") != self._asked or note.get("key") != self._key(note.get("tables")):
            return None
        is_tracked = self._store.file is not None and note.get("tracking") == self._tracking()
        return Finished(Manifest.read(self._plan.folder), note["tables"], is_tracked)

    def write(self, manifest: Manifest, tables: str, is_tracked: bool) -> None:
        key = self._key(tables)
        # Another driver may have put its own results under this name since.
        stored = Manifest.read(self._plan.folder)
        is_ours = stored.model_dump_json() == Manifest.model_validate(manifest.model_dump()).model_dump_json()
        if is_ours and all(one.status == "done" for one in manifest.cells):
            tracking = self._tracking() if is_tracked else None
            self._file.write_record(
                {"asked": self._asked, "key": key, "tables": tables, "tracking": tracking}
            )

    def _key(self, tables: str | None) -> str:
        plan, inputs = self._plan, self._plan.inputs
        own = {path: stamp for path, stamp in plan.folder.stamps().items() if not path.endswith(f"/{LOG}")}
        stored = [(inputs.output / name).stamps() for name in ("cells", "evaluations")]
        # A trial may read data that no cell of the plan does.
        searched = [search.training_ids() for search in searches_of(plan)]
        benchmarks = {id(one.benchmark): one.benchmark for cell in plan.cells for one in cell.evaluations}
        graded = [[_content(one), sorted(inputs.near_training(one))] for one in benchmarks.values()]
        metrics = {name: metric.revision for name, metric in METRICS.items()}
        return identity([tables, own, stored, searched, graded, metrics, inputs.notes])

    def _tracking(self) -> list[Any] | None:
        """A server cannot be known to be unchanged without asking it."""
        file = self._store.file
        return [str(file), *Location.of(file).stamp()] if file and file.exists() else None


def _content(benchmark: Benchmark) -> str:
    """Every field of every item, and the code that grades them."""
    state = hashlib.sha256(b"".join(code_of(vars(named_layout(benchmark.layout))).pieces))
    values = attrgetter(*(field.name for field in fields(Item) if field.name != "pictures"))
    shown = cache(Display.model_dump_json)
    for item in benchmark.items:
        pictures = [(one.key, one.content, one.file.uri, shown(one.display)) for one in item.pictures]
        state.update(repr((values(item), pictures)).encode())
    return state.hexdigest()


@cache
def _installed_code() -> list[list[str]]:
    ours = (file for file in Path(vsx_ray.__file__).parent.rglob("*") if file.suffix != ".pyc")
    libraries = {one.name for folder in sys.path for one in Path(folder).glob("*.dist-info")}
    return [[digest(file.read_bytes()) for file in sorted(ours) if file.is_file()], sorted(libraries)]
