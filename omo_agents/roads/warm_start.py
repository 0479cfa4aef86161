"""Converts earlier link flows into the scores from which road learners start.

The scores are those of the maximum-entropy route choice with these link flows. They describe how
each pair splits its trips, so they also apply when the demand has changed.
"""

from copy import copy

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game
from omo_agents.roads.flow_decomposition import fit_scores
from omo_agents.roads.game import RoadGame
from omo_agents.roads.lookup import get_network
from omo_agents.roads.network import Network
from omo_agents.roads.route_lists import RouteListGame
from omo_agents.roads.route_set import RouteSet
from omo_agents.sets.base import StrategySet
from omo_agents.sets.product import stack_sets
from omo_agents.sets.simplex import apply_logit_map

#: The log-weight of a link that was closed, relative to the largest of any open link.
_CLOSED_LINK_FACTOR = 4.0


def build_started_set(
    game: Game, x: Floats, source: object, strategies: Floats | None
) -> StrategySet:
    """Return the players' sets of the road game `game`, starting from the link flows `x`.

    Args:
        game: The game to play.
        x: The earlier link flows.
        source: The network or game on which they arose.
        strategies: The earlier joint strategy, if `x` is from a run.

    Raises:
        InputError: `source` has other links or classes, or `game` has growing route lists.
    """
    network, earlier = get_network(game), get_network(source)
    if network is None or earlier is None or not _has_same_links(network, earlier):
        raise InputError(
            f"start must come from a road network with the links and classes of {game}, "
            f"got {source!r:.60}"
        )
    if isinstance(game, RoadGame):
        log_weights = _fit_log_weights(earlier, x)
        costs = earlier.compute_class_costs(x).reshape(len(log_weights), -1)
        sets = (s for s in game.space.factor_sets if isinstance(s, RouteSet))
        return stack_sets(
            _start_at(s, log_weights[s.class_index], costs[s.class_index]) for s in sets
        )
    if not isinstance(game, RouteListGame) or game.has_growing_sets:
        raise InputError(
            f'start needs all routes or fixed lists, but {game} has routes="grow" or other sets; '
            "use RoadGame, or give routes a number"
        )
    space = game.space
    if strategies is None or not _has_same_lists(game, source):
        scores = game.compute_player_gradients(_fit_log_weights(earlier, x).ravel())
        totals = space.totals(space.centre)
        strategies = apply_logit_map(scores, space.centre, totals, space.block_offsets)[0]
    return space.with_start(strategies)


def _has_same_links(first: Network, second: Network) -> bool:
    return (
        np.array_equal(first.tail, second.tail)
        and np.array_equal(first.head, second.head)
        and [c.name for c in first.routed_classes] == [c.name for c in second.routed_classes]
    )


def _has_same_lists(game: RouteListGame, source: object) -> bool:
    return (
        isinstance(source, RouteListGame)
        and np.array_equal(game.space.centre, source.space.centre)
        and all(map(np.array_equal, game.routes[:3], source.routes[:3], strict=True))
    )


def _fit_log_weights(network: Network, x: Floats) -> Floats:
    """Return a log-weight for each class and link, whose logit loading is close to `x`."""
    members, rows = network.class_networks, []
    class_flows, class_costs = x.reshape(len(members), -1), network.compute_class_costs(x)
    for member, flows, costs in zip(
        members, class_flows, class_costs.reshape(len(members), -1), strict=True
    ):
        space, trip_cost = RouteSet(member), costs @ flows / member.demand.sum()
        log_weights = fit_scores(space, flows, costs / (trip_cost or 1.0)) + space.log_prior
        closed_weight = -_CLOSED_LINK_FACTOR * np.abs(log_weights).max()
        rows.append(np.where(member.open_links, log_weights, closed_weight))
    return np.array(rows)


def _start_at(space: RouteSet, log_weights: Floats, costs: Floats) -> RouteSet:
    started = copy(space)
    started.start_scores, started.start_costs = log_weights - space.log_prior, costs
    return started
