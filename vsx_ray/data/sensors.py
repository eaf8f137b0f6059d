"""The built-in sensors, and those that a sweep file adds or changes."""

import os
from collections.abc import Iterator, Mapping

from pydantic import TypeAdapter, ValidationError

from vsx_ray.config.sensors import Display, Sensor
from vsx_ray.config.yaml_input import read_yaml
from vsx_ray.data.names import fold, snake_case
from vsx_ray.errors import VsxError, did_you_mean, explain

BUILT_IN = {
    "thermal": Sensor(
        physics="A thermal camera records the infrared radiation that surfaces give off. Brightness or false "
        "colour stands for apparent temperature, so warm bodies and engines stand out by day and by night.",
        misreadings=[
            "bright areas are lit by the sun or a lamp",
            "dark areas are shadows, or show that it is night",
            "false colours are the objects' real colours",
            "a glow around a warm object is fog, smoke or glare",
        ],
        aliases=["thermal infrared", "lwir"],
    ),
    "depth": Sensor(
        physics="A depth sensor records the distance to each surface. Brightness or false colour stands for "
        "distance, so shape and layout show while colour, print and lighting do not.",
        misreadings=[
            "dark areas are unlit or in shadow",
            "a smooth gradient is fog, haze or soft light",
            "surfaces of the same shade have the same colour or material",
            "holes with no reading are black objects",
        ],
        display=Display(missing=(0,), scale="auto"),
        aliases=["depth map"],
    ),
    "xray": Sensor(
        physics="An X-ray image records how much radiation passes through an object. Dense or thick matter "
        "absorbs more, and overlapping parts show through each other. Baggage scanners colour by material.",
        misreadings=[
            "see-through objects are made of glass or clear plastic",
            "bright areas shine or reflect light",
            "false colours are the objects' real colours",
            "overlapping outlines touch, or lie on the surface",
        ],
        aliases=["xr"],
    ),
    "rgb": Sensor(physics="An ordinary camera records the visible light that surfaces reflect."),
}


def _overlay(base: Sensor, changes: Sensor) -> Sensor:
    """`base` with only the keys that the user wrote replaced, so that a depth colour map keeps `missing`."""
    given = changes.model_dump(exclude_unset=True)
    given["display"] = base.display.model_dump() | given.get("display", {})
    if changes.display.missing:
        given["display"]["missing"] = tuple(dict.fromkeys(base.display.missing + changes.display.missing))
    given["aliases"] = base.aliases + changes.aliases
    return Sensor.model_validate(base.model_dump() | given)


class Sensors:
    """Every sensor by any of its spellings. A name that is not declared gets the default display rule."""

    def __init__(self, custom: Mapping[str, Sensor] | None = None) -> None:
        self._sensors = dict(BUILT_IN)
        self._names: dict[str, str] = {}
        for name, sensor in BUILT_IN.items():
            self._register(name, sensor)
        declared: dict[str, str] = {}
        for spelling, sensor in (custom or {}).items():
            name = self.canonical(spelling)
            if declared.setdefault(name, spelling) != spelling:
                raise VsxError(f"sensors: {declared[name]!r} and {spelling!r} name the same sensor")
            _check_colormap(spelling, sensor.display.colormap)
            self._sensors[name] = _overlay(BUILT_IN[name], sensor) if name in BUILT_IN else sensor
            self._register(name, sensor)

    def _register(self, name: str, sensor: Sensor) -> None:
        for spelling in (name, *sensor.aliases):
            owner = self._names.setdefault(fold(spelling), name)
            if owner != name:
                raise VsxError(f"sensors.{name}: the spelling {spelling!r} already means {owner}")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None) -> Sensors:
        """The built-in sensors and the `sensors:` block of a YAML file, such as a sweep file."""
        if path is None:
            return cls()
        content = read_yaml(path)
        if not isinstance(content, dict) or "sensors" not in content:
            raise VsxError(f"{path} has no `sensors:` block")
        try:
            return cls(TypeAdapter(dict[str, Sensor]).validate_python(content["sensors"] or {}))
        except ValidationError as error:
            causes = explain(error, dict[str, Sensor], "sensors")
            raise VsxError("\n  ".join([f"{path}:", *causes])) from None

    def canonical(self, spelling: str) -> str:
        """The name under which results are reported."""
        name = self._names.get(fold(spelling)) or snake_case(spelling)
        if not name:
            raise VsxError(f"{spelling!r} is not a sensor's name")
        if name == "all":
            raise VsxError("a sensor cannot be called 'all', which in results means every sensor")
        return name

    def undeclared_note(self, name: str) -> str:
        return f"Sensor {name!r} is not one of {', '.join(self)}, so it has the default display rule."

    def __getitem__(self, name: str) -> Sensor:
        return self._sensors.get(self.canonical(name), _UNDECLARED)

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._sensors)


_UNDECLARED = Sensor()


def _check_colormap(sensor: str, colormap: str | None) -> None:
    if colormap is None:
        return
    from matplotlib import colormaps

    if colormap not in colormaps:
        raise VsxError(
            f"sensors.{sensor}.display.colormap: matplotlib has no {colormap!r}."
            + did_you_mean(colormap, list(colormaps), quote=True)
        )
