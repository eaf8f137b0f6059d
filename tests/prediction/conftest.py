import json
from types import SimpleNamespace

import pandas as pd
import pytest

from tests import tiny
from tests.prediction.sweeps import run_sweep


@pytest.fixture(scope="session")
def swept(tmp_path_factory, tiny_model):
    """One adapter, which three sweeps scored under a protocol each."""
    folder = tmp_path_factory.mktemp("swept")
    test = tiny.write_questions(folder / "test.jsonl", 4, seed=1)
    sweep = {
        "output": str(folder / "out"),
        "sensors": {"thermal": {"display": {"range": [7000, 9000]}}, "sar": {"display": {"scale": "log"}}},
        "model": {"name": tiny_model("qwen2-vl"), "dtype": "float32", "system_prompt": "Two chairs here."},
        "train": {"data": str(tiny.write_questions(folder / "train.jsonl", 2)), "lora_rank": 4},
        "eval": {"benchmarks": {"b": {"data": str(test), "seed": 3}}, "max_new_tokens": 3},
    }
    (folder / "s.yaml").write_text(json.dumps(sweep))
    for protocol, order in {"generate": "image_first", "letter": "text_first", "text": "image_first"}.items():
        record = run_sweep(
            folder / "s.yaml", f"name={protocol}", f"eval.protocol={protocol}", f"eval.order={order}"
        )
    cell = record.manifest.cells[-1]

    def predictions(protocol):
        saved = pd.read_parquet(folder / "out" / protocol / "predictions.parquet")
        return saved[saved.cell == cell.cell].set_index("id")

    return SimpleNamespace(folder=folder, adapter=cell.adapter, test=test, predictions=predictions)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "vsx_ray.prediction.predictor.user_cache_path", lambda _: tmp_path_factory.getbasetemp()
    )
