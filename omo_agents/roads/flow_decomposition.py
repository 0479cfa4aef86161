"""Recovers routes from the link flows that a road game's players played.

A `RoadGame` keeps link flows only. Many route flows have the same link flows, and the one of
maximum entropy is `mirror(scores)` for the minimiser of log_partition(scores) − ⟨scores, flows⟩.
L-BFGS approaches it slowly when some routes are unused, so the result is the convex combination
of its iterates that is closest to the flows.
"""

from contextlib import suppress

import numpy as np
from scipy.optimize import minimize, nnls

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game
from omo_agents.roads.classes import find_routed_class
from omo_agents.roads.game import RoadGame
from omo_agents.roads.recommender import Recommender
from omo_agents.roads.route_lists import RouteListGame
from omo_agents.roads.route_set import RouteSet
from omo_agents.roads.transitions import build_flow_transitions, build_route_transitions

#: Pairs of a weight and link scores, which stand for Σ weight · mirror(scores).
type Mixture = list[tuple[float, Floats]]

#: The fit stops at the first ℓ₁ error, relative to the total flow, and is refused above the second.
_TOLERANCE, _MAX_ERROR = 1e-4, 1e-2
_MAX_EVALUATION_COUNT, _CHECK_INTERVAL = 400, 20
#: The candidates for the initial scores' inverse temperature, in units of a mean trip's cost.
_INVERSE_TEMPERATURES = 4.0 ** np.arange(-1, 8)


def build_recommender(
    game: Game, strategies: Floats, seed: int, traffic_class: str | None = None
) -> Recommender:
    """Return a sampler of routes whose expected link flows are those of `strategies`.

    Raises:
        InputError: `game` is not a road game, or `strategies` is not a flow of its trips.
    """
    if not isinstance(game, RoadGame | RouteListGame):
        raise InputError(
            f"a recommender needs a run or an equilibrium on a road network, not {game.name}"
        )
    index = find_routed_class(game.network, traffic_class)
    network = game.network.class_networks[index]
    if isinstance(game, RouteListGame):
        routes = game.list_class_routes(strategies)[index]
        return Recommender(network, [build_route_transitions(routes)], seed)
    costs = game(game.aggregate_strategies(strategies)).reshape(-1, len(network.tail))[index]
    player_flows, tables = strategies.reshape(len(game.pair_groups), -1), []
    for player in np.flatnonzero(np.equal(game.player_classes, index)):
        pairs, flows = game.pair_groups[player], player_flows[player]
        space = RouteSet(network, pairs)
        trip_count = network.demand[slice(None) if pairs is None else pairs].sum()
        mixture = fit_mixture(space, flows, costs / (costs @ flows / trip_count or 1))
        tables += build_flow_transitions(network, pairs, space, mixture)
    return Recommender(network, tables, seed)


def fit_mixture(space: RouteSet, flows: Floats, costs: Floats) -> Mixture:
    """Return a mixture whose link flows are `flows`. The fit starts from a logit of `costs`.

    Raises:
        InputError: No mixture was found within `_MAX_ERROR`.
    """
    all_scores, residuals = _run_fit(
        space, flows, costs, _INVERSE_TEMPERATURES, _MAX_EVALUATION_COUNT
    )
    weights, error = _combine_residuals(residuals, flows)
    if not error <= _MAX_ERROR:
        raise InputError(
            "cannot recover routes: the closest route flow differs from the played link flows "
            f"by {error:.1%}; play more rounds, or use a RouteListGame"
        )
    return [(weights[index], all_scores[index]) for index in np.flatnonzero(weights)]


def fit_scores(space: RouteSet, flows: Floats, costs: Floats) -> Floats:
    """Return scores whose mirror image is close to `flows`, and mild enough to learn on from."""
    all_scores, residuals = _run_fit(space, flows, costs, _INVERSE_TEMPERATURES[:6], 100)
    return all_scores[int(np.argmin(np.abs(residuals).sum(axis=1)))]


def _run_fit(
    space: RouteSet, flows: Floats, costs: Floats, inverse_temperatures: Floats, max_count: int
) -> tuple[list[Floats], list[Floats]]:
    """Return the scores of about `max_count` iterates at most, and their errors in link flow."""
    all_scores: list[Floats] = []
    residuals: list[Floats] = []

    def record_residual(scores: Floats) -> Floats:
        all_scores.append(scores)
        residuals.append(space.mirror(scores) - flows)
        return residuals[-1]

    errors = [np.abs(record_residual(-beta * costs)).sum() for beta in inverse_temperatures]
    initial_scores = all_scores[int(np.argmin(errors))]
    # The Hessian's diagonal is about `flows`.
    preconditioner = 1 / np.sqrt(np.abs(flows) + 1e-3 * np.abs(flows).mean())

    def evaluate_objective(step: Floats) -> tuple[float, Floats]:
        scores = initial_scores + preconditioner * step
        gradient = preconditioner * record_residual(scores)
        is_check_due = len(residuals) % _CHECK_INTERVAL == 0
        if is_check_due and _combine_residuals(residuals, flows)[1] < _TOLERANCE:
            raise StopIteration
        return space.compute_log_partition(scores) - float(scores @ flows), gradient

    options = {"maxfun": max_count, "maxcor": 30, "ftol": 0, "gtol": 0}
    with suppress(StopIteration):
        minimize(evaluate_objective, 0 * flows, jac=True, method="L-BFGS-B", options=options)
    return all_scores, residuals


def _combine_residuals(residuals: list[Floats], flows: Floats) -> tuple[Floats, float]:
    """Return the convex weights that minimise the combined residual, and its relative ℓ₁ norm."""
    columns = np.column_stack(residuals) / np.abs(flows).sum()
    # Non-negative least squares with a row of ones gives the convex weights, up to their sum.
    matrix = np.vstack((columns / _TOLERANCE, np.ones(len(residuals))))
    weights, _ = nnls(matrix, np.append(0 * flows, 1), maxiter=100 * len(residuals))
    weights /= weights.sum()
    return weights, float(np.abs(columns @ weights).sum())
