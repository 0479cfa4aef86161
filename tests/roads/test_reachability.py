import numpy as np
import pytest
from support.random_roads import compute_dijkstra_table

from omo_agents.roads.reachability import find_unreachable_pairs


@pytest.mark.parametrize("seed", range(30))
def test_unreachable_pairs_match_dijkstra(seed):
    rng = np.random.default_rng(seed)
    node_count = rng.integers(2, 15)
    tail, head = rng.integers(node_count, size=(2, rng.integers(1, 3 * node_count)))
    closed = rng.random(node_count) < rng.choice([0, 0.3, 1])
    origin, destination = rng.permutation(np.argwhere(1 - np.eye(node_count))).T
    distances = compute_dijkstra_table(tail, head, closed, np.ones(len(tail)))
    expected = np.flatnonzero(np.isinf(distances[origin, destination]))
    assert np.array_equal(find_unreachable_pairs(tail, head, closed, origin, destination), expected)
