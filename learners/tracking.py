"""A rule that follows a moving equilibrium."""

from dataclasses import dataclass, field

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Learner, Seat, State, check_set_operations
from omo_agents.learners.safeguard import Safeguard
from omo_agents.learners.state import declare_fields
from omo_agents.sets.base import StrategySet

#: The step is multiplier · _BASE_STEP / ((1 + 2·optimism) L). With a multiplier of 1 it is stable
#: on a gradient without optimism, and on a rotation with optimism 1.
_BASE_STEP = 1.7
#: The multiplier's limit without optimism. It falls to 1 with full optimism.
_MAX_MULTIPLIER = 3.0
_INCREASE_GAIN, _DECREASE_GAIN, _DIVERGENCE_FACTOR = 0.01, 0.03, 0.5
#: Optimism rises while the steps turn by over about 0.2 radians a round. A drift turns more slowly.
_INITIAL_OPTIMISM, _OPTIMISM_GAIN, _MIN_ROTATION = 0.5, 0.1, 0.05
#: Correlations are relative to the largest recent squared norm, which decays by this factor.
_NORM_DECAY = 0.8
#: Play has converged while the squared steps are under this fraction of their decaying peak.
_CONVERGED_RATIO, _PEAK_DECAY, _CONVERGED_MULTIPLIER = 1e-4, 0.999, 0.8
_ROUNDING_ERROR = 1e-20  # squared, and relative to the point


@dataclass(frozen=True)
class _SelfTuningGradient(Learner):
    """Optimistic gradient descent whose step and optimism adapt to the player's last steps."""

    stackable = True
    state_fields = declare_fields(
        coordinate="previous_gradient last_step earlier_step",
        player="base_rate multiplier optimism step_norm change_norm peak_norm",
    )

    def start(self, context: Seat) -> State:
        space = context.space
        zeros, ones = np.zeros(space.dimension), np.ones(space.player_count)
        return State(
            x=space.centre,
            previous_gradient=zeros,
            last_step=zeros,
            earlier_step=zeros,
            base_rate=_BASE_STEP * ones / context.scales.to_player_units().lipschitz,
            multiplier=ones,
            optimism=_INITIAL_OPTIMISM * ones,
            step_norm=0 * ones,
            change_norm=0 * ones,
            peak_norm=0 * ones,
        )

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, gradient, optimism = context.space, feedback.gradient, state.optimism
        rate = state.multiplier * state.base_rate / (1 + 2 * optimism)
        scores = space.compute_dual_point(state.x)
        shift = space.combine_blocks(
            -rate * (1 + optimism), gradient, rate * optimism, state.previous_gradient
        )
        old_x, state.x, state.previous_gradient = state.x, space.mirror(scores + shift), gradient
        _adapt_parameters(context, state, feedback, state.x - old_x)


def _adapt_parameters(context: Seat, state: State, feedback: Feedback, step: Floats) -> None:
    """Raise the optimism while the steps rotate, and lower the multiplier while they alternate."""
    if (weights := context.scales.coordinate_weights) is not None:
        step = step / np.sqrt(weights)
    inner, last, earlier = context.space.inner, state.last_step, state.earlier_step
    change, last_change = step - last, last - earlier
    floor = _ROUNDING_ERROR * inner(state.x, state.x) + 1e-300
    state.step_norm = np.maximum(_NORM_DECAY * state.step_norm, inner(step, step) + floor)
    state.change_norm = np.maximum(_NORM_DECAY * state.change_norm, inner(change, change) + floor)
    state.peak_norm = np.maximum(_PEAK_DECAY * state.peak_norm, state.step_norm)

    rotation = inner(step, last_change) / state.step_norm
    state.optimism = (state.optimism + _OPTIMISM_GAIN * (rotation - _MIN_ROTATION)).clip(0, 1)

    # Differences of steps reveal an oscillation long before it outgrows a steady drift.
    correlation = inner(change, last_change) / state.change_norm
    factor = np.exp(np.where(correlation > 0, _INCREASE_GAIN, _DECREASE_GAIN) * correlation)
    is_diverging = np.maximum(inner(step + last, last), inner(last + earlier, earlier)) < -floor
    factor = np.where(is_diverging, _DIVERGENCE_FACTOR, factor)
    state.multiplier = (factor * state.multiplier).clip(*_get_multiplier_range(state, feedback))
    state.last_step, state.earlier_step = step, last


def _get_multiplier_range(state: State, feedback: Feedback) -> tuple[Floats, Floats]:
    # Once play has converged, a player mostly sees the others' oscillations. Adapting to those
    # would leave it with a useless step at the next change.
    has_converged = state.step_norm < _CONVERGED_RATIO * state.peak_norm
    converged_low = np.minimum(state.multiplier, _CONVERGED_MULTIPLIER)
    low = np.where(has_converged, converged_low, 1 / feedback.round)
    high = _MAX_MULTIPLIER - (_MAX_MULTIPLIER - 1) * state.optimism
    high = np.where(has_converged, state.multiplier.clip(1, high), high)
    return low, np.minimum(high, feedback.round**-0.5) if feedback.is_delayed else high


@dataclass(frozen=True)
class Tracking(Safeguard):
    """Projected gradient descent with a step that does not decay, inside a regret safeguard.

    Update: x_{t+1} = Π(x_t − η_t (g_t + κ_t (g_t − g_{t−1}))). Each player raises its optimism κ
    while its steps rotate, and lowers η while they alternate. A player whose measured regret
    exceeds a budget of order √t plays the point of `DualAveraging` until it no longer does.
    Assumes: monotone maps, and a set with a Euclidean projection.
    Guarantee: regret O(√T) while gradients and plays are bounded: at most four times the bound of
    `DualAveraging`, plus one round's regret. Its dynamic regret is measured, not proved.
    Source: this library; the optimistic step is that of Popov (1980).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("rotation"), Tracking(), until_gap=1e-6).reached
    True
    """

    heuristic: Learner = field(default=_SelfTuningGradient(), init=False, repr=False)

    needs = ("project",)

    def prepare_set(self, space: StrategySet) -> StrategySet:
        return check_set_operations(space, "euclidean", self.needs)
