"""The linearized equilibrium conditions of a road network."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import LinearOperator, cg

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError, SensitivityError
from omo_agents.equilibrium.assignment.wardrop import NetworkEquilibrium, solve_network
from omo_agents.equilibrium.elimination import factor_dense
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.equilibrium.sensitivity.differences import Differentiator
from omo_agents.equilibrium.sensitivity.linearization import Linearization, ResponseSolver
from omo_agents.games.precision import DOUBLE_PRECISION
from omo_agents.roads.hierarchy.shortest import relative_gap
from omo_agents.roads.lookup import get_network

#: If ties affect more than this fraction of the total cost, no derivative is returned.
MAX_TIED_FRACTION = 1e-2
#: A smaller measured fraction is within the solver's error.
_MIN_TIED_FRACTION = 1e-5
#: The tolls that break ties, as a fraction of the mean link cost.
_TIE_BREAKING_TOLL = 1e-6
EXACT_GAP = 1e-13
_MAX_ITERATIONS = 5000
_MAX_FACTORED_SIZE = 600


class RoadLinearization(Linearization):
    """Flows move along the solver's segment pairs S, so T = S(SᵀHS)⁺Sᵀ for the cost Jacobian H."""

    def __init__(self, equilibrium: Equilibrium, is_checked: bool) -> None:
        if not isinstance(equilibrium, NetworkEquilibrium) or equilibrium.kind != "user":
            raise InputError(
                f"equilibrium must be the user equilibrium of a road network, got "
                f"{equilibrium!r:.80}"
            )
        if not equilibrium.network.costs.is_separable:
            raise InputError(
                f"the link costs of {equilibrium.network.name} depend on other links' flows, and "
                "road sensitivities need costs that do not; difference two solves instead"
            )
        self._equilibrium, self._network, self.x = equilibrium, equilibrium.network, equilibrium.x
        self.differentiator = Differentiator(DOUBLE_PRECISION, is_checked)
        network, self._pairs = self._network, equilibrium.segment_pairs
        self._derivatives = network.costs.compute_derivative(network.compute_total_flow(self.x))
        self._costs = network.compute_class_costs(self.x)
        self.lengths = np.full(len(self.x), self.x.max())
        self.cost_scales = np.full(len(self.x), self._costs @ self.x / self.x.sum() or 1.0)
        self.is_movable = abs(self._pairs).sum(axis=1) > 0
        tolls = np.resize(self._sample_tolls(len(network.tail)), len(self.x))
        self._has_ties = is_checked and self._measure_ties(tolls) > _MIN_TIED_FRACTION
        if not self._has_ties:
            return
        # Ties between constant costs leave the equilibrium costs differentiable.
        is_congested = self._derivatives * self.lengths[0] > 1e-6 * self.cost_scales[0]
        fraction = self._measure_ties(tolls * np.resize(is_congested, len(tolls)))
        if fraction > MAX_TIED_FRACTION:
            raise SensitivityError(
                f"the equilibrium is not differentiable: for about {min(fraction, 1):.0%} of the "
                "total cost, an unused route costs the same as the used ones; evaluate at nearby "
                "costs"
            )

    @cached_property
    def adjacent_faces(self) -> list[RoadLinearization]:
        """If routes are tied, the linearizations under two opposite sets of tiny tolls."""
        if not self._has_ties:
            return []
        network, faces = self._network, []
        fractions = np.random.default_rng(0).uniform(size=len(network.tail))
        for tolls in (
            _TIE_BREAKING_TOLL * self.cost_scales[0] * np.array([fractions, 1 - fractions])
        ):
            tolled = network.with_costs(network.costs.plus(tolls))
            equilibrium = solve_network(tolled, EXACT_GAP, start=self._equilibrium)
            faces.append(RoadLinearization(equilibrium, is_checked=False))
            faces[-1].differentiator = self.differentiator
        return faces

    def find_undetermined_links(self) -> Bools:
        """Return which links have a constant cost and a total flow that is not unique."""
        flows = [self._network.compute_total_flow(face.x) for face in (self, *self.adjacent_faces)]
        return np.asarray((np.ptp(flows, axis=0) > 1e-4 * self.x.mean()) & (self._derivatives == 0))

    def is_unique(self, solvers: list[ResponseSolver]) -> bool:
        # Tolls by class also reveal the ties between classes.
        return self._measure_ties(self._sample_tolls(len(self.x))) <= _MIN_TIED_FRACTION

    def evaluate_problem(self, problem: Any) -> tuple[Floats, Floats]:
        network, base = get_network(problem), self._network
        names = ("tail", "head", "origin", "destination", "open_links")
        if network is None or not all(
            np.array_equal(getattr(network, n), getattr(base, n)) for n in names
        ):
            raise SensitivityError(
                "build_game must return networks with the same open links and O/D pairs for all "
                f"nearby parameters, got {problem!r:.60}"
            )
        if not np.array_equal(network.fixed_flow, base.fixed_flow) or not np.array_equal(
            network.demand, base.demand
        ):
            return network.compute_class_costs(self.x), self._scale_route_flows(network)
        return network.compute_class_costs(self.x), self.x

    def _scale_route_flows(self, network: Any) -> Floats:
        """Return the flows if each pair keeps its route shares under the demand of `network`."""
        flows = []
        for routes, old, new in zip(
            self._equilibrium.class_routes,
            self._network.class_networks,
            network.class_networks,
            strict=True,
        ):
            change = routes.flow * (new.demand / old.demand - 1)[routes.pair]
            flows.append(
                np.bincount(routes.links, change.repeat(np.diff(routes.starts)), len(old.tail))
            )
        return np.asarray(self.x + np.concatenate(flows))

    def multiply_coupling(self, vector: Floats, is_transposed: bool = False) -> Floats:
        by_class = vector.reshape(-1, len(self._derivatives))
        return -np.tile(self._derivatives * by_class.sum(axis=0), len(by_class))

    def factor_faces(self, is_transposed: bool = False) -> list[ResponseSolver]:
        return [face.solve_response for face in (self, *self.adjacent_faces)]

    def solve_response(self, rhs: Floats) -> tuple[Floats, Floats | None]:
        """Return T·`rhs` by conjugate gradients, and a null vector if it has no solution."""
        pairs, transposed, scaling = self._pairs, self._pairs.T, self._scaling

        def multiply_system(shifts: Floats) -> Floats:
            product = transposed @ self.multiply_coupling(pairs @ (scaling * shifts))
            return np.asarray(1e-12 * shifts - scaling * product)

        scaled_rhs = scaling * (transposed @ rhs)
        if not scaled_rhs.any():
            return np.zeros(len(rhs)), None
        operator = LinearOperator((len(scaling),) * 2, multiply_system, dtype=np.float64)
        tolerance = 1e-10 if self.differentiator.is_checked else 1e-5
        shifts, status = cg(
            operator, scaled_rhs, rtol=tolerance, maxiter=_MAX_ITERATIONS, M=self._preconditioner
        )
        response = pairs @ (scaling * shifts)
        if status == 0 and np.linalg.norm(1e-12 * shifts) <= 1e-5 * np.linalg.norm(scaled_rhs):
            return response, None
        return response, response

    @cached_property
    def _scaling(self) -> Floats:
        """The factors that give SᵀHS a unit diagonal."""
        diagonal = abs(self._pairs.T) @ np.resize(self._derivatives, len(self.x))
        # The floor stands for the slope of a constant cost, so that inconsistency shows as size.
        return np.asarray((diagonal + 1e-14 * self.cost_scales[0] / self.lengths[0]) ** -0.5)

    @cached_property
    def _preconditioner(self) -> LinearOperator | None:
        """The inverse of the regularized, scaled system, if it is small enough to factor."""
        if (size := self._pairs.shape[1]) > _MAX_FACTORED_SIZE:
            return None
        link_count, entries = len(self._derivatives), self._pairs.tocoo()
        links = entries.row % link_count
        values = (
            entries.data * np.sqrt(np.abs(self._derivatives))[links] * self._scaling[entries.col]
        )
        root = csc_array((values, (links, entries.col)), (link_count, size))
        system = (root.T @ root).toarray() + 1e-10 * np.eye(size)
        return LinearOperator((size, size), factor_dense(system), dtype=np.float64)

    def _sample_tolls(self, count: int) -> Floats:
        rng = np.random.default_rng(0)
        return np.asarray(rng.normal(0, self._costs[:count] + self.cost_scales[0] / 10))

    def _measure_ties(self, tolls: Floats) -> float:
        """Return the rate at which the gap grows under the predicted response to `tolls`."""
        response, null_vector = self.solve_response(tolls)
        if null_vector is not None:
            return np.inf
        cost_change = tolls + self.multiply_coupling(response)
        step = max(1e-7, 1e3 * self._equilibrium.gap)
        gaps = [
            relative_gap(
                self._network, self.x, np.maximum(self._costs + sign * step * cost_change, 0)
            )
            for sign in (1, -1)
        ]
        return (max(gaps) - self._equilibrium.gap) / step
