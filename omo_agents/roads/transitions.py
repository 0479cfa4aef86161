"""Converts flows into Markov chains over links, from which routes are sampled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents._support.threads import map_in_threads
from omo_agents.roads.hierarchy.batches import Batches
from omo_agents.roads.network import Network
from omo_agents.roads.route_set import RouteSet, build_pair_batches
from omo_agents.roads.routes.pool import Routes

LINK_COLUMN, CDF_COLUMN, NEXT_STATE_COLUMN = range(3)
TERMINAL_STATE, INVALID_STATE = -1, -2
#: Cumulative probabilities and random draws are integers up to this value.
CDF_MAX = 2**31 - 1

_MAX_CHUNK_SIZE = 2**22
_MIN_RELATIVE_FLOW = 1e-10  # relative to the smallest demand


class TransitionTable(NamedTuple):
    """A Markov chain whose states are ranges of rows in `transitions`.

    From a state, the first row whose CDF is at least a uniform draw gives the next link and state.
    The pair `pairs[i]` starts in `initial_states[i]`. If `is_reversed`, walks run from the
    destination to the origin.
    """

    transitions: Ints
    pairs: Ints
    initial_states: Ints
    is_reversed: bool


def build_route_transitions(routes: Routes) -> TransitionTable:
    """Return a chain that chooses a route in each pair's initial state and then follows it."""
    route_count, lengths = len(routes.pair), np.diff(routes.starts)
    transitions = np.empty((route_count + len(routes.links), 3), np.int32)
    transitions[route_count:, LINK_COLUMN], transitions[route_count:, CDF_COLUMN] = (
        routes.links,
        CDF_MAX,
    )
    transitions[route_count:, NEXT_STATE_COLUMN] = np.arange(
        route_count + 1, len(transitions) + 1, dtype=np.int32
    )
    transitions[route_count + routes.starts[:-1] + lengths - 1, NEXT_STATE_COLUMN] = TERMINAL_STATE
    initial_states = compute_offsets(np.bincount(routes.pair))
    transitions[:route_count] = transitions[route_count + routes.starts[:-1]]
    transitions[:route_count, CDF_COLUMN] = _compute_cdf(routes.flow, initial_states)
    return TransitionTable(
        transitions, np.arange(len(initial_states) - 1), initial_states[:-1], False
    )


def build_flow_transitions(
    network: Network, pairs: Ints | None, space: RouteSet, mixture: Sequence[tuple[float, Floats]]
) -> list[TransitionTable]:
    """Return chains with a state for each (destination, node), for a mixture of (weight, scores).

    Leaving each node in proportion to the destination's link flows reproduces those flows.
    """
    batches, order = build_pair_batches(network, pairs)
    tails = network.head if batches.is_reversed else network.tail
    min_flow = _MIN_RELATIVE_FLOW * network.demand[order].min()

    def build_table(batch_range: range) -> TransitionTable:
        loads = space.compute_loads_by_target(mixture, batch_range)
        limit = (
            100 * len(network.nodes) * network.demand[order[batches.get_pairs(batch_range)]].sum()
        )
        if loads.sum() > limit:
            raise InputError(
                f"cannot sample routes: total link flow {loads.sum():.3g} exceeds 100 × node count "
                f"× demand = {limit:.3g}, so most flow is on cycles; increase rounds"
            )
        transitions, initial_states = _build_target_transitions(
            batches, batch_range, tails, np.where(loads > min_flow, loads, 0.0)
        )
        return TransitionTable(
            transitions, order[batches.get_pairs(batch_range)], initial_states, batches.is_reversed
        )

    chunk_size = int(np.clip(_MAX_CHUNK_SIZE // (16 * len(tails)), 1, 8))
    all_batches = range(len(batches.arc_counts))
    return map_in_threads(
        build_table,
        [all_batches[index : index + chunk_size] for index in all_batches[::chunk_size]],
    )


def _build_target_transitions(
    batches: Batches, batch_range: range, tails: Ints, loads: Floats
) -> tuple[Ints, Ints]:
    """Return the transitions of `batch_range`, and the initial state of each of its pairs."""
    link_order, node_count = tails.argsort(kind="stable"), len(batches.hierarchy.source)
    target, link = np.nonzero(loads[:, link_order])
    link = link_order[link]
    keys = target * node_count + tails[link]
    state_offsets = np.flatnonzero(np.diff(keys, prepend=-1))

    def find_states(targets: Ints, node: Ints) -> Ints:
        query_keys = targets * node_count + node
        indices = np.minimum(keys.searchsorted(query_keys), len(keys) - 1)
        return np.where(keys[indices] == query_keys, indices, INVALID_STATE)

    target_range, heads = batches.get_targets(batch_range), batches.head[link]
    has_arrived = heads == batches.layout.target[target_range.start + target]
    cdf = _compute_cdf(loads[target, link], np.append(state_offsets, len(link)))
    transitions = np.column_stack(
        (link, cdf, np.where(has_arrived, TERMINAL_STATE, find_states(target, heads)))
    )
    pair_counts = np.diff(batches.layout.pair_offsets[target_range.start : target_range.stop + 1])
    initial_states = find_states(
        np.repeat(np.arange(len(target_range)), pair_counts),
        batches.start[batches.get_pairs(batch_range)],
    )
    return transitions.astype(np.int32), initial_states


def _compute_cdf(flow: Floats, offsets: Ints) -> Ints:
    """Return each block's cumulative distribution. Integer sums keep the blocks independent."""
    sizes = np.diff(offsets)
    probabilities = flow / np.repeat(np.add.reduceat(flow, offsets[:-1]), sizes)
    cumulative = compute_offsets(np.rint(probabilities * 2**36).astype(np.int64) >> 5)
    block_cumulative = cumulative[1:] - np.repeat(cumulative[offsets[:-1]], sizes)
    is_last_used = block_cumulative == np.repeat(block_cumulative[offsets[1:] - 1], sizes)
    return np.where(is_last_used, CDF_MAX, block_cumulative - 1)
