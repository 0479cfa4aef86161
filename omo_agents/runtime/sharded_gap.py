"""Measures a road game's gap on the workers, each for the destinations that it already holds."""

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.base import Game
from omo_agents.roads.game import RoadGame
from omo_agents.roads.hierarchy.shortest import divide_excess_cost, sum_products
from omo_agents.roads.route_set import RouteSet
from omo_agents.runtime.executor import Executor
from omo_agents.runtime.group import LearnerGroup


def compute_sharded_gap(executor: Executor, game: Game, x: Floats) -> float:
    """Return `game.error(x)`, to rounding. The groups of `executor` are the players of `game`."""
    if not isinstance(game, RoadGame) or type(game).error is not RoadGame.error:
        return game.error(x)
    costs = game(x)
    if not (costs.min() >= 0 and costs.max() < np.inf):
        return game.error(x)  # which ignores closed links, and names any other
    player_costs, arguments = game.compute_player_gradients(costs), []
    for group in executor.learner_groups:
        # Equal arguments are serialised once if they are the same object.
        has_all_players = group.context.space.dimension == len(player_costs)
        arguments.append((player_costs if has_all_players else player_costs[group.coordinates],))
    min_cost = sum(executor.call_all_groups(_compute_min_cost, arguments))
    return divide_excess_cost(sum_products(x, costs) - min_cost, min_cost)


def _compute_min_cost(group: LearnerGroup, costs: Floats) -> float:
    spaces = [space for space in group.context.space.factor_sets if isinstance(space, RouteSet)]
    pairs = zip(spaces, np.split(costs, len(spaces)), strict=True)
    return sum(space.compute_min_cost(player_costs) for space, player_costs in pairs)
