"""Rules that play running averages, and so accelerate on games with a potential.

Q is the set's mirror map, R its range and K its strong convexity.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Learner, Seat, State
from omo_agents.learners.descent import DualAveraging
from omo_agents.learners.road_safeguard import RoadSafeguard
from omo_agents.learners.road_steps import get_route_sets
from omo_agents.learners.safeguard import Safeguard
from omo_agents.learners.state import declare_fields
from omo_agents.learners.stepped import SteppedLearner
from omo_agents.learners.steps import PublishedAdaptive, Smooth, StepSize, Universal
from omo_agents.sets.base import Geometry, StrategySet


@dataclass(frozen=True)
class UnderGrad(SteppedLearner):
    """Universal dual extrapolation with reweighted gradients. It takes two queries a round.

    Update: with weights α_t = t, probe the weighted average of the earlier leading points and
    Q(η_t y_t), for ḡ_t. Lead with Q(η_t(y_t − α_t ḡ_t)), play the new average for g_t, and set
    y_{t+1} = y_t − α_t g_t. The step adapts to α_t(g_t − ḡ_t).
    The default step runs inside a `Safeguard`, and on a `RoadGame` it is `AdaWeight`'s default.
    Assumes: monotone maps; for the rate, a convex potential f with noise of variance σ².
    Guarantee: with the default step, regret O(√T). With the published step and an L-smooth f,
    the last play has f − min f = O((1 + L)/T² + σ/√T), with constants that depend on the set.
    The 1 comes from the first step, and remains as L tends to 0.
    Source: Antonakopoulos, Vu, Cevher, Levy & Mertikopoulos (2022).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("braess"), UnderGrad(), rounds=200).gap < 1e-4
    True
    """

    stackable = True
    state_fields = declare_fields(
        point="average leading_point", coordinate="predicted_gradient", player="weight"
    )
    published_step: ClassVar[StepSize] = Universal()

    def specialize_for_set(self, space: StrategySet) -> Learner:
        if self.step is not None or type(self) not in (UnderGrad, AdaWeight):
            return super().specialize_for_set(space)
        if get_route_sets(space):
            return RoadSafeguard(DualAveraging().specialize_for_set(space))
        return Safeguard(self)

    def start(self, context: Seat) -> State:
        state = self.opening(context, per_unit_rate=True)
        state.average = state.leading_point = state.x
        state.weight = np.ones(context.space.player_count)
        state.predicted_gradient = np.zeros(context.space.dimension)
        return state

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        state.predicted_gradient = feedback.gradient
        scores = self._step_scores(context, state, feedback.gradient)
        state.leading_point = context.space.mirror_scaled(state.rate, scores)
        state.x = state.average = self._update_average(context, state, state.leading_point)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, weight = context.space, state.weight
        prediction_error = space.combine_blocks(
            weight, feedback.gradient, -weight, state.predicted_gradient
        )
        state.scores = self._step_scores(context, state, feedback.gradient)
        self.stepper.advance(context, state, feedback, prediction_error)
        state.weight = weight + 1
        base_point = space.mirror_scaled(state.rate, state.scores)
        state.x = self._update_average(context, state, base_point)

    def _step_scores(self, context: Seat, state: State, gradient: Floats) -> Floats:
        ones = np.ones(context.space.player_count)
        return context.space.combine_blocks(ones, state.scores, -state.weight, gradient)

    def _update_average(self, context: Seat, state: State, point: Floats) -> Floats:
        fraction = 2 / (state.weight + 1)
        return context.space.combine_blocks(1 - fraction, state.average, fraction, point)


@dataclass(frozen=True)
class AdaWeight(UnderGrad):
    """Adaptive exponential weights. It takes two queries a round.

    Update: `UnderGrad` with entropy. The published step is 1/√(1 + Σ α_s²‖g_s − ḡ_s‖∞²).
    The default step runs inside a safeguard. On a `RoadGame` it also restarts after a change.
    Assumes: monotone maps; for the rate, a smooth convex potential with noise of variance σ².
    Guarantee: with the default step, regret O(√T). With the published step, the last play's
    potential is within O(log n / T² + σ log n / √T) of optimal for n routes. The constant grows
    with the longest route, so on a city that step needs a `RouteListGame`.
    Source: Vu, Antonakopoulos & Mertikopoulos (2021).
    """

    geometry: Geometry | None = "entropy"

    published_step = PublishedAdaptive()


@dataclass(frozen=True)
class AcceleWeight(SteppedLearner):
    """Accelerated exponential weights. It probes the source's z̄_t and plays its output x_t.

    Update: z_t ∝ exp(y_{t−1}), x_t = α_{t−1} x_{t−1} + (1 − α_{t−1}) z_t, α_t = γ_{t−1}/γ_t with
    (γ_t − γ_{t−1})² = γ₀γ_t, and y_t = y_{t−1} − (γ_t − γ_{t−1}) F(α_t x_t + (1 − α_t) z_t).
    `step` is γ₀, which is K/L for an L-smooth potential.
    Assumes: one fixed smooth convex potential. It does not converge under noise.
    Guarantee: the last play's potential is within O(log n / T²) of optimal for n routes.
    Source: Vu, Antonakopoulos & Mertikopoulos (2021).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("braess"), AcceleWeight(), rounds=500).gap < 1e-3
    True
    """

    geometry: Geometry | None = "entropy"

    stackable = True
    state_fields = declare_fields(point="output", player="alpha gamma")
    default_step = published_step = Smooth()

    def has_constant_step(self, round_count: int) -> bool:
        return False

    def start(self, context: Seat) -> State:
        state = self.opening(context, per_unit_rate=False)
        state.output, state.gamma = state.x, state.rate
        state.alpha = np.zeros(context.space.player_count)
        self._prepare_probe(context, state)
        return state

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        state.scores -= context.space.spread((1 - state.alpha) * state.gamma) * feedback.gradient
        state.x = state.output

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        self._prepare_probe(context, state)

    def _prepare_probe(self, context: Seat, state: State) -> None:
        space, initial_step = context.space, state.rate
        leading_point = space.mirror(state.scores)
        state.output = space.combine_blocks(
            state.alpha, state.output, 1 - state.alpha, leading_point
        )
        gamma = (
            state.gamma
            + (initial_step + np.sqrt(4 * state.gamma * initial_step + initial_step**2)) / 2
        )
        state.alpha, state.gamma = state.gamma / gamma, gamma
        state.x = space.combine_blocks(state.alpha, state.output, 1 - state.alpha, leading_point)
