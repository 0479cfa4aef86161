"""Numerical tests of a user's link cost function."""

from collections.abc import Iterator

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents.roads.cost_terms import CostFunction

#: The scales of the flows at which a function is probed, since it has no natural unit.
_FLOW_SCALES = 10.0 ** np.arange(-2, 7)
_ROUNDING = 1e-12


def find_cross_dependency(cost: CostFunction, link_count: int) -> tuple[int, int] | None:
    """Return a link and another link on whose flow its cost depends, if probing finds any.

    Any two links differ in some bit of their indices. So changing the flows of the links with one
    value of one bit, for every bit and value, separates each link from each other one.
    """
    rng = np.random.default_rng(0)
    for scale in _FLOW_SCALES:
        flow, changed_flow = scale * rng.uniform(0.1, 1, (2, link_count))
        baseline = _evaluate_cost(cost, flow)
        for is_changed in _iterate_subsets(link_count):
            probe = np.where(is_changed, changed_flow, flow)
            is_affected = _find_differences(baseline, _evaluate_cost(cost, probe)) & ~is_changed
            if is_affected.any():
                link = int(is_affected.argmax())
                return link, _find_cause(cost, flow, probe, link)
    return None


def _iterate_subsets(link_count: int) -> Iterator[Bools]:
    for bit in range((link_count - 1).bit_length()):
        has_bit = (np.arange(link_count) >> bit) & 1 == 1
        yield from (has_bit, ~has_bit)


def _evaluate_cost(cost: CostFunction, flow: Floats) -> Floats:
    """Return the costs, or NaN if `flow` is outside the function's domain."""
    try:
        with np.errstate(all="ignore"):
            return np.array(cost(flow.copy()), np.float64).reshape(flow.shape)
    except Exception:
        return np.full_like(flow, np.nan)


def _find_differences(first: Floats, second: Floats) -> Bools:
    with np.errstate(invalid="ignore"):
        differs: Bools = np.abs(first - second) > _ROUNDING * (np.abs(first) + np.abs(second))
    return differs


def _find_cause(cost: CostFunction, flow: Floats, probe: Floats, link: int) -> int:
    """Bisect for a link whose change from `flow` to `probe` changes the cost of `link`."""
    low, high, baseline = 0, len(flow), _evaluate_cost(cost, flow)
    while high - low > 1:
        middle = (low + high) // 2
        costs = _evaluate_cost(cost, np.concatenate((probe[:middle], flow[middle:])))
        low, high = (low, middle) if _find_differences(baseline, costs)[link] else (middle, high)
    return low
