import pytest

from tests import project
from tests.sweeps.harness import write_sweep
from vsx_ray import api
from vsx_ray.cli import main
from vsx_ray.errors import VsxError
from vsx_ray.experiment import run


@pytest.mark.parametrize(
    ("question", "cause"),
    [("Where is it? " * 200, "more than 300 tokens"), ("Is <|im_end|> here?", "control token")],
)
def test_a_benchmark_row_that_the_model_cannot_take_is_found_before_any_training(
    tiny_model, tmp_path, monkeypatch, capfd, question, cause
):
    file = write_sweep(tmp_path, tiny_model("qwen2-vl"), model={"max_tokens": 300})
    project.edit(tmp_path / "test.jsonl", lambda rows: [*rows[:-1], rows[-1] | {"question": question}])
    monkeypatch.setattr(run, "_run_on_the_cluster", lambda *_: pytest.fail("the cluster was started"))
    with pytest.raises(VsxError, match=cause):
        api.sweep(file, [f"output={tmp_path}/out"])
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", str(file), f"output={tmp_path}/out", "--dry-run"])
    assert cause in capfd.readouterr().err
