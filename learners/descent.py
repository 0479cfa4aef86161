"""Mirror descent: eager, lazy and dual averaging.

Q is the set's mirror map, P_x its prox step, D its divergence and K its strong convexity.
"""

from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents.learners.base import Feedback, Guarantee, Seat, State
from omo_agents.learners.state import declare_fields
from omo_agents.learners.stepped import SteppedLearner
from omo_agents.learners.steps import PublishedAdaptive, StepSize
from omo_agents.sets.base import Geometry

#: Euclidean mirror descent is stabilized beyond this many typical radii from its start.
_STABILIZATION_RADIUS = 10.0


def _apply_gradient_step(
    stepper: StepSize, context: Seat, state: State, feedback: Feedback, is_stabilized: bool | Bools
) -> Floats:
    """Return the scores after a gradient step, and advance the step size.

    The scores of the players that are stabilized shrink by the same factor as their step size.
    """
    space, rate = context.space, state.rate
    stepper.advance(context, state, feedback, feedback.gradient, state.x)
    factor = np.where(is_stabilized, state.rate / rate, 1.0)
    return space.combine_blocks(factor, state.scores, -factor * rate, feedback.gradient)


def _compute_bound_from_scaled_scores(
    stepper: StepSize, context: Seat, state: State, stability: Floats | None = None
) -> Guarantee | None:
    """Return the bound of a rule whose scores include the step, if it equals dual averaging."""
    if not (stepper.is_time_invariant or stepper.needs_stabilization):
        return None
    scores = state.scores / context.space.spread(state.rate)
    return stepper.compute_bound(context, state, scores, stability)


@dataclass(frozen=True)
class DualAveraging(SteppedLearner):
    """Dual averaging, which is online monotone mirror descent (OMoMD) with any step.

    Update: θ_{t+1} = θ_t − g_t and x_{t+1} = Q(η_{t+1} θ_{t+1}). With a constant step this is
    the corrected Algorithm 5 of Gemp & Mahadevan.
    Assumes: monotone maps, bounded along the run, and a step that never grows.
    Guarantee: regret(u) ≤ D(u, x₁)/η_T + ½ Σ η_t‖g_t‖*²/K, which is O(√T) with the default step.
    Source: Nesterov (2009); Gemp & Mahadevan (2016), Theorem 2.

    >>> import omo_agents as omo
    >>> str(omo.play(omo.load("mln"), DualAveraging(), rounds=200).verdict)
    'holds'
    """

    stackable = True

    def start(self, context: Seat) -> State:
        return self.opening(context, per_unit_rate=True)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        state.scores -= feedback.gradient
        self.stepper.advance(context, state, feedback, feedback.gradient, state.x)
        state.x = context.space.mirror_scaled(state.rate, state.scores)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        return self.stepper.compute_bound(context, state, state.scores)


OnlineMonotoneMirrorDescent = DualAveraging


@dataclass(frozen=True)
class MirrorDescent(SteppedLearner):
    """Eager mirror descent.

    Update: x_{t+1} = P_{x_t}(−η_t g_t). An adaptive step is stabilized: the scores shrink by
    η_{t+1}/η_t. In the Euclidean geometry that happens only far from the start.
    Assumes: monotone maps, bounded along the run. With entropy, a constant or adaptive step.
    Guarantee: regret(u) ≤ D(u, x₁)/η_T + ½ Σ η_t‖g_t‖*²/K, which is O(√T) with the default step.
    A decreasing Euclidean step has max_t D(u, x_t) over the unstabilized rounds in its place.
    Source: Nemirovski & Yudin (1983); Fang, Harvey, Portella & Friedlander (2020).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("dafermos"), MirrorDescent(), rounds=2000).x.round()
    array([120.,  90.,   0.,  70.,  50.])
    """

    stackable = True
    state_fields = declare_fields(player="max_squared_distance")

    def start(self, context: Seat) -> State:
        state = self.opening(context, per_unit_rate=False)
        state.max_squared_distance = np.zeros(context.space.player_count)
        return state

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, stepper = context.space, self.stepper
        is_stabilized: bool | Bools = stepper.needs_stabilization
        if is_stabilized and space.geometry == "euclidean":
            squared_distance = 2 * space.divergence(state.x, space.centre)
            is_stabilized = squared_distance > (_STABILIZATION_RADIUS * state.radius) ** 2
        scores = _apply_gradient_step(stepper, context, state, feedback, is_stabilized)
        state.x, state.scores = space.normalize_scores(scores)
        if space.geometry == "euclidean":
            squared_distance = np.where(
                is_stabilized, 0, 2 * space.divergence(state.x, space.centre)
            )
            state.max_squared_distance = np.maximum(state.max_squared_distance, squared_distance)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        if self.stepper.is_time_invariant or context.space.geometry != "euclidean":
            return _compute_bound_from_scaled_scores(self.stepper, context, state)
        bound = self.stepper.compute_bound(context, state, state.scores)
        return bound._replace(max_divergence=state.max_squared_distance / 2)


@dataclass(frozen=True)
class LazyMirrorDescent(SteppedLearner):
    """Lazy mirror descent. With entropy it plays the same points as the eager rule.

    Update: y_{t+1} = y_t − η_t g_t and x_{t+1} = Q(y_{t+1}). An adaptive step also multiplies
    y_{t+1} by η_{t+1}/η_t, which makes the rule equal to `DualAveraging`.
    Assumes: monotone maps, bounded along the run, and a constant or adaptive step.
    Guarantee: regret(u) ≤ D(u, x₁)/η_T + ½ Σ η_t‖g_t‖*²/K, which is O(√T) with the default step.
    A step function is applied as given, and can have linear regret if it decreases.
    Source: Shalev-Shwartz (2011).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("dafermos"), LazyMirrorDescent(), rounds=2000).x.round()
    array([120.,  90.,   0.,  70.,  50.])
    """

    stackable = True

    def start(self, context: Seat) -> State:
        return self.opening(context, per_unit_rate=False)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        is_stabilized = self.stepper.needs_stabilization
        state.scores = _apply_gradient_step(self.stepper, context, state, feedback, is_stabilized)
        state.x = context.space.mirror(state.scores)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        return _compute_bound_from_scaled_scores(self.stepper, context, state)


@dataclass(frozen=True)
class GradientDescent(MirrorDescent):
    """Projected (stochastic) subgradient descent: OGD, and OMoD for monotone maps.

    Update: x_{t+1} = Π(x_t − η_t g_t), the Euclidean case of `MirrorDescent`.
    Assumes: monotone maps with ‖g_t‖ ≤ L, on a set of radius B.
    Guarantee: regret ≤ BL√(2T) with the published step B/(L√(2T)).
    Source: Zinkevich (2003); Gemp & Mahadevan (2016), Algorithm 4 with its projection.
    """

    geometry: Geometry | None = "euclidean"


@dataclass(frozen=True)
class LazyGradientDescent(LazyMirrorDescent):
    """Lazy gradient descent.

    Update: y_{t+1} = y_t − η_t g_t and x_{t+1} = Π(y_{t+1}).
    Assumes: as `LazyMirrorDescent`, whose Euclidean case it is.
    Guarantee: regret(u) ≤ ‖u − x₁‖²/(2η_T) + ½ Σ η_t‖g_t‖².
    Source: Zinkevich (2003).
    """

    geometry: Geometry | None = "euclidean"


@dataclass(frozen=True)
class EntropicDescent(MirrorDescent):
    """Entropic descent on a simplex, and spectral descent on a spectrahedron.

    Update: x_{t+1} ∝ x_t exp(−η_t g_t), or X_{t+1} ∝ exp(log X_t − η_t G_t).
    Assumes: as `MirrorDescent`, whose entropic case it is.
    Guarantee: regret O(√(T log n)) for n choices, with the default or the published step.
    Source: Beck & Teboulle (2003); Tsuda, Rätsch & Warmuth (2005).
    """

    geometry: Geometry | None = "entropy"


SpectralDescent = EntropicDescent


@dataclass(frozen=True)
class ExpWeight(LazyMirrorDescent):
    """Exponential weights, and matrix exponential learning on a spectrahedron.

    Update: y_{t+1} = y_t − η_t g_t and x_{t+1} ∝ exp(y_{t+1}).
    Assumes: as `LazyMirrorDescent`, whose entropic case it is.
    Guarantee: regret O(√(T log n)) for n choices, with the default or the published step.
    Source: Auer et al. (1995); Mertikopoulos, Belmega, Negrel & Sanguinetti (2017).
    """

    geometry: Geometry | None = "entropy"


MatrixExponentialLearning = ExpWeight


@dataclass(frozen=True)
class AdaptiveExpWeight(SteppedLearner):
    """Exponential weights whose step shrinks only while the costs keep changing.

    Update: y_{t+1} = y_t − γ_t g_t and x_{t+1} ∝ exp(y_{t+1}), where the published step is
    γ_t = 1/√(1 + Σ_{s<t} ‖g_{s+1} − g_s‖∞²).
    The default step is stabilized, as in `LazyMirrorDescent`.
    Assumes: monotone maps; for the rate, a smooth convex potential with noise of variance σ².
    Guarantee: with the default step, regret(u) ≤ D(u, x₁)/γ_T + Σ⟨g_t, x_t − x_{t+1}⟩ = O(T^¾).
    With the published one, the average's potential is within O(log(nT)/T + σ√(log(nT)/T)) of
    optimal.
    Source: Antonakopoulos & Mertikopoulos (2021).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("dafermos"), AdaptiveExpWeight(), rounds=500).x.round()
    array([120.,  90.,   0.,  70.,  50.])
    """

    geometry: Geometry | None = "entropy"

    stackable = True
    state_fields = declare_fields(coordinate="previous_gradient", player_sum="cost_decrease_sum")
    published_step = PublishedAdaptive()

    def start(self, context: Seat) -> State:
        state, space = self.opening(context, per_unit_rate=False), context.space
        state.previous_gradient = np.zeros(space.dimension)
        state.cost_decrease_sum = space.inner(self.stepper.get_initial_scores(context), state.x)
        return state

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, rate, play, gradient = context.space, state.rate, state.x, feedback.gradient
        if feedback.round > 1:
            self.stepper.advance(context, state, feedback, gradient - state.previous_gradient)
        factor = state.rate / rate if self.stepper.needs_stabilization else np.ones_like(rate)
        state.scores = space.combine_blocks(factor, state.scores, -state.rate, gradient)
        state.x, state.previous_gradient = space.mirror(state.scores), gradient
        state.cost_decrease_sum = state.cost_decrease_sum + space.inner(gradient, play - state.x)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        stability = state.cost_decrease_sum
        return _compute_bound_from_scaled_scores(self.stepper, context, state, stability)

    @property
    def is_no_regret(self) -> bool:
        return super().is_no_regret and self.step != "published"
