"""Perceptual hashes, and a search for close ones that does not visit every pair.

A fingerprint is a 64-bit pHash, which the search indexes, and a 256-bit one, which confirms a match:
on 64 bits alone, different bags in an X-ray scanner are as close as two crops of one picture.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import imagehash
import numpy as np
from PIL import Image

COARSE_BITS_APART = 8
FINE_BITS_APART = 56
# Hashes at most 8 bits apart are at most 2 apart in one of these three parts: (shift, width).
_PARTS = ((0, 21), (21, 21), (42, 22))
_PAIRS_AT_ONCE = 500_000


def fingerprint(image: Image.Image) -> str:
    small = image.convert("L").resize((64, 64), Image.Resampling.LANCZOS, reducing_gap=3)
    return f"{imagehash.phash(small, 8)}{imagehash.phash(small, 16)}"


def close_pairs(
    left: Sequence[str], right: Sequence[str]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of (indices into left, indices into right, bits apart). A pair may come more than once."""
    left_words, right_words = _words(left), _words(right)
    for shift, width in _PARTS:
        left_part, right_part = (
            ((words[:, 0] >> shift) % 2**width).astype(np.int64) for words in (left_words, right_words)
        )
        order = np.argsort(right_part)
        sizes = np.bincount(right_part, minlength=2**width).astype(np.int32)
        starts = np.cumsum(sizes, dtype=np.int32) - sizes
        for flip in _flips(width):
            bucket = left_part ^ flip
            for ours, places in _expand(starts[bucket], sizes[bucket]):
                theirs = order[places]
                apart = np.bitwise_count(left_words[ours] ^ right_words[theirs])
                fine = apart[:, 1:].sum(axis=1)
                close = (apart[:, 0] <= COARSE_BITS_APART) & (fine <= FINE_BITS_APART)
                if close.any():
                    yield ours[close], theirs[close], fine[close]


def _words(fingerprints: Sequence[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(fingerprints)), ">u8").astype(np.uint64).reshape(-1, 5)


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
