"""Rules that predict the next gradient, by the last one or by a probe.

Q is the set's mirror map, P_x its prox step, D its divergence and K its strong convexity.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Guarantee, Seat, State
from omo_agents.learners.road_steps import RoadStep
from omo_agents.learners.state import declare_fields
from omo_agents.learners.stepped import SteppedLearner
from omo_agents.learners.steps import (
    Adaptive,
    AdaptiveSmooth,
    PublishedAdaptive,
    Smooth,
    StepSize,
    Universal,
)
from omo_agents.sets.base import Geometry


@dataclass(frozen=True)
class _OptimisticLearner(SteppedLearner):
    """Updates base scores with the observed gradients, and plays one predicted step ahead."""

    stackable = True
    state_fields = declare_fields(coordinate="predicted_gradient")
    # A large first step that decreases quickly. A slow decrease stays near the stability limit.
    default_step = Adaptive(boldness=0.25, caution=0.03)
    published_step: ClassVar[StepSize] = PublishedAdaptive()

    def start(self, context: Seat) -> State:
        state = self.opening(context, per_unit_rate=True)
        state.predicted_gradient = np.zeros(context.space.dimension)
        return state

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        state.scores = self._update_base_scores(context, state, feedback)
        prediction = np.zeros_like(state.x) if self.has_extrapolation_step else feedback.gradient
        self._apply_prediction(context, state, prediction)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        return self.stepper.compute_bound(context, state, state.scores)

    def _update_base_scores(self, context: Seat, state: State, feedback: Feedback) -> Floats:
        """Advance the step size, and return the next base scores divided by it."""
        self.stepper.advance(context, state, feedback, feedback.gradient - state.predicted_gradient)
        scores: Floats = state.scores
        return scores - feedback.gradient

    def _apply_prediction(self, context: Seat, state: State, prediction: Floats) -> None:
        state.predicted_gradient = prediction
        state.x = context.space.mirror_scaled(state.rate, state.scores - prediction)


@dataclass(frozen=True)
class OptimisticDualAveraging(_OptimisticLearner):
    """Adaptive optimistic dual averaging (OptDA).

    Update: x_t = Q(−η_t(g_1 + … + g_{t−1} + g_{t−1})), with a step that adapts to g_t − g_{t−1}.
    Assumes: monotone maps; for convergence, one fixed Lipschitz game.
    Guarantee: regret(u) ≤ D(u, x₁)/η_T + ½ Σ η_t‖g_t − g_{t−1}‖*²/K. That is O(√T) against any
    nature, and O(1) when all players of a fixed game use the rule.
    Source: Hsieh, Antonakopoulos & Mertikopoulos (2021).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("rotation"), OptimisticDualAveraging(), until_gap=1e-6).reached
    True
    """


@dataclass(frozen=True)
class OptimisticMirrorDescent(_OptimisticLearner):
    """Adaptive optimistic mirror descent, stabilised in the dual (DS-OptMD).

    Update: play P_z(−η_t g_{t−1}) from a base point z, then move z to P_z(−η_t g_t). When the
    step shrinks, z's scores shrink with it. The step adapts to g_t − g_{t−1}.
    Assumes: monotone maps; for convergence, one fixed Lipschitz game.
    Guarantee: the regret bound of `OptimisticDualAveraging`. When all players of a fixed monotone
    game use the rule in the Euclidean geometry, the last play converges to an equilibrium.
    Source: Hsieh, Antonakopoulos & Mertikopoulos (2021).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("rotation"), OptimisticMirrorDescent(), until_gap=1e-6).reached
    True
    """

    def _update_base_scores(self, context: Seat, state: State, feedback: Feedback) -> Floats:
        rate = context.space.spread(state.rate)
        return (
            context.space.normalize_scores(
                rate * super()._update_base_scores(context, state, feedback)
            )[1]
            / rate
        )


@dataclass(frozen=True)
class DualExtrapolation(OptimisticDualAveraging):
    """Dual extrapolation. It takes two queries a round.

    Update: probe Q(η_t y_t) for ḡ_t, play Q(η_t(y_t − ḡ_t)) for g_t, and set y_{t+1} = y_t − g_t.
    Assumes: monotone maps; for the rate, one fixed Lipschitz game on a bounded set.
    Guarantee: regret(u) ≤ D(u, x₁)/η_T + ½ Σ η_t‖g_t − ḡ_t‖*²/K, so the average's gap is O(1/T).
    Source: Nesterov (2007), with the step of Antonakopoulos et al. (2022).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("rotation"), DualExtrapolation(), rounds=500).queries
    1000
    """

    stackable = True
    published_step = Universal()
    guarantee = _OptimisticLearner.guarantee

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        self._apply_prediction(context, state, feedback.gradient)


@dataclass(frozen=True)
class MirrorProx(OptimisticMirrorDescent):
    """Mirror-prox. It takes two queries a round.

    Update: probe the base point z for ḡ_t, play P_z(−η_t ḡ_t) for g_t, and move z to
    P_z(−η_t g_t). The published step is K/(√2 L).
    Assumes: monotone maps; for the rate, one fixed L-Lipschitz game.
    Guarantee: the regret bound of `DualExtrapolation`, so the average's gap is O(1/T).
    Source: Nemirovski (2004).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("rotation"), MirrorProx(), until_gap=1e-6).reached
    True
    """

    stackable = True
    published_step = Smooth(0.5**0.5)
    guarantee = _OptimisticLearner.guarantee
    after_probe = DualExtrapolation.after_probe


@dataclass(frozen=True)
class Extragradient(MirrorProx):
    """The extragradient method.

    Update: probe z for ḡ_t, play Π(z − η_t ḡ_t) for g_t, and move z to Π(z − η_t g_t).
    Assumes: as `MirrorProx`, whose Euclidean case it is.
    Guarantee: the last play converges on a fixed monotone game, for any constant η < 1/L.
    Source: Korpelevich (1976).
    """

    geometry: Geometry | None = "euclidean"


@dataclass(frozen=True)
class AnchoredGradient(SteppedLearner):
    """Accelerated optimistic gradient, which is anchored to its starting point.

    Update: with a = z_t + (x₁ − z_t)/(t + 1), play Π(a − η g_{t−1}) and set z_{t+1} = Π(a − η g_t).
    The default step starts at 1/(√6 L) for an estimate of L, and adapts to g_t − g_{t−1}.
    Assumes: monotone maps; for the rate, one fixed game with the global Lipschitz constant L.
    Guarantee: regret(u) ≤ (1/η_T + Σ 1/((t + 2) η_t)) D(u, x₁) + ½ Σ η_t‖g_t − g_{t−1}‖*²/K,
    which is O(√T) with the default step. If all players use one constant η ≤ 1/(√6 L), the last
    play's residual is O(1/T). That rate is not proved for a step based on an estimate of L.
    Source: Cai & Zheng (2023).

    >>> import omo_agents as omo
    >>> omo.play(omo.load("rotation"), AnchoredGradient(), rounds=1000).residual < 0.01
    True
    """

    geometry: Geometry | None = "euclidean"

    stackable = True
    state_fields = declare_fields(coordinate="predicted_gradient", player="anchor_weight")
    default_step = AdaptiveSmooth(boldness=0.5, share=6**-0.5)
    published_step = Smooth(6**-0.5)

    def start(self, context: Seat) -> State:
        state = self.opening(context, per_unit_rate=False)
        state.predicted_gradient = np.zeros(context.space.dimension)
        state.anchor_weight = np.zeros(context.space.player_count)
        return state

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, t, rate, gradient = context.space, feedback.round, state.rate, feedback.gradient
        base = space.normalize_scores(state.scores - space.spread(rate) * gradient)[1]
        self.stepper.advance(context, state, feedback, gradient - state.predicted_gradient)
        # Scores are measured from the starting point, so scaling them down moves towards it.
        state.scores = base * space.spread((t + 1) / (t + 2) * state.rate / rate)
        state.anchor_weight = state.anchor_weight + 1 / ((t + 2) * rate)
        state.predicted_gradient = gradient
        state.x = space.mirror(state.scores - space.spread(state.rate) * gradient)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        if isinstance(self.stepper, RoadStep):
            return None
        bound = self.stepper.compute_bound(context, state, state.scores)
        return bound._replace(divergence_weight=bound.divergence_weight + state.anchor_weight)
