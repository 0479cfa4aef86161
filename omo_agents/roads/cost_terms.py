"""The flow-dependent terms of link costs. Every array has one entry per link."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from omo_agents._support.arrays import Bools, Floats, as_vector
from omo_agents.jit import kernel

type CostFunction = Callable[[Floats], Floats]

_PANEL_COUNT, _QUADRATURE_ORDER = 8, 12
_GROUP_COUNT = 13
# A power below 1 is linear under this ratio of flow to capacity, so that its derivative is finite.
_MIN_RATIO = 1e-30
_NO_DERIVATIVE = np.empty(0)


@dataclass(frozen=True, eq=False)
class PowerTerm:
    """weight · ((flow + background) / capacity)^power.

    A capacity change is folded into `weight`, so terms that differ only by noise and incidents
    sum to one term. `weight` is proportional to capacity^-(power + exponent_offset).
    Checkpoints store the fields in this order.
    """

    weight: Floats
    capacity: Floats
    power: Floats
    background: Floats
    exponent_offset: Floats

    def add_value(self, flow: Floats, value: Floats, derivative: Floats = _NO_DERIVATIVE) -> None:
        """Add the term at `flow` to `value`, and its derivative to `derivative` unless empty."""
        _add_powers(
            self.weight, self.capacity, self.power, self.background, flow, value, derivative
        )

    def add_integral(self, flow: Floats, integral: Floats) -> None:
        product = np.zeros(len(flow))
        self.add_value(flow, product)
        product *= flow + self.background
        if self.background.any():
            background_value = np.zeros(len(flow))
            self.add_value(np.zeros(len(flow)), background_value)
            product -= background_value * self.background
        integral += product / (self.power + 1)

    def to_marginal_terms(self) -> list[Term]:
        leading = replace(self, weight=self.weight * (self.power + 1))
        # Background flow is not part of the total cost, which subtracts a lower-order term.
        correction = -self.weight * self.power * self.background / self.capacity
        if not correction.any():
            return [leading]
        power, offset = np.where(correction == 0, 1.0, self.power - 1), self.exponent_offset + 1
        return [leading, replace(self, weight=correction, power=power, exponent_offset=offset)]

    def with_capacity(self, ratio: Floats) -> PowerTerm:
        return replace(self, weight=self.weight * ratio ** -(self.power + self.exponent_offset))

    def append_links(self, count: int) -> PowerTerm:
        """Return this term with `count` more links, on which it is zero."""
        return PowerTerm(
            _pad_array(self.weight, count, 0),
            _pad_array(self.capacity, count, 1),
            _pad_array(self.power, count, 1),
            _pad_array(self.background, count, 0),
            _pad_array(self.exponent_offset, count, 0),
        )

    def merge_term(self, other: Term) -> tuple[Term, Bools | bool]:
        """Add `other` on the links where the sum is one term. Return the sum and that mask."""
        if not isinstance(other, PowerTerm):
            return self, False
        is_merged: Bools | bool = True
        for name in ("capacity", "power", "background", "exponent_offset"):
            if getattr(self, name) is not getattr(other, name):
                is_merged = is_merged & (getattr(self, name) == getattr(other, name))
        return replace(self, weight=self.weight + other.weight * is_merged), is_merged


@kernel(_nrt=False)
def _add_powers(
    weight: Floats,
    capacity: Floats,
    power: Floats,
    background: Floats,
    flow: Floats,
    value: Floats,
    derivative: Floats,
) -> None:
    term, has_other_power = (weight, capacity, power, value, derivative), False
    # Without a call to `pow`, this loop is vectorised.
    for link in range(len(flow)):
        ratio, exponent = (flow[link] + background[link]) / capacity[link], power[link] - 1
        factor = _multiply_power(ratio, exponent)
        _add_link_power(term, link, ratio, factor if _is_small_integer(exponent) else 0.0)
        has_other_power |= not _is_small_integer(exponent)
    for link in range(len(flow) * has_other_power):
        if not _is_small_integer(power[link] - 1):
            ratio = (flow[link] + background[link]) / capacity[link]
            base = max(ratio, _MIN_RATIO) if power[link] < 1 else ratio
            _add_link_power(term, link, ratio, base ** (power[link] - 1))


@kernel(_nrt=False, forceinline=True)
def _add_link_power(term: tuple[Floats, ...], link: int, ratio: float, factor: float) -> None:
    """Add one link's value and derivative, given `factor` = `ratio`^(power - 1)."""
    weight, capacity, power, value, derivative = term
    per_ratio = weight[link] * factor
    value[link] += per_ratio * ratio
    if len(derivative):
        derivative[link] += per_ratio * power[link] / capacity[link]


@kernel(_nrt=False, forceinline=True)
def _is_small_integer(exponent: float) -> bool:
    return bool(exponent == min(max(np.floor(exponent), 0.0), 7.0))


@kernel(_nrt=False, forceinline=True)
def _multiply_power(base: float, exponent: float) -> float:
    """Return `base`^`exponent` for an integer `exponent` from 0 to 7."""
    square = base * base
    result, exponent = (square * square, exponent - 4) if exponent >= 4 else (1.0, exponent)
    result, exponent = (result * square, exponent - 2) if exponent >= 2 else (result, exponent)
    return result * base if exponent >= 1 else result


@dataclass(frozen=True, eq=False)
class CustomTerm:
    """weight · cost(flow / capacity_ratio), for a user's function of the link flow vector."""

    weight: Floats
    capacity_ratio: Floats
    cost: CostFunction
    derivative: CostFunction
    antiderivative: CostFunction
    is_separable: bool = True

    def add_value(self, flow: Floats, value: Floats, derivative: Floats = _NO_DERIVATIVE) -> None:
        """Add the term at `flow` to `value`, and its derivative to `derivative` unless empty."""
        if len(derivative):
            slope = self._call_function("slope", self.derivative, flow)
            derivative += self.weight * slope / self.capacity_ratio
        value += self.weight * self._call_function("cost", self.cost, flow)

    def add_integral(self, flow: Floats, integral: Floats) -> None:
        values = self._call_function("integral", self.antiderivative, flow)
        integral += self.weight * self.capacity_ratio * values

    def to_marginal_terms(self) -> list[Term]:
        cost, total = _MarginalCost(self.cost, self.derivative), _TotalCost(self.cost)
        derivative = NumericalDerivative(cost)
        return [replace(self, cost=cost, derivative=derivative, antiderivative=total)]

    def with_capacity(self, ratio: Floats) -> CustomTerm:
        return replace(self, capacity_ratio=self.capacity_ratio * ratio)

    def append_links(self, count: int) -> CustomTerm:
        """Return this term with `count` more links, on which it is zero."""
        return replace(
            self,
            weight=_pad_array(self.weight, count, 0),
            capacity_ratio=_pad_array(self.capacity_ratio, count, 1),
            cost=_PaddedFunction(self.cost, count),
            derivative=_PaddedFunction(self.derivative, count),
            antiderivative=_PaddedFunction(self.antiderivative, count),
        )

    def merge_term(self, other: Term) -> tuple[Term, Bools | bool]:
        """Add `other` on the links where the sum is one term. Return the sum and that mask."""
        if not isinstance(other, CustomTerm) or self.cost != other.cost:
            return self, False
        ratio = np.where(self.weight == 0, other.capacity_ratio, self.capacity_ratio)
        is_merged = ratio == other.capacity_ratio
        weight = self.weight + other.weight * is_merged
        return replace(self, weight=weight, capacity_ratio=ratio), is_merged

    def _call_function(self, name: str, function: CostFunction, flow: Floats) -> Floats:
        # `as_vector` rejects a result that is not finite, so NumPy's warning would be redundant.
        with np.errstate(over="ignore", invalid="ignore"):
            values = function(flow / self.capacity_ratio)
        return as_vector(f"the custom link {name}", values, len(flow))


type Term = PowerTerm | CustomTerm


def add_term(terms: list[Term], new_term: Term) -> None:
    """Add `new_term` to `terms` in place, merging it into existing terms where possible."""
    for index, term in enumerate(terms):
        terms[index], is_merged = term.merge_term(new_term)
        if np.all(is_merged):
            return
        new_term = replace(new_term, weight=np.where(is_merged, 0.0, new_term.weight))
    if new_term.weight.any():
        terms.append(new_term)


@dataclass(frozen=True)
class NumericalDerivative:
    """A five-point finite difference that never evaluates `cost` at a negative flow."""

    cost: CostFunction

    def __call__(self, flow: Floats) -> Floats:
        step = 3e-4 * np.where(flow > 1e-6, flow, 1e-6)
        midpoint = np.maximum(flow, 2 * step)
        a, b, c, d = (np.asarray(self.cost(midpoint + k * step)) for k in (-2, -1, 1, 2))
        derivative: Floats = (8 * (c - b) - (d - a)) / (12 * step)
        return np.maximum(derivative, 0.0)


@dataclass(frozen=True)
class NumericalDiagonal:
    """Forward differences of each link's cost by its own flow, for costs with cross-link terms.

    Links are perturbed in `_GROUP_COUNT` groups, so an entry includes the cross derivatives within
    its group. The solver uses it only to scale its steps.
    """

    cost: CostFunction

    def __call__(self, flow: Floats) -> Floats:
        step, baseline = 1e-6 * (flow.mean() or 1.0), np.array(self.cost(flow))
        derivative = np.zeros(len(flow))
        for first in range(min(len(flow), _GROUP_COUNT)):
            group, shifted = slice(first, None, _GROUP_COUNT), flow.copy()
            shifted[group] += step
            derivative[group] = (self.cost(shifted) - baseline)[group] / step
        return np.maximum(derivative, 0.0)


@dataclass(frozen=True)
class NumericalIntegral:
    """Composite Gauss-Legendre quadrature of `cost` from zero to the flow."""

    cost: CostFunction

    def __call__(self, flow: Floats) -> Floats:
        from scipy.integrate import fixed_quad

        def compute_integrand(fractions: Floats) -> Floats:
            return np.column_stack([self.cost(t / _PANEL_COUNT * flow) for t in fractions])

        panels = [
            fixed_quad(compute_integrand, panel, panel + 1, n=_QUADRATURE_ORDER)[0]
            for panel in range(_PANEL_COUNT)
        ]
        integral: Floats = flow * np.mean(panels, axis=0)
        return integral


def _pad_array(values: Floats, count: int, fill_value: float) -> Floats:
    return np.pad(values, (0, count), constant_values=fill_value)


@dataclass(frozen=True)
class _PaddedFunction:
    """A user's function, which does not see the last `count` links."""

    function: CostFunction
    count: int

    def __call__(self, flow: Floats) -> Floats:
        return _pad_array(self.function(flow[: len(flow) - self.count]), self.count, 0)


@dataclass(frozen=True)
class _MarginalCost:
    cost: CostFunction
    derivative: CostFunction

    def __call__(self, flow: Floats) -> Floats:
        return self.cost(flow) + flow * self.derivative(flow)


@dataclass(frozen=True)
class _TotalCost:
    cost: CostFunction

    def __call__(self, flow: Floats) -> Floats:
        return flow * self.cost(flow)
