"""Link costs: the cost of traversing each link, as a function of the link flows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Bools, Floats, as_count, as_positive, as_vector
from omo_agents._support.errors import InputError
from omo_agents.roads.cost_probes import find_cross_dependency
from omo_agents.roads.cost_terms import (
    CostFunction,
    CustomTerm,
    NumericalDerivative,
    NumericalDiagonal,
    NumericalIntegral,
    PowerTerm,
    Term,
    add_term,
)
from omo_agents.roads.junctions import GiveWayDelay


@dataclass(frozen=True, eq=False, repr=False)
class LinkCosts:
    """One cost function per link. Build it with `bpr`, `polynomial`, `give_way` or `custom`.

    Calling it maps link flows to link costs. Wherever a method takes one value per link, a single
    number applies to all links.

    Attributes:
        constant: The part of each cost that does not depend on flow.
        terms: The flow-dependent parts.
        open: False for a link with an infinite free-flow time or toll. No route uses such a link.
            Its cost is 0, so that sums such as `flow @ costs(flow)` stay finite.
        fixed: The part of `constant` that is not travel time: tolls and distance costs.
        capacity: Each link's capacity, or None unless the costs are BPR functions.

    >>> LinkCosts.bpr([10, 20], capacity=100)([200, 0])
    array([34., 20.])
    """

    constant: Floats
    terms: tuple[Term, ...]
    open: Bools
    fixed: Floats
    capacity: Floats | None = None

    @staticmethod
    def bpr(
        free_flow_time: ArrayLike,
        capacity: ArrayLike,
        b: ArrayLike = 0.15,
        power: ArrayLike = 4,
        fixed: ArrayLike = 0,
        background: ArrayLike = 0,
    ) -> LinkCosts:
        """Build free_flow_time · (1 + b · ((flow + background) / capacity)^power) + fixed.

        Args:
            free_flow_time: Each link's time at zero flow. Infinity closes the link.
            capacity: Each link's capacity. It may be 0 only where the cost does not depend on it.
            b: The relative delay at capacity.
            power: The exponent, which may be fractional or 0.
            fixed: A toll or distance cost, in units of time.
            background: Flow that is not routed but adds to congestion.

        Returns:
            The costs of `len(free_flow_time)` links.

        Raises:
            InputError: An argument has the wrong length or a negative entry.
        """
        time = _as_nonnegative("free_flow_time", free_flow_time, None, finite=False)
        link_count, is_open = len(time), np.isfinite(time)
        time[~is_open] = 0
        capacities = _as_nonnegative("capacity", capacity, link_count, finite=False)
        powers = _as_nonnegative("power", power, link_count)
        weight = time * _as_nonnegative("b", b, link_count)
        is_congestible = (weight > 0) & (powers > 0)
        if (is_invalid := is_congestible & (capacities == 0)).any():
            raise InputError(
                f"capacity is 0 at entry {is_invalid.argmax()}, where the cost depends on it; "
                "give a positive capacity, or an infinite free_flow_time to close the link"
            )
        is_congestible &= np.isfinite(capacities)
        term = PowerTerm(
            weight=np.where(is_congestible, weight, 0.0),
            capacity=np.where(is_congestible, capacities, 1.0),
            power=np.where(is_congestible, powers, 1.0),
            background=_as_nonnegative("background", background, link_count),
            exponent_offset=np.zeros(link_count),
        )
        constant = time + np.where(powers == 0, weight, 0.0)
        return LinkCosts(constant, (term,), is_open, np.zeros(link_count), capacities).plus(fixed)

    @staticmethod
    def polynomial(
        coefficients: ArrayLike, fixed: ArrayLike = 0, background: ArrayLike = 0
    ) -> LinkCosts:
        """Build Σ_k coefficients[link, k] · (flow + background)^k + fixed.

        Args:
            coefficients: One row per link, with the constant first. An infinite constant closes
                the link.
            fixed: A toll or distance cost, in units of time.
            background: Flow that is not routed but adds to congestion.

        Returns:
            The costs of `len(coefficients)` links.

        Raises:
            InputError: `coefficients` is not a matrix of non-negative numbers.
        """
        try:
            matrix = np.array(coefficients, dtype=np.float64)
        except TypeError, ValueError:
            matrix = np.empty(0)
        if matrix.ndim != 2 or not matrix.size:
            raise InputError(
                "coefficients must have one row of numbers per link, all of one length, "
                f"with the constant first; got {coefficients!r:.60}"
            )
        ones, zeros = np.ones(len(matrix)), np.zeros(len(matrix))
        preload = _as_nonnegative("background", background, len(matrix))
        terms = tuple(
            PowerTerm(_as_nonnegative(f"coefficient {k}", column), ones, k * ones, preload, zeros)
            for k, column in enumerate(matrix.T)
            if k and column.any()
        )
        constant = _as_nonnegative("coefficient 0", matrix[:, 0], finite=False)
        times = LinkCosts(zeros, terms, ones > 0, zeros).plus(constant)
        return replace(times, fixed=zeros).plus(fixed)

    @staticmethod
    def custom(
        cost: CostFunction,
        links: int,
        slope: CostFunction | None = None,
        integral: CostFunction | None = None,
        separable: bool | None = None,
    ) -> LinkCosts:
        """Build costs from a function of the vector of link flows.

        Args:
            cost: Maps link flows to link costs. Each link's cost must be a continuous,
                non-decreasing function of its own flow. It may depend on other links' flows too.
            links: The number of links.
            slope: Maps link flows to each cost's derivative by its own link's flow. By default,
                finite differences.
            integral: Maps link flows to the integrals from zero flow. By default, quadrature.
            separable: Whether each link's cost depends on its own flow alone. By default, `cost`
                is probed at flows from 0.001 to 1,000,000 to find out.

        Returns:
            The costs of `links` links.

        Raises:
            InputError: `cost` is not callable, or `links` is not a positive integer.
        """
        if not callable(cost):
            raise InputError(f"cost must be a function of the link flows, got {cost!r:.60}")
        ones = np.ones(as_count("links", links))
        if separable is None:
            separable = find_cross_dependency(cost, len(ones)) is None
        derivative = slope or (NumericalDerivative if separable else NumericalDiagonal)(cost)
        antiderivative = integral or NumericalIntegral(cost)
        term = CustomTerm(ones, ones, cost, derivative, antiderivative, bool(separable))
        return LinkCosts(0 * ones, (term,), ones > 0, 0 * ones)

    @staticmethod
    def give_way(
        head: ArrayLike,
        gives_way: ArrayLike,
        free_flow_time: ArrayLike,
        capacity: ArrayLike,
        b: ArrayLike = 0.1,
        power: ArrayLike = 1.5,
        background: ArrayLike = 0,
    ) -> LinkCosts:
        """Build the costs of give-way junctions, in minutes. They have no potential.

        A priority link has a BPR cost. A link that gives way costs
        free_flow_time + 5 · ln(1 + exp(0.8 · (saturation − 1))), where its saturation is the sum of
        flow / capacity over itself and the priority links with the same head.

        Args:
            head: The node at which each link ends.
            gives_way: One flag per link, True if it gives way at its head.
            free_flow_time: Each link's time at zero flow.
            capacity: Each link's capacity over the period of the demand.
            b: The BPR factor of each priority link.
            power: The BPR exponent of each priority link.
            background: Each link's flow that is not routed.

        Returns:
            The costs of the links.

        Raises:
            InputError: An argument has the wrong length or a negative entry, or a capacity is 0.
        """
        junction = np.unique(np.ravel(head), return_inverse=True)[1]
        count = len(junction)
        is_minor = as_vector("gives_way", gives_way, count) != 0
        time = as_vector("free_flow_time", free_flow_time, count, finite=False)
        capacities = _as_nonnegative("capacity", capacity, count, finite=False)
        if not capacities.all():
            raise InputError(f"capacity must be positive, but entry {capacities.argmin()} is 0")
        factors = np.where(is_minor, 0.0, _as_nonnegative("b", b, count))
        costs = LinkCosts.bpr(time, capacities, factors, power, 0, background)
        preload = as_vector("background", background, count)
        delay = GiveWayDelay(np.flatnonzero(is_minor), junction, capacities, preload)
        functions = delay, delay.compute_derivative, NumericalIntegral(delay)
        term = CustomTerm(1.0 * costs.open, np.ones(count), *functions, is_separable=False)
        return replace(costs, terms=(*costs.terms, term))

    @property
    def is_separable(self) -> bool:
        """Whether each link's cost depends on its own flow alone."""
        return all(isinstance(term, PowerTerm) or term.is_separable for term in self.terms)

    def __len__(self) -> int:
        return len(self.constant)

    def __repr__(self) -> str:
        return f"LinkCosts({len(self)} links)"

    def __call__(self, flow: ArrayLike) -> Floats:
        flows, value = self._validate_flow(flow), self.constant.copy()
        for term in self.terms:
            term.add_value(flows, value)
        return value

    def compute_travel_time(self, flow: ArrayLike) -> Floats:
        """Return each link's cost at the link flows `flow`, without its `fixed` part."""
        return self(flow) - self.fixed

    def compute_derivative(self, flow: ArrayLike) -> Floats:
        """Return the derivative of each link's cost with respect to its own entry of `flow`."""
        return self.compute_value_and_derivative(flow)[1]

    def compute_value_and_derivative(self, flow: ArrayLike) -> tuple[Floats, Floats]:
        """Return each link's cost and derivative at `flow`, as two arrays, in one pass."""
        flows = self._validate_flow(flow)
        value, derivative = self.constant.copy(), np.zeros(len(flows))
        for term in self.terms:
            term.add_value(flows, value, derivative)
        return value, derivative

    def compute_integral(self, flow: ArrayLike) -> Floats:
        """Return each cost's integral from zero to `flow`. The sum is Beckmann's objective."""
        flows = self._validate_flow(flow)
        integral = self.constant * flows
        for term in self.terms:
            term.add_integral(flows, integral)
        return integral

    def to_marginal_costs(self) -> LinkCosts:
        """Return cost + flow · derivative, whose user equilibrium is the system optimum.

        Raises:
            InputError: The costs are not separable.
        """
        if not self.is_separable:
            raise InputError(
                "a system optimum needs link costs that depend on each link's own flow alone; "
                "with cross-link terms the total cost need not be convex, so no gap could certify "
                'it; use objective="user"'
            )
        terms = tuple(marginal for term in self.terms for marginal in term.to_marginal_terms())
        return replace(self, terms=terms)

    def scale_costs(self, factor: ArrayLike) -> LinkCosts:
        """Multiply each link's cost, including its `fixed` part, by a factor.

        Args:
            factor: One non-negative factor per link.

        Returns:
            The scaled costs.

        Raises:
            InputError: `factor` has the wrong length or a negative entry.
        """
        factors = _as_nonnegative("factor", factor, len(self))
        terms = tuple(replace(term, weight=term.weight * factors) for term in self.terms)
        constant, fixed = self.constant * factors, self.fixed * factors
        return LinkCosts(constant, terms, self.open, fixed, self.capacity)

    def plus(self, constant: ArrayLike) -> LinkCosts:
        """Add a toll, in units of cost, to each link.

        Args:
            constant: One toll per link. An infinite toll closes the link.

        Returns:
            The tolled costs.

        Raises:
            InputError: `constant` has the wrong length, or an entry that is NaN or -inf.
        """
        tolls = as_vector("the fixed cost", constant, len(self), finite=False)
        if np.isneginf(tolls).any():
            raise InputError(f"the fixed cost is -inf at entry {tolls.argmin()}; give a number")
        is_open = self.open & np.isfinite(tolls)
        tolls = np.where(is_open, tolls, 0.0)
        tolled = replace(
            self, constant=self.constant + tolls, open=is_open, fixed=self.fixed + tolls
        )
        return tolled if is_open.all() else tolled.scale_costs(is_open)

    def with_capacity(self, share: ArrayLike) -> LinkCosts:
        """Scale each link's capacity: its new cost at flow x is its old cost at x / share.

        Args:
            share: One positive capacity ratio per link.

        Returns:
            The costs with the new capacities.

        Raises:
            InputError: `share` has the wrong length or an entry that is not positive.
        """
        ratios = as_vector("share", share, len(self))
        if ratios.min() <= 0:
            raise InputError(
                f"share must be positive, but entry {ratios.argmin()} is {ratios.min()}; "
                "to close a link, add an infinite toll with plus()"
            )
        terms = tuple(term.with_capacity(ratios) for term in self.terms)
        capacity = None if self.capacity is None else self.capacity * ratios
        return replace(self, terms=terms, capacity=capacity)

    def append_constant_links(self, times: Floats) -> LinkCosts:
        """Return these costs followed by links whose travel times are the constants `times`."""
        count, capacity = len(times), self.capacity
        return LinkCosts(
            np.append(self.constant, times),
            tuple(term.append_links(count) for term in self.terms),
            np.append(self.open, np.ones(count, np.bool_)),
            np.append(self.fixed, np.zeros(count)),
            None if capacity is None else np.append(capacity, np.full(count, np.inf)),
        )

    @staticmethod
    def sum_weighted_costs(parts: Iterable[LinkCosts], weights: Iterable[float]) -> LinkCosts:
        """Build Σ weight · part. Parts that differ by noise, tolls or capacity share their terms.

        Args:
            parts: One or more costs of the same links.
            weights: One non-negative weight per part.

        Returns:
            The sum, with the `capacity` of the first part. A link closed in any part is closed.

        Raises:
            InputError: `parts` is empty or has several link counts, or a weight is negative.
        """
        scaled = [
            part.scale_costs(as_positive("each weight", weight, allow_zero=True))
            for part, weight in zip(parts, weights, strict=True)
        ]
        if len(link_counts := {len(part) for part in scaled}) != 1:
            raise InputError(f"parts must have one link count, got {sorted(link_counts)}")
        terms = list(scaled[0].terms)
        for part in scaled[1:]:
            for term in part.terms:
                add_term(terms, term)
        constant = np.sum([part.constant for part in scaled], axis=0)
        fixed = np.sum([part.fixed for part in scaled], axis=0)
        is_open = np.all([part.open for part in scaled], axis=0)
        return LinkCosts(constant, tuple(terms), is_open, fixed, scaled[0].capacity)

    def _validate_flow(self, flow: ArrayLike) -> Floats:
        """Clip the tiny negative flows of rounding, which a fractional power would make NaN."""
        flows: Floats = np.asarray(flow, dtype=np.float64)
        if flows.shape != self.constant.shape:
            flows = as_vector("flow", flow, len(self))
        return np.maximum(flows, 0.0)


def _as_nonnegative(
    name: str, value: ArrayLike, size: int | None = None, finite: bool = True
) -> Floats:
    vector = as_vector(name, value, size, finite)
    if (vector < 0).any():
        index = int(vector.argmin())
        raise InputError(f"{name} must not be negative, but entry {index} is {vector[index]}")
    return vector
