"""Editing a plugin's loss trains again, however the loss is wrapped."""

import hashlib
import sys
from pathlib import Path

import pytest

from tests.project import finish, plan
from vsx_ray.identity import objective_code

HEAD = "import dataclasses, functools\nfrom vsx_ray.api import Objective, register_objective\n"
LOSS = "def loss(scores, settings, scale=1):\n    return scores.logprob * scale * VALUE\n"
WRAPPERS = """
import functools
def wrapped(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))
def unnamed(function):
    return lambda *arguments: function(*arguments)
def scaled(scale):
    return lambda scores, settings: scale * scores.logprob
def loss(scores, settings, scale):
    return scale * scores.logprob
class Loss:
    def __init__(self, scale):
        self.scale = scale
    def __call__(self, scores, settings):
        return self.scale * scores.logprob
"""
PLUGINS = {
    "plain": LOSS,
    "torch's decorator": f"import torch\n@torch.autocast('cpu', enabled=False)\n{LOSS}",
    "two of torch's": f"import torch\n@torch.enable_grad()\n@torch.autocast('cpu', enabled=False)\n{LOSS}",
    "a decorator written in C": f"@functools.lru_cache\n{LOSS}",
    "the user's decorator": f"import wrappers\n@wrappers.wrapped\n{LOSS}",
    "a decorator without wraps": f"import wrappers\n@wrappers.unnamed\n{LOSS}",
    "a partial": f"{LOSS}loss = functools.partial(loss, scale=2)\n",
    "an imported function's partial": "import wrappers\nloss = functools.partial(wrappers.loss, scale=VALUE)\n",
    "an imported factory": "import wrappers\nloss = wrappers.scaled(VALUE)\n",
    "an imported class": "import wrappers\nloss = wrappers.Loss({'scales': {VALUE, 'a', 'b'}})\n",
    "a bound method": "import wrappers\nloss = wrappers.Loss(VALUE).__call__\n",
    "a dataclass": "@dataclasses.dataclass(slots=True)\nclass Loss:\n    scale: int\n"
    "    def __call__(self, scores, settings):\n        return VALUE\nloss = Loss(1)\n",
    "a module": "import torch\nclass Loss(torch.nn.Module):\n"
    "    def forward(self, scores, settings):\n        return VALUE\nloss = Loss()\n",
    "a long tensor": "import torch, wrappers\nscale = torch.zeros(9999)\nscale[5000] = VALUE\n"
    "loss = wrappers.Loss(scale)\n",
}


@pytest.fixture(autouse=True)
def importable(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("wrappers.py").write_text(WRAPPERS)
    yield
    sys.modules.pop("wrappers", None)


def job(code, value=1, file="own.py"):
    Path(file).write_text(
        f"{HEAD}{code}register_objective(Objective('own', loss))\n".replace("VALUE", str(value))
    )
    return plan(f"plugins=[{file}]", "train.objective=own").cells[-1].training


@pytest.mark.parametrize("code", PLUGINS.values(), ids=PLUGINS)
def test_an_edit_changes_the_identity_and_a_move_does_not(code):
    assert job(code).id == job(code, file="renamed.py").id != job(code, 2).id


@pytest.mark.parametrize("name", [name for name, code in PLUGINS.items() if "wrappers" in code])
def test_an_edit_to_an_imported_file_changes_the_identity(name):
    before = job(PLUGINS[name]).id
    Path("wrappers.py").write_text(WRAPPERS.replace("scores.logprob", "scores.per_token"))
    assert job(PLUGINS[name]).id != before


def test_a_plain_function_is_named_by_its_file_as_in_version_0_2_0():
    revision = job(LOSS).recipe.objective.revision
    assert revision == f"1-{hashlib.sha256(Path('own.py').read_bytes()).hexdigest()}"


def test_a_released_adapter_is_kept_until_a_helper_of_its_loss_is_edited(monkeypatch):
    code = f"from helper import SCALE\n{LOSS}"
    Path("helper.py").write_text("SCALE = 1")
    with monkeypatch.context() as released:
        released.setattr("vsx_ray.source_code._imported_files", lambda *_: [])
        finish(job(code))
    sys.modules.pop("helper")
    assert job(code).record()
    Path("helper.py").write_text("SCALE = 2")
    assert not job(code).record()
    Path("helper.py").write_text("SCALE = 1")
    assert job(code).record()
    sys.modules.pop("helper")


def test_a_notebooks_function_is_named_by_its_code():
    def code(value):
        names = {"__name__": "notebook"}
        exec(compile(LOSS.replace("VALUE", value), "<cell>", "exec"), names)
        return objective_code(names["loss"])

    assert code("1") == code("1") != code("2")
