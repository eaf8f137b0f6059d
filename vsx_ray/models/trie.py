"""Token sequences merged on their common prefixes, laid out as one sequence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Trie:
    """Nodes in depth-first order, so node j is i or an ancestor of i exactly when j <= i < ends[j]."""

    tokens: Ints
    ends: Ints
    # For each sequence, the node of each of its tokens.
    paths: list[Ints]

    def __len__(self) -> int:
        return len(self.tokens)

    def leaves(self) -> Ints:
        """Each sequence's last node."""
        return np.array([path[-1] for path in self.paths])

    def spread(self, values: Sequence[Ints]) -> Ints:
        """Each sequence's per-token values (the last axis), at that token's node."""
        merged = np.empty((*values[0].shape[:-1], len(self)), dtype=np.int64)
        for path, value in zip(self.paths, values, strict=True):
            merged[..., path] = value
        return merged


def common_prefix(first: Ints, second: Ints) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def merge(sequences: Sequence[Ints], trees: Sequence[int] | None = None) -> Trie:
    """With `trees`, only sequences with the same number are merged, and the trees follow in that order."""
    numbers = trees or [0] * len(sequences)
    # In lexicographic order, a sequence shares no more with any earlier one than with the one before it.
    order = sorted(range(len(sequences)), key=lambda index: (numbers[index], sequences[index].tolist()))
    previous, path = order[0], np.empty(0, dtype=np.int64)
    paths = [path] * len(sequences)
    pieces: list[Ints] = []
    size, ends = 0, np.empty(sum(map(len, sequences)), dtype=np.int64)
    for index in order:
        sequence = sequences[index]
        follows = pieces and numbers[previous] == numbers[index]
        shared = common_prefix(sequences[previous], sequence) if follows else 0
        pieces.append(sequence[shared:])
        path = np.concatenate([path[:shared], np.arange(size, size + len(pieces[-1]))])
        size += len(pieces[-1])
        ends[path] = size
        paths[index], previous = path, index
    return Trie(np.concatenate(pieces), ends[:size], paths)
