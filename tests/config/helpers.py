from pathlib import Path

import pytest

from vsx_ray.api import load_sweep
from vsx_ray.errors import VsxError

SWEEPS = Path(__file__).parents[2] / "sweeps"
TABLE6 = SWEEPS / "table6.yaml"


def names(*overrides, file=TABLE6):
    return [cell.name for cell in load_sweep(file, overrides).cells]


def written(tmp_path, text):
    (tmp_path / "s.yaml").write_text("model: {name: m}\neval: {benchmarks: {b: b.jsonl}}\n" + text)
    return tmp_path / "s.yaml"


def refusal(*overrides, file=TABLE6):
    with pytest.raises(VsxError) as error:
        load_sweep(file, overrides)
    return str(error.value)
