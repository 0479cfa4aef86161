"""Examines a user's link cost functions at feasible flows."""

from collections.abc import Sequence

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.roads.cost_probes import find_cross_dependency
from omo_agents.roads.cost_terms import CustomTerm, NumericalDerivative, NumericalIntegral
from omo_agents.roads.network import Network

_RELATIVE_STEP, _TOLERANCE = 1e-4, 1e-5


def examine_link_costs(network: Network, flows: Sequence[Floats]) -> tuple[list[str], float | None]:
    """Return findings about the costs, and the relative error of any given slope or integral."""
    costs, reasons = network.costs, []
    if dependency := find_cross_dependency(costs, len(costs)):
        link, other = map(network.format_link, dependency)
        return [
            f"The cost of {link} (index {dependency[0]}) depends on the flow of {other} "
            f"(index {dependency[1]})."
        ], None
    reasons.append("In the flows tried, each link's cost depends on its own flow alone.")
    values = np.array([costs(flow) for flow in flows])
    changes = np.diff(np.take_along_axis(values, np.argsort(flows, axis=0), axis=0), axis=0)
    for is_invalid, problem in (
        (changes < -1e-10 * np.abs(values).max(axis=0), "falls as its flow grows"),
        (values < 0, "is negative at a feasible flow"),
    ):
        if is_invalid.any():
            index = int(is_invalid.any(axis=0).argmax())
            reasons.append(f"The cost of {network.format_link(index)} (index {index}) {problem}.")
    errors = _compare_derivatives(network, flows)
    for name, error in errors.items():
        verdict = "matches" if error <= _TOLERANCE else "disagrees with"
        reasons.append(
            f"The given {name} {verdict} the cost, with a relative error of {error:.1g}."
        )
    return reasons, max(errors.values(), default=None)


def _compare_derivatives(network: Network, flows: Sequence[Floats]) -> dict[str, float]:
    """Return the error of each function that the user gave besides the cost."""
    errors: dict[str, float] = {}
    positive_flows = np.maximum(flows, 1e-6 * np.max(flows))
    for term in network.costs.terms:
        if not isinstance(term, CustomTerm):
            continue
        for name, given, function, derivative in (
            ("slope", term.derivative, term.cost, term.derivative),
            ("integral", term.antiderivative, term.antiderivative, term.cost),
        ):
            # `with_turns` wraps a function in order to append links.
            if not isinstance(
                getattr(given, "function", given), NumericalDerivative | NumericalIntegral
            ):
                actual = np.array([derivative(flow) for flow in positive_flows])
                steps = _RELATIVE_STEP * positive_flows
                upper, lower = (
                    np.array([function(flow) for flow in positive_flows + sign * steps])
                    for sign in (1, -1)
                )
                rounding = 1e-14 * np.abs(upper) / steps
                deviation = np.maximum(np.abs((upper - lower) / (2 * steps) - actual) - rounding, 0)
                scale = np.maximum(np.abs(actual), np.abs(upper - lower) / (2 * steps)).max(axis=0)
                # A link's second worst sample counts, since one may lie on a kink.
                error = (np.sort(deviation, axis=0)[-2] / np.where(scale > 0, scale, 1)).max()
                errors[name] = max(errors.get(name, 0.0), float(error))
    return errors
