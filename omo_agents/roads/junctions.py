"""The delay at give-way junctions, as in Codina's note to the asymmetric TNTP networks."""

from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats, Ints

#: The note's θ, per minute, and b, in minutes per unit of saturation.
_SHARPNESS, _SATURATED_SLOPE = 0.2, 4.0


@dataclass(frozen=True, eq=False)
class GiveWayDelay:
    """ln(1 + exp(θ · b · (saturation − 1))) / θ on the give-way links, and zero on the others.

    A link's saturation is its flow over its capacity, plus that ratio for each priority link that
    ends at its junction.

    Attributes:
        give_way_links: The indices of the links that give way.
        junction: Each link's junction, numbered from 0.
        capacity: Each link's capacity.
        background: Each link's flow that is not routed.
    """

    give_way_links: Ints
    junction: Ints
    capacity: Floats
    background: Floats

    def __call__(self, flow: Floats) -> Floats:
        delay = np.zeros(len(flow))
        delay[self.give_way_links] = np.logaddexp(0, self._compute_exponents(flow)) / _SHARPNESS
        return delay

    def compute_derivative(self, flow: Floats) -> Floats:
        """Return the derivative of each link's delay by its own flow."""
        derivative, links = np.zeros(len(flow)), self.give_way_links
        logistic = (1 + np.tanh(self._compute_exponents(flow) / 2)) / 2
        derivative[links] = _SATURATED_SLOPE * logistic / self.capacity[links]
        return derivative

    def _compute_exponents(self, flow: Floats) -> Floats:
        ratio = (flow + self.background) / self.capacity
        saturation = ratio[self.give_way_links]
        ratio[self.give_way_links] = 0
        saturation += np.bincount(self.junction, ratio)[self.junction[self.give_way_links]]
        return _SHARPNESS * _SATURATED_SLOPE * (saturation - 1)
