"""Keeps the few steepest links of a large network from setting the step size of all links.

The scores receive a steep link's filtered cost plus only a fraction of its deviation from it. The
filter converges to the cost, so equilibria are unchanged. The damping fades with the rounds.
"""

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Seat, State
from omo_agents.learners.road_steps import get_route_sets

#: On smaller networks the steepest links are too similar to the others for damping to help.
MIN_DAMPED_LINK_COUNT = 5000
#: A link is damped if its delay exceeds these fractions of a trip's delay plus of a trip's cost.
_DELAY_FRACTION, _COST_FRACTION = 0.1, 0.01
#: That threshold grows by the factor 1 + (age / _FADE_AGE)⁴.
_FADE_AGE = 50.0
#: Stronger damping lets a very steep link's score fall too far behind to catch up.
_MIN_DAMPING = 0.05
#: The filter uses the fast gain if it holds this many times a link's current delay.
_STALE_DELAY_RATIO, _FAST_GAIN = 4.0, 0.5


def damp_costs(context: Seat, state: State, gain: Floats) -> tuple[Floats, Floats]:
    """Return the damped `state.costs`, and each link's damping factor. `gain` is the filter's."""
    space, filtered = context.space, state.filtered_costs
    free_flow_costs = np.concatenate([routes.free_flow_costs for routes in get_route_sets(space)])
    delays, filtered_delays = (
        np.maximum(state.costs - free_flow_costs, 0),
        filtered - free_flow_costs,
    )
    trip_delay = space.inner(state.flows, filtered_delays.clip(0, delays)) * space.strong_convexity
    threshold = _DELAY_FRACTION * trip_delay + _COST_FRACTION * context.scales.cost
    threshold *= 1 + (state.age / _FADE_AGE) ** 4
    # While the costs keep changing, a filter would only delay the response.
    link_thresholds = space.spread(np.where(state.change_count > 1, 1e300, threshold))
    damping = np.maximum(link_thresholds / np.maximum(delays, link_thresholds), _MIN_DAMPING)
    correction = damping * (state.costs - filtered)
    gains = np.where(filtered_delays > _STALE_DELAY_RATIO * delays, _FAST_GAIN, space.spread(gain))
    state.filtered_costs = filtered + gains * correction
    return filtered + correction, damping
