"""The display rule: from a sensor's readings to 8-bit levels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from vsx_ray.config.sensors import Display
from vsx_ray.errors import VsxError


@dataclass(frozen=True, slots=True)
class Readings:
    """What a file holds when it is not a finished picture."""

    # Height x width x bands.
    values: np.ndarray
    # Whether three bands are red, green and blue, rather than frames or wavelengths.
    colour: bool = False
    # Pixels that the file itself marks as having no reading.
    absent: np.ndarray | None = None
    # The file's own choice of values to show as black and white.
    window: tuple[float, float] | None = None
    # MONOCHROME1 and WhiteIsZero.
    low_is_white: bool = False
    # As in EXIF.
    orientation: int = 1


def show_readings(readings: Readings, display: Display) -> tuple[Image.Image, str]:
    """The RGB picture, and in words how it was made."""
    values = _chosen_bands(readings, display)
    if values.dtype == np.uint8 and readings.window is None:
        picture = _to_image(255 - values if readings.low_is_white else values)
        return show_picture(picture, display)

    values = _unrotated(values, display.rotate_bits)
    present = np.isfinite(values)
    if display.missing is not None:
        is_missing = values == display.missing
        # A pure red pixel has no green, but it is not missing.
        present &= ~is_missing.all(axis=2, keepdims=True)
    if readings.absent is not None:
        present &= ~readings.absent[..., None]
    if display.scale == "log":
        present &= values > 0

    # Wavelengths differ in gain, so each is stretched alone; colours together, to keep their balance.
    groups = [slice(band, band + 1) for band in range(values.shape[2])] if display.bands else [slice(None)]
    levels = np.empty(values.shape, np.uint8)
    spans = []
    for group in groups:
        levels[..., group], span = _stretch(values[..., group], present[..., group], display, readings.window)
        spans.append(f"{span[0]:g} to {span[1]:g}")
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


def _stretch(
    values: np.ndarray, present: np.ndarray, display: Display, window: tuple[float, float] | None
) -> tuple[np.ndarray, tuple[float, float]]:
    """Levels, and the readings that became 0 and 255."""
    if not present.any():
        raise VsxError("every reading in it is missing")
    forward, back = (np.log, np.exp) if display.scale == "log" else (np.asarray, np.asarray)
    scaled = forward(values[present].astype(np.float64))
    if display.range:
        low, high = forward(display.range)
        if scaled.min() > high or scaled.max() < low:
            raise VsxError(
                f"its readings run from {back(scaled.min()):g} to {back(scaled.max()):g}, all outside the "
                f"sensor's display.range of {display.range[0]:g} to {display.range[1]:g}"
            )
    elif display.percentiles:
        low, high = np.percentile(scaled, display.percentiles)
    else:
        low, high = window or _extremes_without_outliers(scaled)

    levels = np.zeros(values.shape, np.uint8)
    if high > low:
        np.clip(scaled, low, high, out=scaled)
        scaled -= low
        scaled *= 255 / (high - low)
        levels[present] = np.rint(scaled, out=scaled)
    else:
        levels[present] = np.select([scaled < low, scaled > high], [0, 255], 128)
    return levels, (float(back(low)), float(back(high)))


def _extremes_without_outliers(values: np.ndarray) -> tuple[float, float]:
    """Cutting at a percentile would flatten small warm targets, so cut only what lies far beyond one."""
    low, high = np.percentile(values, [1, 99], method="nearest")
    if high > low:
        reach = (float(high) - float(low)) / 2
        values = values[(values >= low - reach) & (values <= high + reach)]
    return values.min(), values.max()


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
