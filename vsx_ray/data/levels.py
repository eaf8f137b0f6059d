"""The display rule: from a sensor's readings to 8-bit levels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vsx_ray.config.sensors import Display
from vsx_ray.data.ranges import crowded_end, extremes_without_outliers, far_markers
from vsx_ray.errors import VsxError

# The levels that `scale: auto` gives to crowded low readings. They start well clear of the black of holes.
_CROWDED_LEVELS = (48, 208)


@dataclass(frozen=True, slots=True)
class Readings:
    """What a file holds when it is not a finished picture."""

    # Height x width x bands.
    values: np.ndarray
    # Whether three bands are red, green and blue, rather than frames or wavelengths.
    colour: bool = False
    # Pixels that the file itself marks as having no reading.
    absent: np.ndarray | None = None
    # The value by which it does so, in a GeoTIFF.
    marker: float | None = None
    # The file's own choice of values to show as black and white.
    window: tuple[float, float] | None = None
    # The file's look-up table, which comes before its window.
    curve: Callable[[np.ndarray], np.ndarray] | None = None
    # MONOCHROME1 and WhiteIsZero.
    low_is_white: bool = False
    # As in EXIF.
    orientation: int = 1


def show_readings(readings: Readings, display: Display) -> tuple[Image.Image, str]:
    """The RGB picture, and in words how it was made."""
    values = _chosen_bands(readings, display)
    if values.dtype == np.uint8 and readings.window is None:
        _refuse_blank(values, np.ones(values.shape, bool), values, readings, display)
        picture = _to_image(255 - values if readings.low_is_white else values)
        return show_picture(picture, display)

    values = _unrotated(values, display.rotate_bits)
    present = _present(values, readings, display)

    # Wavelengths differ in gain, so each is stretched alone; colours together, to keep their balance.
    groups = [slice(band, band + 1) for band in range(values.shape[2])] if display.bands else [slice(None)]
    levels = np.empty(values.shape, np.uint8)
    spans = []
    for group in groups:
        levels[..., group], span = _stretch(values[..., group], present[..., group], display, readings)
        spans.append(span)
    _refuse_blank(levels, present, values, readings, display)
    pixels = _styled(levels, display.invert != readings.low_is_white, display.colormap)
    pixels[~present.any(axis=2)] = 0
    note = f"{values.dtype.name} readings, shown from {', '.join(spans)}"
    if not present.all():
        note += f"; {1 - present.mean():.1%} missing, shown black"
    return _to_image(pixels), note


def show_picture(picture: Image.Image, display: Display) -> tuple[Image.Image, str]:
    """An 8-bit RGB picture has been through someone's display rule already, so its levels stay."""
    if display.invert or display.colormap:
        pixels = np.asarray(picture)
        if (pixels == pixels[..., :1]).all():
            styled = _styled(pixels[..., :1], display.invert, display.colormap)
            return _to_image(styled), "8-bit grey picture, recoloured but not stretched"
    return picture, "8-bit picture, levels unchanged"


def _chosen_bands(readings: Readings, display: Display) -> np.ndarray:
    count = readings.values.shape[2]
    if display.bands:
        if max(display.bands) >= count:
            raise VsxError(f"display.bands asks for band {max(display.bands)}, but it has 0 to {count - 1}")
        return readings.values[..., list(display.bands)]
    if count == 1:
        return readings.values
    if not readings.colour:
        raise VsxError(f"it has {count} bands or frames; choose one or three with the sensor's display.bands")
    first = readings.values[..., :1]
    is_grey = all(np.array_equal(first, readings.values[..., [band]], equal_nan=True) for band in (1, 2))
    return first if is_grey else readings.values


def _unrotated(values: np.ndarray, bits: int) -> np.ndarray:
    if not bits:
        return values
    if values.dtype.name != "uint16":
        raise VsxError(f"display.rotate_bits needs 16-bit readings, but these are {values.dtype.name}")
    return (values >> bits) | (values << (16 - bits))


def _present(values: np.ndarray, readings: Readings, display: Display) -> np.ndarray:
    """Which values are readings."""
    causes = {"NaN or infinite": ~np.isfinite(values)}
    for marker in (*display.missing, readings.marker):
        if marker is not None:
            with np.errstate(over="ignore"):
                # A pure red pixel has no green, but it is not missing.
                causes[f"the no-data value {marker:g}"] = (values == marker).all(axis=2, keepdims=True)
    if readings.absent is not None:
        causes["marked as transparent or as padding"] = readings.absent[..., None]
    if display.scale == "log":
        causes["0 or less, on a log scale"] = values <= 0
    present = np.ones(values.shape, bool)
    for missing in causes.values():
        present &= ~missing
    if not present.any():
        found = " or ".join(cause for cause, missing in causes.items() if missing.any())
        raise VsxError(f"every reading in it is missing: each is {found}")
    return present


def _stretch(
    values: np.ndarray, present: np.ndarray, display: Display, readings: Readings
) -> tuple[np.ndarray, str]:
    """Levels, and in words which readings became 0 and 255."""
    if not present.any():
        raise VsxError("every reading in one of its bands is missing")
    forward: Callable[..., np.ndarray] = np.log if display.scale == "log" else np.asarray
    back: Callable[..., np.ndarray] = np.exp if display.scale == "log" else np.asarray
    found = values[present]
    scaled = forward((readings.curve(found) if readings.curve else found).astype(np.float64))
    markers: list[float] = []
    knee = None
    if display.range:
        low, high = forward(display.range)
        if scaled.min() > high or scaled.max() < low:
            raise VsxError(
                f"its readings run from {back(scaled.min()):g} to {back(scaled.max()):g}, all outside the "
                f"sensor's display.range of {display.range[0]:g} to {display.range[1]:g}"
            )
    elif readings.window and not display.percentiles:
        low, high = readings.window
    else:
        low, high = _own_range(scaled, display)
        markers = far_markers(found, forward)
        usable = scaled[~np.isin(found, markers)] if markers else scaled
        if markers and (low < usable.min() or high > usable.max()):
            low, high = _own_range(usable, display)
        if display.scale == "auto" and not display.percentiles:
            knee = crowded_end(usable, low, high)

    levels = np.zeros(values.shape, np.uint8)
    span = f"{back(low):g} to {back(high):g}"
    if knee is not None:
        levels[present] = np.rint(np.interp(scaled, (low, knee, high), (*_CROWDED_LEVELS, 255), left=0))
        span += f", with most levels given to those up to {knee:g}"
    elif high > low:
        np.clip(scaled, low, high, out=scaled)
        scaled -= low
        scaled *= 255 / (high - low)
        levels[present] = np.rint(scaled, out=scaled)
    else:
        levels[present] = np.select([scaled < low, scaled > high], [0, 255], 128)
    if markers:
        listed = " and ".join(f"{marker:g}" for marker in markers)
        span += f" (clipping {listed}, which may belong in the sensor's display.missing)"
    return levels, span


def _own_range(scaled: np.ndarray, display: Display) -> tuple[float, float]:
    if display.percentiles:
        low, high = np.percentile(scaled, display.percentiles)
        return low, high
    return extremes_without_outliers(scaled)


def _is_flat(values: np.ndarray, present: np.ndarray) -> bool:
    bands = (values[..., band][present[..., band]] for band in range(values.shape[2]))
    return all((band == band[:1]).all() for band in bands)


def _refuse_blank(
    levels: np.ndarray, present: np.ndarray, values: np.ndarray, readings: Readings, display: Display
) -> None:
    """A file may hold a blank picture, but its display rule must not make one."""
    if not _is_flat(levels, present):
        return
    if not _is_flat(values, present):
        found = f"its readings, which run from {values[present].min():g} to {values[present].max():g}"
        if display.range:
            raise VsxError(
                f"it would be blank: the sensor's display.range of {display.range[0]:g} to "
                f"{display.range[1]:g} gives one level to all {found}"
            )
        if readings.window:
            raise VsxError(
                f"it would be blank: its own DICOM window or look-up table gives one level to all {found}. "
                "To replace the window, set the sensor's display.range or display.percentiles"
            )
    elif display.bands and present.all() and not _is_flat(readings.values, np.isfinite(readings.values)):
        raise VsxError(f"it would be blank: display.bands {list(display.bands)} holds one value throughout")


def _styled(levels: np.ndarray, invert: bool, colormap: str | None) -> np.ndarray:
    if invert:
        levels = 255 - levels
    if colormap is None or levels.shape[2] == 3:
        return levels
    from matplotlib import colormaps

    palette = colormaps[colormap](np.linspace(0, 1, 256), bytes=True)[:, :3]
    return palette[levels[..., 0]]


def _to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
