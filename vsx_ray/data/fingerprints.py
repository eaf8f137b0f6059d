"""Perceptual hashes, the rule for when two pictures look alike, and a search that does not visit every pair.

A hash is a 64-bit pHash, which the search indexes, and a 256-bit one, which confirms a match: on 64 bits
alone, different bags in an X-ray scanner are as close as two crops of one picture. A fingerprint holds the
hashes of a picture's eight orientations, upright first, since augmented exports mirror and turn their images.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from PIL import Image
from scipy.fft import dctn

from vsx_ray.progress import Counter

COARSE_BITS_APART = 8
FINE_BITS_APART = 56
ORIENTATIONS = 8
_WORDS = (64 + 256) // 64
# Hashes at most 8 bits apart are at most 2 apart in one of these three parts: (shift, width).
_PARTS = ((0, 21), (21, 21), (42, 22))
_PAIRS_AT_ONCE = 500_000


def fingerprint(image: Image.Image) -> str:
    small = image.convert("L").resize((64, 64), Image.Resampling.LANCZOS, reducing_gap=3)
    smaller = small.resize((32, 32), Image.Resampling.LANCZOS)
    return np.packbits(np.hstack([_phashes(smaller), _phashes(small)])).tobytes().hex()


def _phashes(square: Image.Image) -> np.ndarray:
    """For each orientation, which of the lowest frequencies are above their median."""
    pixels, side = np.asarray(square), square.width // 4
    views = [np.rot90(face, turns) for face in (pixels, pixels.T) for turns in range(4)]
    lowest = dctn(np.stack(views), axes=(1, 2))[:, :side, :side].reshape(ORIENTATIONS, -1)
    return lowest > np.median(lowest, axis=1, keepdims=True)


def look_alike(first: str, second: str) -> bool:
    one, other = _words([first, second])
    return bool(_compare(one[:1], other)[0].any())


def close_pairs(
    left: Sequence[str], right: Sequence[str]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The pairs that `look_alike`, as batches of (indices into left, indices into right, bits apart).

    A pair may come more than once.
    """
    # All orientations go into the index, so that there are no more look-ups than for one.
    upright, turned = _words(left)[:, 0], _words(right).reshape(-1, _WORDS)
    left_coarse, right_coarse = upright[:, 0].copy(), turned[:, 0]
    counter = Counter("Finding look-alikes", "passes", sum(len(_flips(width)) for _, width in _PARTS))
    for shift, width in _PARTS:
        left_part, right_part = (
            ((coarse >> shift) % 2**width).astype(np.int64) for coarse in (left_coarse, right_coarse)
        )
        order = np.argsort(right_part)
        indexed = right_coarse[order]
        sizes = np.bincount(right_part, minlength=2**width).astype(np.int32)
        starts = np.cumsum(sizes, dtype=np.int32) - sizes
        for flip in _flips(width):
            bucket = left_part ^ flip
            for ours, places in _expand(starts[bucket], sizes[bucket]):
                # Most pairs fail on the first word, so only the rest are fetched whole.
                likely = np.bitwise_count(left_coarse[ours] ^ indexed[places]) <= COARSE_BITS_APART
                ours, theirs = ours[likely], order[places[likely]]
                close, apart = _compare(upright[ours], turned[theirs])
                if close.any():
                    yield ours[close], theirs[close] // ORIENTATIONS, apart[close]
            counter.advance()


def _compare(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of hashes: whether they match, and by how many bits the fine ones differ."""
    apart = np.bitwise_count(ours ^ theirs)
    fine = apart[:, 1:].sum(axis=1)
    return (apart[:, 0] <= COARSE_BITS_APART) & (fine <= FINE_BITS_APART), fine


def _words(fingerprints: Sequence[str]) -> np.ndarray:
    """Shape (pictures, orientations, words)."""
    words = np.frombuffer(b"".join(map(bytes.fromhex, fingerprints)), ">u8")
    return words.astype(np.uint64).reshape(-1, ORIENTATIONS, _WORDS)


def _flips(width: int) -> list[int]:
    return [sum(1 << bit for bit in bits) for count in range(3) for bits in combinations(range(width), count)]


def _expand(starts: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Every (i, starts[i] + offset below sizes[i]), in batches, as a still video fills one bucket."""
    hits = np.flatnonzero(sizes)
    step = max(1, _PAIRS_AT_ONCE // sizes.max(initial=1))
    for first in range(0, len(hits), step):
        batch = hits[first : first + step]
        counts = sizes[batch]
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        yield np.repeat(batch, counts), np.repeat(starts[batch], counts) + offsets
