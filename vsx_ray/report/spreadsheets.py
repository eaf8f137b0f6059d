"""The CSV files. Those of cells and trials need only the manifest, so a running sweep keeps them current."""

import json
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from vsx_ray.report.manifest import Manifest
from vsx_ray.storage import Location

SETTINGS = ["objective", "k", "n", "seed"]
INTEGERS = dict.fromkeys(["k", "n", "seed"], "Int64")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def write_cells(folder: Location, manifest: Manifest, rgb_verdicts: Mapping[str, str] | None = None) -> None:
    """Writes cells.csv and, for a search, trials.csv."""
    write_csv(folder / "cells.csv", cells_table(manifest, rgb_verdicts or {}), manifest)
    if manifest.search:
        write_csv(folder / "trials.csv", trials_table(manifest), manifest)


def as_text(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def write_csv(file: Location, table: pd.DataFrame, manifest: Manifest) -> None:
    safe = table.assign(synthetic=manifest.synthetic)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        if risky := [one for one in table[column].unique() if isinstance(one, str) and as_text(one) != one]:
            safe[column] = table[column].replace({one: as_text(one) for one in risky})
    # With CRLF line ends the writer quotes a field that holds either character.
    file.write(safe.to_csv(index=False, float_format="%.8g", lineterminator="\r\n").encode())


def cells_table(manifest: Manifest, rgb_verdicts: Mapping[str, str]) -> pd.DataFrame:
    varied = dict.fromkeys(key for cell in manifest.cells for key in cell.swept | cell.chosen)
    benchmarks = dict.fromkeys(one.name for one in manifest.benchmarks if not one.blind_of)
    accuracies = ["accuracy", *(f"accuracy.{name}" for name in benchmarks if len(benchmarks) > 1)]
    columns = [
        "cell", "status", *SETTINGS, *varied, *accuracies, "adapter", "mlflow_run_id", "train_seconds",
        "eval_seconds", "model", "protocol", "base", "rgb_verdict", "error", "devices", "versions",
    ]  # fmt: skip
    lines = [
        dict(cell)
        | _fields(cell.swept | cell.chosen)
        | {f"accuracy.{name}": value for name, value in cell.accuracies.items()}
        | {
            "rgb_verdict": rgb_verdicts.get(cell.cell),
            "devices": "; ".join(cell.devices),
            "versions": listed(cell.versions),
        }
        for cell in manifest.cells
    ]
    return pd.DataFrame(lines, columns=columns, dtype=object).astype(
        INTEGERS | dict.fromkeys(accuracies, "float64")
    )


def trials_table(manifest: Manifest) -> pd.DataFrame:
    searched = manifest.search.space if manifest.search else {}
    columns = [
        "trial", "objective", *searched, "steps", "validation", "stopped_early", "chosen", "point", "error",
    ]  # fmt: skip
    lines = [dict(trial) | _fields(trial.settings) | {"point": trial.point} for trial in manifest.trials]
    return pd.DataFrame(lines, columns=columns, dtype=object)


def listed(versions: Mapping[str, str]) -> str:
    return "; ".join(f"{package} {version}" for package, version in versions.items())


def _fields(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: json.dumps(one) if isinstance(one, dict | list) else one for key, one in settings.items()}
