"""Gives a heuristic on a road network's routes a regret bound of order √T."""

from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Guarantee, Learner, Seat, State
from omo_agents.learners.road_adaweight import RoadAdaWeight
from omo_agents.learners.road_steps import get_route_sets, split_by_player
from omo_agents.learners.state import declare_fields

#: The regret budget is this multiple of √Σ (a round's cost)².
_BUDGET_FACTOR = 4.0


@dataclass(frozen=True)
class RoadSafeguard(Learner):
    """Plays `heuristic` until the player's regret exceeds a budget, and `fallback` from then on.

    The regret is the cost paid less that of the shortest routes for the summed link costs. The
    latter never falls while costs are non-negative, so its last value gives an upper bound on the
    regret. A new shortest-route pass is needed only when that bound exceeds the budget.

    Attributes:
        fallback: Dual averaging with its default step, specialized for the routes.
    """

    fallback: Learner

    heuristic = RoadAdaWeight()
    stackable = is_no_regret = True
    state_fields = declare_fields(
        coordinate="cost_sum",
        player="regret_limit min_cost squared_cost_sum max_overshoot uses_fallback",
    )

    def start(self, context: Seat) -> State:
        fallback, zeros = self.fallback.start(context), np.zeros(context.space.player_count)
        heuristic = self.heuristic.start_from(context, fallback)
        sums = State(
            cost_sum=np.zeros(context.space.dimension),
            min_cost=zeros,
            regret_limit=zeros,
            squared_cost_sum=zeros,
            max_overshoot=zeros,
        )
        return State(
            vars(sums),
            x=heuristic.x,
            heuristic=heuristic,
            fallback=fallback,
            probe_sums=sums,
            uses_fallback=zeros > 0,
        )

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        if not state.uses_fallback.all():
            if feedback.is_delayed:
                # A player that misses the answer plays its probe, so probes have a budget too.
                self._measure_regret(context, state, state.probe_sums, feedback)
            self.heuristic.after_probe(context, state.heuristic, feedback)
            self._select_point(context, state)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        uses_fallback = state.uses_fallback
        if uses_fallback.any():
            gradient = feedback.gradient * uses_fallback.repeat(context.space.block_sizes)
            self.fallback.update(context, state.fallback, feedback._replace(gradient=gradient))
        if not uses_fallback.all():
            self.heuristic.update(context, state.heuristic, feedback)
            self._measure_regret(context, state, state, feedback)
        self._select_point(context, state)

    def guarantee(self, context: Seat, state: State) -> Guarantee:
        fractions = [routes.shard_fraction for routes in get_route_sets(context.space)]
        bound = (_compute_budget(state) + state.max_overshoot) * fractions
        if state.uses_fallback.any():
            fallback_bound = self.fallback.guarantee(context, state.fallback)
            assert fallback_bound is not None
            bound += np.where(state.uses_fallback, fallback_bound.stability_term, 0)
        return Guarantee(np.zeros(len(bound)), np.zeros(len(bound)), bound)

    def _measure_regret(self, context: Seat, state: State, sums: State, feedback: Feedback) -> None:
        """Add the query `state.x` to `sums`, for the players that follow the heuristic."""
        space, gradient = context.space, feedback.gradient
        if state.uses_fallback.any():
            gradient = np.where(state.uses_fallback.repeat(space.block_sizes), 0.0, gradient)
        # `cost` bounds the round's regret against any flow without cycles.
        cost = space.inner(gradient, state.x if feedback.strategy is None else feedback.strategy)
        if gradient.min() < 0:
            shortfall = space.totals(np.maximum(-gradient, 0)) * space.diameter / 2
            sums.min_cost, cost = sums.min_cost - shortfall, cost + shortfall
        sums.cost_sum = sums.cost_sum + gradient
        sums.regret_limit = sums.regret_limit + cost
        sums.squared_cost_sum = sums.squared_cost_sum + cost * cost
        sums.max_overshoot = np.maximum(sums.max_overshoot, cost)
        budget = _compute_budget(sums)
        is_over_budget = sums.regret_limit > budget
        if not is_over_budget.any():
            return
        sums.min_cost = sums.min_cost.copy()
        for player in np.flatnonzero(is_over_budget & ~state.uses_fallback):
            routes, cost_sum = split_by_player(space, sums.cost_sum)[player]
            increase = routes.bound_min_cost(cost_sum) - sums.min_cost[player]
            sums.min_cost[player] += increase
            sums.regret_limit[player] -= increase
        state.uses_fallback = state.uses_fallback | (sums.regret_limit > budget)

    def _select_point(self, context: Seat, state: State) -> None:
        state.x = state.heuristic.x
        if state.uses_fallback.any():
            mask = state.uses_fallback.repeat(context.space.block_sizes)
            state.x = np.where(mask, state.fallback.x, state.x)


def _compute_budget(sums: State) -> Floats:
    budget: Floats = _BUDGET_FACTOR * np.sqrt(sums.squared_cost_sum)
    return budget
