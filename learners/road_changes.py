"""Detects a change of the link cost functions from the observed flows and costs."""

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel

#: A link's cost changes by at most this multiple of its flow's relative change. It is the largest
#: plausible power of a cost function.
_MAX_ELASTICITY = 20.0
#: Flows and costs under this fraction of their mean count as that fraction.
_MIN_FRACTION = 1e-3


@kernel()
def measure_unexplained_change(
    old_flows: Floats, old_costs: Floats, flows: Floats, costs: Floats, offsets: Ints
) -> Floats:
    """Return each player's largest relative change in a link's cost that its flow cannot explain.

    It is 0, up to rounding, for two observations of the same separable increasing costs.
    """
    result = np.zeros(len(offsets) - 1)
    for player in range(len(result)):
        first, end = offsets[player], offsets[player + 1]
        total_flow = total_cost = 1e-300
        for link in range(first, end):
            total_flow += flows[link]
            total_cost += flows[link] * abs(costs[link])
        min_flow = _MIN_FRACTION * total_flow / (end - first)
        min_cost = _MIN_FRACTION * total_cost / total_flow
        for link in range(first, end):
            flow_change, cost_change = flows[link] - old_flows[link], costs[link] - old_costs[link]
            change = abs(cost_change) / (max(abs(costs[link]), abs(old_costs[link])) + min_cost)
            if flow_change * cost_change > 0:
                base_flow = min(flows[link], old_flows[link]) + min_flow
                change -= _MAX_ELASTICITY * abs(flow_change) / base_flow
            result[player] = max(result[player], change)
    return result
