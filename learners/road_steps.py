"""Step sizes and regret bounds on a road network's routes, whose dual norm is too large to use."""

from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Guarantee, Seat, State
from omo_agents.learners.steps import StepSize
from omo_agents.roads.route_set import RouteSet
from omo_agents.sets.base import StrategySet

#: The default step starts as if the starting costs had been observed in this many rounds.
PRIOR_ROUND_COUNT = 14.0


def get_route_sets(space: StrategySet) -> list[RouteSet]:
    """Return each player's `RouteSet`, or an empty list for other kinds of set."""
    return [factor for factor in space.factor_sets if isinstance(factor, RouteSet)]


def get_start_scores(space: StrategySet) -> Floats | None:
    """Return the players' scores of a warm start, concatenated, or None for a cold start."""
    scores = [r.start_scores for r in get_route_sets(space) if r.start_scores is not None]
    return np.concatenate(scores) if scores else None


def split_by_player(space: StrategySet, vector: Floats) -> list[tuple[RouteSet, Floats]]:
    """Pair each player's `RouteSet` with its block of `vector`."""
    return list(zip(get_route_sets(space), vector.reshape(space.player_count, -1), strict=True))


def get_link_flows(space: StrategySet, feedback: Feedback) -> Floats:
    """Return the public link flows of each player's traffic class, concatenated."""
    assert feedback.public is not None
    class_flows = feedback.public.reshape(-1, space.block_sizes[0])
    if space.player_count == len(class_flows) == 1:
        return feedback.public
    return class_flows[[routes.class_index for routes in get_route_sets(space)]].ravel()


def get_total_flows(space: StrategySet, feedback: Feedback) -> Floats:
    """Return the public link flows of all classes together, repeated for each player."""
    assert feedback.public is not None
    class_flows = feedback.public.reshape(-1, space.block_sizes[0])
    if space.player_count == len(class_flows) == 1:
        return feedback.public
    return np.tile(class_flows.sum(axis=0), space.player_count)


def bound_negative_costs(space: StrategySet, cost: Floats) -> Floats:
    """Return each shard's upper bound on −⟨cost, u⟩ over the flows u without cycles."""
    demands = [routes.shard_demand for routes in get_route_sets(space)]
    return space.totals(np.maximum(-cost, 0)) * demands


@dataclass(frozen=True)
class RoadStep(StepSize):
    """Runs `base` with signals measured by Σ flow · signal², and measures the plays' stability.

    `state.measured_stability` is Σ ⟨signal_t − signal_{t−1}, x_t⟩. It is linear in the plays, so
    each shard holds its own part.

    Attributes:
        base: The step size that the learner was given.
        uses_prior_costs: Whether the scores start from the set's `start_costs`.
    """

    base: StepSize
    uses_prior_costs: bool

    def __post_init__(self) -> None:
        for trait in ("is_constant", "is_time_invariant", "is_no_regret", "needs_stabilization"):
            object.__setattr__(self, trait, getattr(self.base, trait))

    def compute_initial_step_size(self, context: Seat) -> Floats | float:
        return self.base.compute_initial_step_size(context)

    def get_initial_scores(self, context: Seat) -> Floats:
        if (scores := get_start_scores(context.space)) is not None:
            rate = np.full(context.space.player_count, self.compute_initial_step_size(context))
            return scores / context.space.spread(rate)
        if not self.uses_prior_costs:
            return super().get_initial_scores(context)
        costs = [routes.start_costs for routes in get_route_sets(context.space)]
        return -PRIOR_ROUND_COUNT * np.concatenate(costs)

    def start(self, context: Seat, state: State) -> None:
        self.base.start(context, state)
        state.previous_signal = -self.get_initial_scores(context)
        state.measured_stability = np.zeros(context.space.player_count)

    def advance(
        self,
        context: Seat,
        state: State,
        feedback: Feedback,
        signal: Floats,
        at: Floats | None = None,
    ) -> None:
        change = context.space.inner(signal - state.previous_signal, state.x)
        state.measured_stability, state.previous_signal = state.measured_stability + change, signal
        super().advance(context, state, feedback, signal, at)

    def _measure_signal(
        self, context: Seat, feedback: Feedback, signal: Floats, at: Floats | None
    ) -> Floats:
        space = context.space
        fractions = [routes.demand_fraction for routes in get_route_sets(space)]
        return space.inner(get_link_flows(space, feedback) * signal, signal) * fractions

    def _update_rate(
        self, context: Seat, state: State, round_number: int, signal: Floats, squared_norm: Floats
    ) -> None:
        self.base._update_rate(context, state, round_number, signal, squared_norm)

    def compute_bound(
        self, context: Seat, state: State, scores: Floats, stability: Floats | None = None
    ) -> Guarantee:
        """Evaluate the bound at the best fixed routes, so that it holds for every comparator."""
        space, prior_costs = context.space, -self.get_initial_scores(context)
        if stability is None:
            leader = space.mirror_scaled(state.rate, scores)
            stability = state.measured_stability - space.inner(state.previous_signal, leader)
        cost_sum = -scores - prior_costs
        best_flows = space.best_response(np.maximum(cost_sum, 0))
        blocks = split_by_player(space, best_flows)
        divergence = np.array([routes.bound_divergence(flows) for routes, flows in blocks])
        bound = divergence / state.rate + space.inner(prior_costs, best_flows) + stability
        bound += bound_negative_costs(space, cost_sum)
        zeros = np.zeros(space.player_count)
        # A step size that increased has set `stability_sum` to NaN.
        return Guarantee(zeros, zeros, np.where(np.isnan(state.stability_sum), np.nan, bound))
