"""Synthetic scenes of simple solids, and how each sensor would see them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIDE = 384
# Centres, as fractions of the picture. An object stays wholly inside its quarter.
QUARTERS = {
    "top left": (0.25, 0.25),
    "top right": (0.75, 0.25),
    "bottom left": (0.25, 0.75),
    "bottom right": (0.75, 0.75),
}


def _around(corners: int, radii: tuple[float, ...] = (1,)) -> np.ndarray:
    """Corners spread round the origin, the first straight up."""
    angles = np.arange(corners) * 2 * np.pi / corners
    return np.resize(radii, corners)[:, None] * np.stack([np.sin(angles), -np.cos(angles)], axis=1)


_ARM = np.array([(-0.3, -0.3), (-0.3, -0.95), (0.3, -0.95)])
_QUARTER_TURN = np.array([(0, 1), (-1, 0)])
OUTLINES = {
    "circle": _around(64, (0.85,)),
    "square": np.array([(-0.7, -0.7), (0.7, -0.7), (0.7, 0.7), (-0.7, 0.7)]),
    "triangle": _around(3),
    "star": _around(10, (1, 0.42)),
    "cross": np.concatenate([_ARM @ np.linalg.matrix_power(_QUARTER_TURN, turn) for turn in range(4)]),
}
# Where each backdrop has material, given coordinates counted in repeats of its pattern.
BACKDROPS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "plain": lambda x, y: np.zeros_like(x, dtype=bool),
    "striped": lambda x, y: x % 1 < 0.5,
    "checkered": lambda x, y: (x % 1 < 0.5) ^ (y % 1 < 0.5),
    "dotted": lambda x, y: np.hypot(x % 1 - 0.5, y % 1 - 0.5) < 0.2,
}


@dataclass(frozen=True)
class Solid:
    shape: str
    quarter: str
    celsius: float
    metres: float
    # Grams per cubic centimetre. All solids are equally thick.
    density: float
    # The share of light that its paint reflects.
    reflectance: float


@dataclass(frozen=True)
class Scene:
    solids: tuple[Solid, ...]
    backdrop: str
    # Solids sit a little clockwise or anticlockwise of their quarter's centre, so that two scenes that
    # differ in this look alike only in a mirror, even with the same solids.
    clockwise: bool


class Exposure:
    """One view of a scene: exact placement, uneven surroundings and noise, all drawn from `rng`."""

    def __init__(self, scene: Scene, rng: np.random.Generator) -> None:
        self.rng = rng
        self.y, x = np.mgrid[0:SIDE, 0:SIDE] / SIDE
        repeats, shift = rng.uniform(5, 8), rng.random(2)
        self.pattern = BACKDROPS[scene.backdrop](x * repeats + shift[0], self.y * repeats + shift[1])
        coarse = Image.fromarray(rng.uniform(-1, 1, (8, 8)).astype(np.float32))
        self.unevenness = np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
        self.masks = [(solid, self._place(solid, scene.clockwise)) for solid in scene.solids]

    def _place(self, solid: Solid, clockwise: bool) -> Image.Image:
        radius, tilt = self.rng.uniform(0.14, 0.2), self.rng.uniform(-0.25, 0.25)
        middle = np.array(QUARTERS[solid.quarter])
        along = np.sign(middle - 0.5) @ _QUARTER_TURN * (1 if clockwise else -1)
        centre = middle + along * self.rng.uniform(0.02, 0.25 - radius, 2)
        turn = np.array([(np.cos(tilt), np.sin(tilt)), (-np.sin(tilt), np.cos(tilt))])
        corners = (OUTLINES[solid.shape] @ turn * radius + centre) * SIDE
        mask = Image.new("L", (SIDE, SIDE))
        ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=255)
        return mask

    def readings(self, behind: np.ndarray, reading: Callable[[Solid], float], blur: float) -> np.ndarray:
        for solid, mask in self.masks:
            cover = np.asarray(mask.filter(ImageFilter.GaussianBlur(blur))) / 255
            behind = behind * (1 - cover) + reading(solid) * cover
        return behind

    def noise(self, spread: float) -> np.ndarray:
        return self.rng.normal(0, spread, (SIDE, SIDE))


def _coloured(readings: np.ndarray, palette: Mapping[Any, tuple[int, int, int]]) -> np.ndarray:
    channels = zip(*palette.values(), strict=True)
    return np.stack([np.interp(readings, list(palette), channel) for channel in channels], axis=-1)


def _thermal(view: Exposure) -> np.ndarray:
    wall = 12 + 6 * view.pattern + 5 * view.unevenness
    celsius = view.readings(wall, lambda solid: solid.celsius, blur=3) + view.noise(0.7)
    iron = {0: (0, 0, 20), 18: (70, 10, 120), 38: (205, 55, 70), 60: (250, 150, 10), 90: (255, 255, 200)}
    return _coloured(celsius, iron)


def _depth(view: Exposure) -> np.ndarray:
    wall = 7.4 - 0.9 * view.y - 0.8 * view.pattern + 0.6 * view.unevenness
    metres = view.readings(wall, lambda solid: solid.metres, blur=0.7) + view.noise(0.02)
    return _coloured(metres, {0.5: (255, 255, 255), 8: (0, 0, 0)})


def _xray(view: Exposure) -> np.ndarray:
    tray = 0.3 + 0.4 * view.pattern + 0.25 * view.unevenness
    # Rays pass through a solid, so the tray behind it still shows.
    mass = tray + view.readings(np.zeros_like(tray), lambda solid: solid.density, blur=1) + view.noise(0.02)
    scanner = {0: (255, 255, 255), 1: (250, 205, 140), 3: (225, 120, 20), 6: (30, 80, 170), 10: (5, 10, 50)}
    return _coloured(mass, scanner)


def _rgb(view: Exposure) -> np.ndarray:
    sky_and_grass = _coloured(view.y, {0: (70, 130, 220), 0.55: (140, 185, 225), 0.6: (80, 150, 70)})
    colours = sky_and_grass * (0.9 - 0.2 * view.pattern + 0.15 * view.unevenness)[..., None]
    for solid, mask in view.masks:
        paint = np.array([1, view.rng.uniform(0.7, 1), view.rng.uniform(0.1, 0.5)])
        colours[np.asarray(mask) > 0] = 255 * solid.reflectance * paint
    return (colours + view.noise(1.5)[..., None]).clip(0, 255)


CAMERAS = {"thermal": _thermal, "depth": _depth, "xray": _xray, "rgb": _rgb}


def photograph(scene: Scene, sensor: str, rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(CAMERAS[sensor](Exposure(scene, rng)).round().astype(np.uint8))
