"""How an adapter was scored, which is how it has to be asked.

Each sweep keeps one record in the `scores` folder of an adapter that it trained, so sweeps that share the adapter
never write to one file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel

from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings, Order, ProtocolName, Reading
from vsx_ray.config.keys import assigned
from vsx_ray.config.objectives import ADAPTER
from vsx_ray.errors import VsxError, some
from vsx_ray.report.manifest import MANIFEST_FILE, CellInfo, Manifest
from vsx_ray.storage import Location, identity

_FOLDER = "scores"


class Scoring(BaseModel):
    """One cell's pass over one benchmark."""

    sweep: str
    cell: str
    benchmark: str
    protocol: ProtocolName
    order: Order
    max_new_tokens: int
    reading: Reading
    circular: bool
    # Decides the order of a question file's options.
    seed: int
    accuracy: float | None
    base_accuracy: float | None
    data_hash: str | None
    # The sweep's `sensors` block, for sensors that the adapter was scored on but not trained on.
    sensors: dict[str, Any]
    # The sweep's `model` block, for an adapter that was trained elsewhere.
    model: dict[str, Any] | None = None


class Scores(BaseModel):
    """One sweep's record."""

    # The key of the weights that were scored. An adapter that is trained again gets others.
    weights: str
    scorings: list[Scoring]

    @staticmethod
    def file(adapter: Location, sweep: str) -> Location:
        return adapter / _FOLDER / f"{identity(sweep)}.json"

    @classmethod
    def all_of(cls, adapter: Location, but: Location | None = None) -> list[Scores]:
        found = []
        for file in (adapter / _FOLDER).records():
            try:
                found += [] if file == but else [cls.model_validate(file.read_record())]
            except ValueError, KeyError, TypeError, AttributeError:
                raise VsxError(f"{file} is damaged. Delete it, and run the adapter's sweep again.") from None
        return found


def scorings_of(manifest: Manifest, cell: CellInfo) -> list[Scoring]:
    params = cell.params
    base = next((one.accuracies for one in manifest.cells if one.cell == cell.base), {})

    def setting(benchmark: str, key: str) -> Any:
        own = params.get(f"eval.benchmarks.{benchmark}.{key}")
        return params.get(f"eval.{key}") if own is None else own

    model: dict[str, Any] = {}
    for key in params if cell.objective == ADAPTER else ():
        model = assigned(model, key, params[key]) if key.startswith("model.") else model
    asked = ("protocol", "order", "max_new_tokens", "reading", "circular", "seed")
    return [
        Scoring(
            sweep=manifest.name,
            cell=cell.cell,
            benchmark=one.name,
            accuracy=cell.accuracies.get(one.name),
            base_accuracy=base.get(one.name),
            data_hash=params.get(f"data_hash.{one.name}"),
            sensors=manifest.settings.get("sensors") or {},
            model=model.get("model"),
            **{key: setting(one.name, key) for key in asked},
        )
        for one in manifest.benchmarks
        if one.covers(cell.cell) and not one.blind_of
    ]


def scorings_in(manifest: Manifest, adapter: Location) -> list[Scoring]:
    cells = [cell for cell in manifest.cells if cell.adapter == adapter.uri and cell.status == "done"]
    return [scoring for cell in cells for scoring in scorings_of(manifest, cell)]


def scorings_by(sweep: Location, adapter: Location) -> list[Scoring]:
    if scorings := scorings_in(Manifest.read(sweep), adapter):
        return scorings
    raise VsxError(f"{sweep} has not scored {adapter}. Its cells.csv lists the adapters that it has.")


def find_scorings(adapter: Location) -> list[Scoring]:
    """From the adapter's records. Version 0.2.0 kept none, so otherwise from the sweeps in its output folder."""
    if records := Scores.all_of(adapter):
        return [scoring for record in records for scoring in record.scorings]
    cells = adapter.parent.parent
    if cells.name != "cells" or adapter.name != "adapter":
        return []
    output = cells.parent
    files = output.sizes()
    folders = [one for one in output.children() if one.name not in files]
    manifests = [Manifest.read(folder) for folder in folders if (folder / MANIFEST_FILE).exists()]
    return [scoring for manifest in manifests for scoring in scorings_in(manifest, adapter)]


@dataclass(frozen=True)
class Asking:
    """What the user has said about how to ask. The rest is as the adapter was scored."""

    protocol: ProtocolName | None = None
    order: Order | None = None
    max_new_tokens: int | None = None
    reading: Reading | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.max_new_tokens is not None and self.max_new_tokens < 1:
            raise VsxError(f"max_new_tokens is at least 1, not {self.max_new_tokens}.")
        if self.seed is not None and self.seed < 0:
            raise VsxError(f"seed is at least 0, not {self.seed}.")

    def settled(self, scorings: Sequence[Scoring], shuffles: bool = False) -> EvalSettings:
        """Refuses to choose between scorings that could answer differently. `shuffles` makes the seed count."""
        values = {key: value for key, value in asdict(self).items() if value is not None}
        if not scorings and not self.protocol:
            raise VsxError(
                "No record says how this adapter was scored, and the protocol changes its answers. Give "
                "--protocol (generate, letter or text), or name a sweep that scored it with --sweep."
            )
        for key, value in values.items():
            scorings = [one for one in scorings if getattr(one, key) == value] or scorings
        values = _completed(values, ["protocol", "order"], scorings)
        if values["protocol"] == "generate":
            values = _completed(values, ["max_new_tokens", "reading"], scorings)
        if shuffles and values["protocol"] != "text":
            values = _completed(values, ["seed"], scorings)
        source = BenchmarkSource(data="", seed=values.pop("seed", 0))
        return EvalSettings(benchmarks={"": source}, **values)


def _completed(given: Mapping[str, Any], keys: Sequence[str], scorings: Sequence[Scoring]) -> dict[str, Any]:
    values = dict(given)
    for key in keys if scorings else ():
        users = {getattr(one, key): one for one in scorings}
        if key not in given and len(users) > 1:
            ways = [f"{value} ({one.benchmark}, in {one.sweep}: {one.cell})" for value, one in users.items()]
            raise VsxError(
                f"This adapter was scored with more than one {key}: {some(ways)}. "
                f"Choose one with --{key.replace('_', '-')}."
            )
        values.setdefault(key, next(iter(users)))
    return values
