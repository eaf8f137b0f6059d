"""The `sensors` block: what a sensor measures and how its readings become a picture."""

from vsx_ray.config.section import Section


class Display(Section):
    """How readings become 8-bit pixels."""


class Sensor(Section):
    physics: str = ""
    misreadings: list[str] = []
    display: Display = Display()
