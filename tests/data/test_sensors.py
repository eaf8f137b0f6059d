import pytest

from vsx_ray.config.sensors import Display
from vsx_ray.data.record import TASKS
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.tasks import canonical_task
from vsx_ray.errors import VsxError

PUBLISHED_SPELLINGS = [
    ["Existence", "Object Recognition"],
    ["Count", "Counting", "Counting Objects"],
    ["Position", "Position Relationships"],
    ["General Description", "Scene Description"],
    ["Contextual Reasoning", "Contextual Understanding"],
    ["Sensor Reasoning", "Sensory Reasoning", "Sensor Understanding"],
]


@pytest.fixture
def declare(tmp_path):
    def read(block):
        (tmp_path / "s.yaml").write_text(f"name: x\nsensors: {block}", encoding="utf-8")
        return Sensors.from_file(tmp_path / "s.yaml")

    return read


def test_every_published_task_spelling():
    for task, spellings in zip(TASKS, PUBLISHED_SPELLINGS, strict=True):
        assert {canonical_task(spelling) for spelling in (task, *spellings)} == {task}
    with pytest.raises(VsxError, match="unknown task 'colour'"):
        canonical_task("colour")


def test_sensor_spellings(declare):
    sensors = declare("{Near IR: {aliases: [nir]}}")
    assert {sensors.canonical(name) for name in ("X-ray", "X Ray", "XR", "xray")} == {"xray"}
    assert {sensors.canonical(name) for name in ("nearIR", "NIR", "near_ir")} == {"near_ir"}
    assert sensors.canonical("LiDAR range") == "lidar_range"
    assert "lidar_range" not in sensors
    assert sensors["lidar_range"].display == Display()


def test_changing_a_built_in_sensor_keeps_the_rest_of_it(declare):
    depth = declare("{Depth: {display: {colormap: turbo}}}")["depth"]
    assert depth.display == Display(colormap="turbo", missing=0, scale="auto")
    assert depth.physics == Sensors()["depth"].physics
    assert declare("{depth: {display: {missing: null}}}")["depth"].display.missing == ()
    for written in ("65535", "[0, 65535]"):
        assert declare(f"{{depth: {{display: {{missing: {written}}}}}}}")["depth"].display.missing == (
            0,
            65535,
        )


@pytest.mark.parametrize(("stored", "missing"), [("null", ()), ("0.0", (0,)), ("[0.0,9.0]", (0, 9))])
def test_stored_display_rules_open(stored, missing):
    assert (
        Display.model_validate_json(f'{{"range":null,"missing":{stored},"scale":"linear"}}').missing
        == missing
    )


def test_pasted_text_is_tidied(declare):
    assert declare("{sar: {physics: cafe\u0301\xa0x}}")["sar"].physics == "caf\xe9 x"


def test_a_display_rule_survives_json():
    display = Display(range=(1, 2), bands=(3, 2, 1))
    assert Display.model_validate_json(display.model_dump_json()) == display


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{sar: {display: {colormap: infreno}}}", "Did you mean 'inferno'"),
        ("{sar: {display: {colourmap: x}}}", r"unknown key sensors\.sar\.display\.colourmap.*colormap"),
        ("{sar: {display: {range: [5, 1]}}}", "invert: true"),
        ("{sar: {display: {range: [0, 1], scale: log}}}", "above 0"),
        ("{sar: {display: {bands: [1, 2]}}}", "one band, or three"),
        ("{sar: {display: {missing: [0, high]}}}", r"display\.missing"),
        ("{sar: {aliases: [X-ray]}}", "already means xray"),
        ("{xray: {}, X-ray: {}}", "the same sensor"),
        ("{All: {}}", "every sensor"),
        ("{sar: [}", "not valid YAML: line 2"),
    ],
)
def test_bad_declarations(declare, block, message):
    with pytest.raises(VsxError, match=message):
        declare(block)
