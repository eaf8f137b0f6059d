"""The `sensors` block: what a sensor measures and how its readings become a picture."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, Strict, model_validator

from vsx_ray.config.prose import Prose
from vsx_ray.config.section import Section

# YAML and JSON write these as lists, which strict mode would not take for tuples.
Interval = Annotated[tuple[float, float], Strict(False)]
Bands = Annotated[tuple[NonNegativeInt, ...], Strict(False), Field(min_length=1, max_length=3)]


def _listed(value: Any) -> Any:
    return () if value is None else value if isinstance(value, list | tuple) else (value,)


Markers = Annotated[tuple[float, ...], Strict(False), BeforeValidator(_listed)]


class Display(Section):
    """How readings become 8-bit pixels."""

    # The readings shown as black and white. Without it, each image is stretched over its own readings.
    range: Interval | None = None
    # Stretch between these percentiles, rather than between the extremes that are not outliers.
    percentiles: Interval | None = None
    # The values that mean "no reading": one, a list or null. NaN and infinities always do.
    missing: Markers = ()
    # `auto` is linear, unless a few high readings would leave the rest nearly black.
    scale: Literal["linear", "log", "auto"] = "linear"
    invert: bool = False
    # A matplotlib colour map, for images of one band.
    colormap: str | None = None
    # One band, or three as red, green and blue, counted from 0.
    bands: Bands | None = None
    # Which axis of a .npy cube holds the bands.
    band_axis: Literal["first", "last"] = "last"
    # Which frame of a multi-frame DICOM file, counted from 0.
    frame: NonNegativeInt | None = None
    # SUN3D, SUN RGB-D and their kin store 16-bit depth rotated left by 3 bits.
    rotate_bits: int = Field(default=0, ge=0, le=15)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.range and self.percentiles:
            raise ValueError("give range or percentiles, not both")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range is [low, high]; to swap black and white, set invert: true")
        if self.percentiles and not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError("percentiles is [low, high], between 0 and 100")
        if self.scale == "log" and self.range and self.range[0] <= 0:
            raise ValueError("a log scale needs a range above 0")
        if self.bands and len(self.bands) == 2:
            raise ValueError("bands names one band, or three for red, green and blue")
        if self.bands and len(self.bands) == 3 and self.colormap:
            raise ValueError("a colormap colours one band, not three")
        return self


class Sensor(Section):
    physics: Prose = ""
    # What someone used to photographs would wrongly read into this sensor's images.
    misreadings: list[Prose] = Field(default_factory=list)
    display: Display = Display()
    # Other spellings in question files. Letter case, spaces and punctuation never matter.
    aliases: list[str] = Field(default_factory=list)
