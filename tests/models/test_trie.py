import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vsx_ray.models.path import runs
from vsx_ray.models.trie import merge

sequences = st.lists(st.lists(st.integers(-2, 2), min_size=1, max_size=6), min_size=1, max_size=8)


@given(sequences)
def test_each_token_sees_exactly_its_own_prefix_and_keeps_its_position(lists):
    trie = merge([np.array(one) for one in lists])
    positions = trie.spread([np.arange(len(one)) for one in lists])
    for one, path in zip(lists, trie.paths, strict=True):
        for position, node in enumerate(path):
            visible = [other for other in range(len(trie)) if other <= node < trie.ends[other]]
            assert trie.tokens[visible].tolist() == one[: position + 1]
            assert positions[node] == position


@given(sequences)
def test_no_prefix_is_read_twice(lists):
    prefixes = {tuple(one[: end + 1]) for one in lists for end in range(len(one))}
    assert len(merge([np.array(one) for one in lists])) == len(prefixes)


@given(st.lists(st.integers(1, 9), max_size=12), st.integers(1, 12))
def test_runs_cover_everything_within_the_budget(costs, budget):
    pieces = [costs[run] for run in runs(costs, budget)]
    assert [cost for piece in pieces for cost in piece] == costs
    assert all(sum(piece) <= budget or len(piece) == 1 for piece in pieces)
