"""Which readings become black and white, when neither the user nor the file fixes them."""

from collections.abc import Callable
from itertools import product

import numpy as np

# What sensors and converters write for "no reading": the ends of integer types, and rows of nines.
_USUAL_MARKERS = {
    sign * size
    for sign in (1, -1)
    for size in (
        *(2**bits - less for bits in (11, 12, 14, 15, 16, 31, 32) for less in (0, 1, 2)),
        *(10**digits - 1 for digits in range(3, 10)),
    )
}
# How far outside the readings a marker lies, in multiples of their spread. A value that could be a
# flat, hot object must lie much further out than one that could hardly be a reading.
_USUAL_GAP, _ZERO_GAP, _OTHER_GAP = 1, 4, 16
# With fewer different readings than this, a picture is a drawing of flat areas, and any of them may be far.
_FEWEST_READINGS = 16
# A rarer value is left to the rule for outliers.
_MARKER_SHARE = 0.001
# So a sample of a large image shows every marker, and costs little to sort.
_SAMPLE_SIZE = 1_000_000


def extremes_without_outliers(values: np.ndarray) -> tuple[float, float]:
    """Cutting at a percentile would flatten small warm targets, so cut only what lies far beyond one."""
    low, high = np.percentile(values, [1, 99], method="nearest")
    if high > low:
        reach = (float(high) - float(low)) / 2
        values = values[(values >= float(low) - reach) & (values <= float(high) + reach)]
    return float(values.min()), float(values.max())


def far_markers(readings: np.ndarray, scale: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    """Up to two exact values at each end that many pixels share, far outside all the other readings."""
    readings = readings[:: 1 + readings.size // _SAMPLE_SIZE]
    values, counts = np.unique(readings, return_counts=True)
    places, below = scale(values.astype(np.float64)), np.concatenate([[0], np.cumsum(counts)])
    common = np.flatnonzero(counts > _MARKER_SHARE * readings.size).tolist()

    def are_far(lows: list[int], highs: list[int]) -> bool:
        first, last = max(lows, default=-1) + 1, min(highs, default=len(values)) - 1
        if last <= first:
            return False
        ranks = np.interp([0.01, 0.99], [0, 1], [below[first], below[last + 1] - 1])
        low, high = places[np.searchsorted(below, ranks, side="right") - 1].tolist()
        if low == high:
            low, high = places[[first, last]].tolist()
        for index in (*lows, *highs):
            value, place = float(values[index]), float(places[index])
            is_usual = value in _USUAL_MARKERS or abs(value) >= 1e30
            if not is_usual and last - first < _FEWEST_READINGS:
                return False
            gap = _USUAL_GAP if is_usual else _OTHER_GAP if value else _ZERO_GAP
            if max(low - place, place - high) <= gap * (high - low):
                return False
        return True

    ends = [(common[:lows], common[::-1][:highs]) for lows, highs in product(range(3), repeat=2)]
    found = max((lows + highs for lows, highs in ends if are_far(lows, highs)), key=len, default=[])
    return sorted(values[found].tolist())


def crowded_end(values: np.ndarray, low: float, high: float) -> float | None:
    """Where the low readings end, if half of all would be squeezed into the darkest 16 levels."""
    median, end = np.median(values), high
    while median - low < (end - low) / 16:
        closer = extremes_without_outliers(values[values <= low + (end - low) / 8])[1]
        if closer <= low:
            break
        end = closer
    return end if end < high else None
