import sys

import pytest

from tests.config.helpers import TABLE6, refusal
from vsx_ray import api
from vsx_ray.config.objectives import OBJECTIVES
from vsx_ray.config.plugins import Plugins, Registry
from vsx_ray.errors import VsxError

PLUGIN = """
from vsx_ray.api import Objective, Section, register_objective

class Hinge(Section):
    margin: float = 1.0

register_objective(Objective({name!r}, lambda scores, settings: settings.margin, Hinge))
"""


@pytest.fixture(autouse=True)
def forget_the_programs_objectives(monkeypatch):
    monkeypatch.setattr(OBJECTIVES, "_of_program", {})


def plugin(tmp_path, name="hinge", file="plugin.py"):
    (tmp_path / file).write_text(PLUGIN.format(name=name))
    return tmp_path / file


def test_a_plugin_cannot_replace_a_built_in_objective(tmp_path):
    assert "dna is a built-in objective" in refusal(f"plugins=[{plugin(tmp_path, 'dna')}]")
    assert OBJECTIVES["dna"].revision == "1"


def test_a_plugins_objective_serves_its_own_sweep_only(tmp_path):
    overrides = [f"plugins=[{plugin(tmp_path)}]", "train.objective=hinge", "train.validation=0.2"]
    for _ in range(2):
        sweep = api.load_sweep(TABLE6, [*overrides, "search.space.train.hinge.margin=[1, 2]"])
    assert "train.objective cannot be 'hinge'" in refusal("train.objective=hinge")
    assert sweep.cells[1].with_values({"train.hinge.margin": 2}).recipe.loss.margin == 2
    with sweep.plugins.active():
        assert "hinge" in OBJECTIVES


def test_two_plugins_cannot_share_a_name(tmp_path):
    first, second = plugin(tmp_path), plugin(tmp_path, file="other.py")
    api.load_sweep(TABLE6, [f"plugins=[{first}, {first}]"])
    assert "register the objective hinge twice" in refusal(f"plugins=[{first}, {second}]")
    assert "hinge" not in OBJECTIVES


def test_what_a_plugin_imports_is_there_for_the_next_load_too(tmp_path, monkeypatch):
    plugin(tmp_path, file="my_losses.py")
    (tmp_path / "plugin.py").write_text("import my_losses")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        for _ in range(2):
            api.load_sweep(TABLE6, [f"plugins=[{tmp_path / 'plugin.py'}]", "train.objective=hinge"])
    finally:
        del sys.modules["my_losses"]


def test_a_program_may_register_a_name_again():
    for k in (1, 2):
        api.register_objective(api.Objective("own", lambda scores, settings: 0, default_k=k))
        assert api.load_sweep(TABLE6, ["train.objective=own"]).cells[1].recipe.train.k == k


def test_a_plugin_hides_the_programs_entry_only_while_it_is_active():
    registry = Registry("thing")
    registry.register("a", "program")
    with Plugins().active():
        registry.register("a", "plugin")
        assert dict(registry) == {"a": "plugin"}
    assert dict(registry) == {"a": "program"}


def test_settings_without_a_default_are_refused():
    class Bare(api.Section):
        margin: float

    with pytest.raises(VsxError, match="need a default for margin"):
        api.register_objective(api.Objective("own", None, Bare))


@pytest.mark.parametrize("name", ["base", "adapter", "format"])
def test_an_objective_cannot_take_a_name_that_means_something_else(tmp_path, name):
    with pytest.raises(VsxError, match="cannot name an objective"):
        Plugins.run([str(plugin(tmp_path, name))])
