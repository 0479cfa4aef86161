"""Joint regret of a game that is monotone only after its players' payoffs are weighted.

With weights w, the map W·F is monotone, so its joint regret is at most Σ w_i times player i's
linearized regret. The learners need not know the weights.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.formatting import format_number
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.games.weighted import apply_player_weights
from omo_agents.regret.history import HistoryAccumulator
from omo_agents.regret.sums import COST_INDEX
from omo_agents.regret.tracker import RegretTracker, Snapshot


class WeightedRegret(NamedTuple):
    """Joint regret of the map whose blocks are multiplied by `weights`.

    Attributes:
        weights: Each player's weight, with maximum 1.
        proved: Whether the weighted maps are proved monotone, and not only searched.
        regret: Weighted joint regret against the worst-case fixed strategy.
        bound: The weighted sum of the learners' bounds, or the reference bound if they have none.
    """

    weights: Floats
    proved: bool
    regret: float
    bound: float


def describe_weighted_regret(weighted: WeightedRegret, has_theorem: bool) -> str:
    """Return the conclusion of a verdict on maps that are monotone only with weights."""
    certainty = "make every map monotone" if weighted.proved else "passed a monotonicity search"
    bound_name = "the theorem's bound" if has_theorem else "the reference bound"
    return (
        f"The theorem applies to weighted regret only: positive player weights {certainty}. "
        f"Worst-case weighted joint regret is {format_number(weighted.regret)}, and {bound_name} "
        f"is {format_number(weighted.bound)}."
    )


@lru_cache(maxsize=4)
def get_player_weights(games: tuple[Game, ...]) -> tuple[Floats | None, bool]:
    """Return weights that make all `games` monotone or None, and whether that is proved."""
    from omo_agents.equilibrium.monotonicity.weights import find_any_player_weights

    return find_any_player_weights(games)


def can_apply_weights(tracker: RegretTracker) -> bool:
    """Return whether `tracker` has kept what weighted regret needs, player by player."""
    sums, game = tracker.sums, tracker.pool[0]
    # Weights cannot make a nonconvex potential monotone, and do not apply to an aggregate.
    if game.has_potential or isinstance(game, AggregativeGame):
        return False
    has_noise_terms = sums.noise_product_sum is not None or not sums.noise_sum.any()
    has_games = isinstance(tracker.accumulator, HistoryAccumulator) or not sums.round_counts[-1]
    return has_noise_terms and has_games


def apply_weights(
    tracker: RegretTracker, snapshot: Snapshot, weights: Floats
) -> tuple[RegretTracker, Snapshot]:
    """Return the tracker and its last snapshot as if the weighted games had been played."""
    accumulator, sums = tracker.accumulator, snapshot.sums.copy_sums()
    factors = accumulator.game.space.spread(weights)

    def weight_games(games: Sequence[Game]) -> list[Game]:
        return [apply_player_weights(game, weights) for game in games]

    weighted = copy(tracker)
    weighted.pool = weight_games(tracker.pool)
    weighted.accumulator = type(accumulator)(accumulator.game, weighted.pool)
    if isinstance(accumulator, HistoryAccumulator):
        vars(weighted.accumulator).update(
            {name: copy(getattr(accumulator, name)) for name in accumulator.checkpoint_fields},
            unpooled_games=weight_games(accumulator.unpooled_games),
        )
    sums.scalar_sums[COST_INDEX] = weights @ tracker.cumulative_costs
    sums.gradient_sum, sums.noise_sum = factors * sums.gradient_sum, factors * sums.noise_sum
    if sums.noise_product_sum is not None:
        sums.noise_dot_iterate_sum = float(factors @ sums.noise_product_sum)
    sums.first_nonmonotone_round, weighted.sums = 0, sums
    bound_terms = snapshot.bound_terms
    if bound_terms is not None:
        bound_terms = bound_terms * np.array([weights, np.ones(len(weights)), weights])
    return weighted, replace(snapshot, sums=sums, bound_terms=bound_terms)
