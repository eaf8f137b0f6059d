"""Bad input to the Python API, and a sweep's output in a notebook."""

import inspect
import io
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import project
from vsx_ray import api, progress
from vsx_ray.errors import VsxError
from vsx_ray.experiment.terminal import Terminal
from vsx_ray.storage import Location

NAMES = [*api.__all__, *api._DEFERRED]
FUNCTIONS = sorted({name for name in NAMES if name.islower()} - {"margins", "neg_log_sigmoid", "lettered"})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project.write_project(tmp_path)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_argument_of_any_function_raises_another_error(name):
    function = getattr(api, name)
    parameters = inspect.signature(function).parameters
    required = {key: "missing" for key, one in parameters.items() if one.default is one.empty}
    for key in parameters:
        for value in (
            None,
            3,
            -1.5,
            b"x",
            "",
            "a\0",
            "data",
            {"a": 1},
            [None],
            [["a"]],
            object(),
            Path("missing"),
        ):
            with pytest.raises(VsxError):
                function(**required | {key: value})
    with pytest.raises(VsxError, match="nonsense"):
        function(**required, nonsense=1)


@pytest.mark.parametrize("overrides", ["train.n=2", {"train.n": 2}, [("train.n", 2)]])
def test_overrides_are_a_list_of_text(overrides):
    with pytest.raises(VsxError, match=r'overrides should be a list .* such as \["train.n=50"\]'):
        api.sweep("s.yaml", overrides)


def test_a_notebook_shows_progress_and_no_library_logs(monkeypatch):
    out, err = io.StringIO(), io.StringIO()
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setenv("FORCE_COLOR", "1")  # as ipykernel does
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)
    log = logging.getLogger("a library")
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler()])
    monkeypatch.setattr(log, "propagate", False)
    with Terminal() as terminal:
        terminal.send_libraries_to(Location.of("sweep.log"))
        log.addHandler(logging.StreamHandler())
        log.warning("logged")
        print("printed")
        progress.Counter("Training", "steps", 4, always=True).advance(4)
    assert Path("sweep.log").read_text().split() == ["logged", "logged", "printed"]
    log.warning("afterwards")
    assert (out.getvalue(), err.getvalue()) == ("Training: 4/4 steps\n", "afterwards\n" * 2)


@pytest.mark.parametrize("name", NAMES)
def test_a_public_signature_can_be_inspected(name):
    """That evaluates its annotations, which may name what only the type checker imports."""
    assert isinstance(inspect.signature(getattr(api, name)), inspect.Signature)
