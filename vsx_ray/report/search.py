"""How a search chose each point's settings."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import starmap
from typing import Any

from vsx_ray.config.search import Range, SearchSettings
from vsx_ray.report.manifest import Manifest, TrialInfo
from vsx_ray.report.rows import renamed
from vsx_ray.report.table import Entry, Table

ALGORITHMS = {"optuna": "proposed by Optuna", "random": "drawn at random", "grid": "taken from a grid"}


def trials_by_point(manifest: Manifest) -> dict[str, list[TrialInfo]]:
    """In the order of the cells, whichever search ended first."""
    places = {cell.cell: place for place, cell in enumerate(manifest.cells)}
    points = defaultdict(list)
    for trial in sorted(manifest.trials, key=lambda trial: [places.get(cell, -1) for cell in trial.cells]):
        points[trial.point].append(trial)
    return points


def shown(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(shown, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def search_tables(manifest: Manifest) -> Iterator[Table]:
    if not (search := manifest.search) or not manifest.trials:
        return
    lines = []
    for point, trials in trials_by_point(manifest).items():
        counts = {
            "trials": len(trials),
            "stopped": sum(trial.stopped_early for trial in trials),
            "failed": sum(trial.error is not None for trial in trials),
            "steps": sum(trial.steps for trial in trials),
        }
        entries = {key: Entry(f"{count:,}") for key, count in counts.items()}
        for winner in (trial for trial in trials if trial.chosen and trial.validation is not None):
            entries |= {key: Entry(shown(value)) for key, value in winner.settings.items()}
            entries["validation"] = Entry(f"{winner.validation:.{1 if search.metric == 'accuracy' else 3}f}")
        lines.append((renamed(point, manifest.report.names), entries))
    columns = {key: key.removeprefix("train.") for key in search.space}
    columns |= {"validation": f"Validation {search.metric}", "trials": "Trials", "stopped": "Stopped early"}
    columns |= {"failed": "Failed"} if any(trial.error for trial in manifest.trials) else {}
    columns |= {"steps": "Steps in all"}
    notes = [_method(search), f"Searched: {'; '.join(starmap(_range, search.space.items()))}."]
    yield Table(manifest.labelled("Settings chosen by the search"), columns, {"": lines}, notes)


def _method(search: SearchSettings) -> str:
    best = "highest accuracy" if search.metric == "accuracy" else "lowest loss"
    stopping = ", and ASHA stopped losing trials early" * (search.scheduler == "asha")
    return (
        f"Each row had a search of its own. Settings were {ALGORITHMS[search.algorithm]}{stopping}. The trial with the "
        f"{best} on the validation set was chosen, and its settings were trained for each seed. No trial saw a "
        "benchmark, so the choice flatters the validation figure here but not the benchmark scores."
    )


def _range(key: str, values: Range | list[Any]) -> str:
    if isinstance(values, list):
        return f"{key} among {', '.join(map(shown, values))}"
    return f"{key} from {values.low:g} to {values.high:g}" + " on a log scale" * values.log
