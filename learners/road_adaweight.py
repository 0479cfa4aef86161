"""The default heuristic on a road network: accelerated exponential weights with restarts.

Each round steps the link scores against the probe's costs, and moves an average towards their
mirror image. Every decision reads only the public link flows and the costs, so all shards and
tracked pairs take the same steps. docs/road-learning.md describes the three regimes.
"""

from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents.jit import kernel
from omo_agents.learners.base import Feedback, Learner, Seat, State
from omo_agents.learners.descent import DualAveraging
from omo_agents.learners.road_changes import measure_unexplained_change
from omo_agents.learners.road_damping import MIN_DAMPED_LINK_COUNT, damp_costs
from omo_agents.learners.road_steps import (
    PRIOR_ROUND_COUNT,
    get_link_flows,
    get_route_sets,
    get_start_scores,
    get_total_flows,
)
from omo_agents.learners.state import declare_fields

#: The newest point has the weight q / (age + q − 1) in the average. AdaWeight publishes q = 2.
_AVERAGING_ORDER = 7.0
#: Round 1 scales the scores and the step by these, and by less on a congested network.
_INITIAL_SCORE_FACTOR, _INITIAL_STEP_FACTOR = 0.3, 0.7
#: A step overshoots if the costs rise along it by this fraction of the saving that it expected.
_OVERSHOOT_FRACTION = 0.8
_STEP_DECREASE_FACTOR, _STEP_INCREASE_FACTOR, _MIN_STEP_RATIO = 0.8, 1.15, 1e-6
#: After this age the increase factor decays to 1, since a varying step amplifies oscillations.
_WARMUP_AGE = 50
_ROUNDING_ERROR = 1e-14
#: A cost is clipped at _CLIP_FACTOR times the link's mean cost, plus _CLIP_OFFSET units of score.
_CLIP_FACTOR, _CLIP_OFFSET = 4.0, 10.0

#: A change must exceed this, and _CHANGE_MARGIN times what fixed costs have recently shown.
#: That level is positive at junctions, and decays by _CHANGE_DECAY a round.
_MIN_CHANGE, _CHANGE_MARGIN, _CHANGE_DECAY = 1e-6, 10.0, 0.9
#: After a warm start, this relative difference in costs counts as a change, which shrinks the
#: scores to _START_MEMORY steps' worth of costs.
_MIN_START_CHANGE, _START_MEMORY = 5e-3, 10.0
#: A warm start scales the step by the first factor after such a change, and else by the second.
_CHANGED_START_STEP_FACTOR, _START_STEP_FACTOR = 0.3, 0.1
#: A change lowers the age to the first value. An isolated one that is not the first keeps more
#: of the average, since the costs are likely to change again.
_RESTART_AGE, _REPEATED_RESTART_AGE = 5.0, 12.0
#: A change after this many rounds without one also shrinks the scores, to at most
#: _RESTART_MEMORY steps' worth of costs, times a power of the number of changes.
_ISOLATION_ROUND_COUNT, _RESTART_MEMORY, _MEMORY_POWER = 3, 30.0, 0.75
#: The changes count as noise after this many, until there is none for _QUIET_ROUND_COUNT rounds.
_NOISE_CHANGE_COUNT, _QUIET_ROUND_COUNT = 100, 40
#: Under noise, the age, the step and the play's response to the latest costs follow these powers
#: of √(1 + (further changes / _NOISE_DECAY_COUNT)²).
_AGE_POWER, _STEP_POWER, _RESPONSE_POWER, _NOISE_DECAY_COUNT = 2.0, -3.5, -1.5, 700.0


@dataclass(frozen=True)
class RoadAdaWeight(Learner):
    """The heuristic that `AdaWeight()` and `UnderGrad()` run on routes, inside `RoadSafeguard`.

    The scores are minus the links' mean costs times `inverse_temperature`.
    """

    stackable = True
    state_fields = declare_fields(
        point="average leading_point long_run_average",
        coordinate="scores flows total_flows costs filtered_costs step_costs damping",
        player="rate initial_rate restart_rate inverse_temperature age change_count "
        "quiet_round_count noisy_round_count fixed_cost_change",
    )

    def start(self, context: Seat) -> State:
        opening = DualAveraging().specialize_for_set(context.space).start(context)
        return self.start_from(context, opening)

    def start_from(self, context: Seat, opening: State) -> State:
        """Create the state from `opening`, the initial state of dual averaging."""
        space, rate = context.space, opening.rate
        zeros, link_zeros = np.zeros(space.player_count), np.zeros(space.dimension)
        return State(
            x=opening.x,
            average=opening.x,
            leading_point=opening.x,
            long_run_average=opening.x,
            scores=space.spread(rate) * opening.scores,
            flows=link_zeros,
            total_flows=link_zeros,
            costs=link_zeros,
            filtered_costs=np.concatenate([routes.start_costs for routes in get_route_sets(space)]),
            step_costs=link_zeros,
            damping=link_zeros + 1,
            rate=rate,
            initial_rate=rate,
            restart_rate=rate,
            inverse_temperature=PRIOR_ROUND_COUNT * rate,
            age=zeros + 1,
            change_count=zeros,
            quiet_round_count=zeros,
            noisy_round_count=zeros,
            fixed_cost_change=zeros,
        )

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, costs = context.space, feedback.gradient
        flows, change = get_link_flows(space, feedback), _measure_change(context, state, feedback)
        # On a congested network, the free-flow cost of a trip is too small a unit.
        trip_cost = space.inner(flows, costs) * space.strong_convexity
        free_flow_ratio = context.scales.cost / np.maximum(trip_cost, context.scales.cost)
        if state.age[0] == 1:
            state.rate = _INITIAL_STEP_FACTOR * free_flow_ratio * state.rate
            if get_start_scores(space) is None:
                _scale_scores(context, state, _INITIAL_SCORE_FACTOR * free_flow_ratio)
            else:
                _continue_from_start(context, state, flows, costs)
        else:
            threshold = _MIN_CHANGE + _CHANGE_MARGIN * state.fixed_cost_change
            has_changed = (change > threshold) | (not feedback.is_exact)
            _restart_if_changed(context, state, costs, has_changed)
            min_rate = _MIN_STEP_RATIO * free_flow_ratio * state.initial_rate
            min_rate = min_rate * (state.change_count <= _NOISE_CHANGE_COUNT)
            state.rate = np.minimum(np.maximum(state.rate, min_rate), state.initial_rate)
        state.flows, state.costs, state.step_costs = flows, costs, costs
        if space.block_sizes[0] >= MIN_DAMPED_LINK_COUNT:
            state.step_costs, state.damping = damp_costs(context, state, _get_average_weight(state))
        _step_scores(context, state, state.step_costs)
        state.leading_point = space.mirror(state.scores)
        state.x = state.average = _extrapolate_average(context, state)
        _mix_long_run_average(context, state)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        flows, costs = get_link_flows(context.space, feedback), feedback.gradient
        # Both queries of a round meet the same cost functions, so this change is not nature's.
        change = _measure_change(context, state, feedback)
        state.fixed_cost_change = np.maximum(change, _CHANGE_DECAY * state.fixed_cost_change)
        is_tracking = state.change_count <= _NOISE_CHANGE_COUNT
        multiplier = _compute_step_multiplier(context, state, flows, costs)
        state.rate = np.where(is_tracking, multiplier * state.rate, state.rate)
        state.restart_rate = np.where(
            is_tracking & (state.age <= _WARMUP_AGE), state.rate, state.restart_rate
        )
        state.flows, state.costs, state.age = flows, costs, state.age + is_tracking
        state.x = _extrapolate_average(context, state)


def _continue_from_start(context: Seat, state: State, flows: Floats, costs: Floats) -> None:
    """Keep a warm start's scores with a small step, or restart from them if the costs differ."""
    space, start_costs = context.space, state.filtered_costs
    cost_totals = space.totals(start_costs)
    ratios = space.totals(np.abs(state.scores)) / np.where(cost_totals > 0, cost_totals, np.inf)
    state.inverse_temperature = np.maximum(ratios, state.rate)
    state.age = np.full_like(state.age, _RESTART_AGE)
    change = space.inner(flows, np.abs(costs - start_costs))
    has_changed = change > _MIN_START_CHANGE * space.inner(flows, start_costs)
    factor = np.minimum(_START_MEMORY * state.rate / state.inverse_temperature, 1)
    _scale_scores(context, state, np.where(has_changed, factor, 1))
    state.rate = state.rate * np.where(has_changed, _CHANGED_START_STEP_FACTOR, _START_STEP_FACTOR)


def _measure_change(context: Seat, state: State, feedback: Feedback) -> Floats:
    """Return the unexplained change in costs since the last query, and record the total flows."""
    old_flows, state.total_flows = state.total_flows, get_total_flows(context.space, feedback)
    offsets = context.space.block_offsets
    return measure_unexplained_change(
        old_flows, state.costs, state.total_flows, feedback.gradient, offsets
    )


def _restart_if_changed(context: Seat, state: State, costs: Floats, has_changed: Bools) -> None:
    """Count the changes, and forget enough of the past to follow each one."""
    if not (has_changed.any() or state.change_count.any()):
        state.quiet_round_count = state.quiet_round_count + 1
        return
    is_isolated = has_changed & (state.quiet_round_count >= _ISOLATION_ROUND_COUNT)
    state.quiet_round_count = np.where(has_changed, 0, state.quiet_round_count + 1)
    is_frequent = state.quiet_round_count < _QUIET_ROUND_COUNT
    # The end of the noise is a change too, since the step has decayed.
    has_ended = ~is_frequent & (state.change_count > _NOISE_CHANGE_COUNT)
    state.change_count = (state.change_count + has_changed) * is_frequent
    has_changed, is_isolated = has_changed | has_ended, is_isolated | has_ended
    if not has_changed.any():
        return
    scale = _get_noise_scale(state)
    is_repeated = is_isolated & (state.change_count > 1)
    max_age = np.where(is_repeated, _REPEATED_RESTART_AGE, _RESTART_AGE)
    state.age = np.where(has_changed, np.minimum(state.age, max_age), state.age)
    state.age = np.where(scale > 1, _RESTART_AGE * scale**_AGE_POWER, state.age)
    state.rate = np.where(has_changed, state.restart_rate * scale**_STEP_POWER, state.rate)
    memory = _RESTART_MEMORY * state.change_count.clip(1) ** _MEMORY_POWER
    factor = np.minimum(memory * state.rate / state.inverse_temperature, 1)
    _scale_scores(context, state, np.where(is_isolated, factor, 1))
    # A link that has reopened must not keep the mean cost that it had while closed.
    spread = context.space.spread
    min_scores = -_CLIP_FACTOR * spread(state.inverse_temperature) * costs - _CLIP_OFFSET
    state.scores = np.where(spread(is_isolated), np.maximum(state.scores, min_scores), state.scores)


def _get_noise_scale(state: State) -> Floats:
    """Return 1 until the changes count as noise, and then a number that grows with their count."""
    scale: Floats = np.hypot(
        1, (state.change_count - _NOISE_CHANGE_COUNT).clip(0) / _NOISE_DECAY_COUNT
    )
    return scale


def _scale_scores(context: Seat, state: State, factor: Floats) -> None:
    state.scores = context.space.spread(factor) * state.scores
    state.inverse_temperature = factor * state.inverse_temperature


def _step_scores(context: Seat, state: State, costs: Floats) -> None:
    """Subtract the costs, clipped because one spike could empty a link for hundreds of rounds."""
    spread, step = context.space.spread, state.rate * state.age
    max_costs = np.abs(state.scores) * spread(_CLIP_FACTOR / state.inverse_temperature)
    max_costs += spread(_CLIP_OFFSET / step)
    state.scores = state.scores - spread(step) * np.minimum(costs, max_costs)
    state.inverse_temperature = state.inverse_temperature + step


def _get_average_weight(state: State) -> Floats:
    weight: Floats = _AVERAGING_ORDER / (state.age + _AVERAGING_ORDER - 1)
    return weight


def _extrapolate_average(context: Seat, state: State) -> Floats:
    weight = _get_average_weight(state)
    return context.space.combine_blocks(1 - weight, state.average, weight, state.leading_point)


def _mix_long_run_average(context: Seat, state: State) -> None:
    """Under noise, move the play towards the average of the earlier rounds' points."""
    is_noisy = state.change_count > _NOISE_CHANGE_COUNT
    state.noisy_round_count = (state.noisy_round_count + 1) * is_noisy
    if not is_noisy.any():
        return
    combine = context.space.combine_blocks
    weight = 2 / (state.noisy_round_count.clip(1) + 1)
    state.long_run_average = combine(1 - weight, state.long_run_average, weight, state.average)
    weight = _get_noise_scale(state) ** _RESPONSE_POWER
    state.x = combine(1 - weight, state.long_run_average, weight, state.average)


def _compute_step_multiplier(context: Seat, state: State, flows: Floats, costs: Floats) -> Floats:
    """Return the next step size over this one, given the play's `flows` and `costs`.

    Only the overshoot's sign is used, since a smooth response would amplify rounding errors.
    """
    inner, cost_change = context.space.inner, state.damping * (costs - state.costs)
    overshoot = inner(flows - state.flows, cost_change + _OVERSHOOT_FRACTION * state.step_costs)
    return _select_multipliers(overshoot, inner(flows, costs), state.age)


@kernel()
def _select_multipliers(overshoot: Floats, total_cost: Floats, age: Floats) -> Floats:
    multipliers = np.empty(len(age))
    for player in range(len(age)):
        tolerance, multiplier = _ROUNDING_ERROR * abs(total_cost[player]), 1.0
        if overshoot[player] > tolerance:
            multiplier = _STEP_DECREASE_FACTOR
        elif overshoot[player] < -tolerance:
            multiplier = _STEP_INCREASE_FACTOR ** min(_WARMUP_AGE / age[player], 1.0)
        multipliers[player] = multiplier
    return multipliers
