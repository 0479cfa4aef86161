"""Step sizes. Each stores one value for each player in `state.rate`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats, as_positive
from omo_agents.jit import kernel
from omo_agents.learners.base import Feedback, Guarantee, Seat, State


class StepSize(ABC):
    """A step size η_t. It accumulates Σ η_t‖signal_t‖*² / K for the regret bound."""

    #: Whether η_t is constant and independent of the horizon.
    is_constant = False
    #: Whether η_t is the same in every round.
    is_time_invariant = False
    #: Whether η_t is derived from the game's scales.
    uses_game_scales = False
    #: Whether the bound of dual averaging is sublinear with this step size.
    is_no_regret = False
    #: Whether a rule that sums η_t·g_t should shrink that sum together with η_t.
    needs_stabilization = False

    @abstractmethod
    def compute_initial_step_size(self, context: Seat) -> Floats | float:
        """Compute η₁.

        Args:
            context: The learner's set and the public information.

        Returns:
            One step size, or one for each player.
        """

    def get_initial_scores(self, context: Seat) -> Floats:
        """Get the scores before round 1.

        Args:
            context: The learner's set and the public information.

        Returns:
            The scores, in the unit of a summed gradient.
        """
        return np.zeros(context.space.dimension)

    def start(self, context: Seat, state: State) -> None:
        """Add the step size's fields to a state.

        Args:
            context: The learner's set and the public information.
            state: The state, which is updated in place.
        """
        player_count = context.space.player_count
        state.rate = np.full(player_count, self.compute_initial_step_size(context), np.float64)
        state.stability_sum = np.zeros(player_count)

    def advance(
        self,
        context: Seat,
        state: State,
        feedback: Feedback,
        signal: Floats,
        at: Floats | None = None,
    ) -> None:
        """Change `state.rate` from η_t to η_{t+1}.

        Args:
            context: The learner's set and the public information.
            state: The state, which is updated in place.
            feedback: The round's feedback.
            signal: The gradient, or the error of its prediction.
            at: The point at which `signal` is the gradient. Entries that cannot move it are
                left out of the norm.
        """
        squared_norm = self._measure_signal(context, feedback, signal, at)
        if feedback.is_delayed and signal is not feedback.gradient:
            # A prediction does not make up for a delay, so the gradient's norm counts as well.
            squared_norm = squared_norm + self._measure_signal(
                context, feedback, feedback.gradient, state.x
            )
        self._update_rate(context, state, feedback.round, signal, squared_norm)

    def _measure_signal(
        self, context: Seat, feedback: Feedback, signal: Floats, at: Floats | None
    ) -> Floats:
        return context.space.compute_squared_local_norm(signal, at)

    def _update_rate(
        self, context: Seat, state: State, round_number: int, signal: Floats, squared_norm: Floats
    ) -> None:
        state.stability_sum = state.stability_sum + state.rate * squared_norm

    def compute_bound(
        self, context: Seat, state: State, scores: Floats, stability: Floats | None = None
    ) -> Guarantee:
        """Evaluate the bound of dual averaging, D(u, x₁)/η_T + ½ Σ η_t‖signal_t‖*² / K.

        Args:
            context: The learner's set and the public information.
            state: The state after a complete round.
            scores: The initial scores less the summed gradients.
            stability: Σ ⟨g_t, x_t − x_{t+1}⟩, to use in place of the sum of squared norms.

        Returns:
            The bound. It is NaN if the step size has increased.
        """
        term = state.stability_sum / 2
        if stability is not None:
            term = np.where(np.isnan(term), np.nan, stability)
        return Guarantee(1 / state.rate, np.zeros_like(state.rate), term)


@dataclass(frozen=True)
class ConstantStep(StepSize):
    """η_t = size."""

    size: float
    is_constant = is_time_invariant = True

    def __post_init__(self) -> None:
        as_positive("step", self.size)

    def compute_initial_step_size(self, context: Seat) -> float:
        return self.size


@dataclass(frozen=True)
class Smooth(StepSize):
    """The constant step η_t = share·K / L, for the game's estimated Lipschitz constant L.

    Args:
        share: The multiple of K / L.

    Raises:
        InputError: If `share` is not positive.
    """

    share: float = 1.0
    uses_game_scales = True
    is_constant = is_time_invariant = True

    def __post_init__(self) -> None:
        as_positive("share", self.share)

    def compute_initial_step_size(self, context: Seat) -> Floats:
        return (
            self.share * context.space.strong_convexity / context.scales.to_player_units().lipschitz
        )


@dataclass(frozen=True)
class Horizon(StepSize):
    """The step η_t = √(R·K / T) / G for a run of T rounds.

    Args:
        gradient_bound: G, a bound on ‖F_t‖*. By default it is estimated from the game.
        range: R, the regulariser's range. By default it is the set's, or an estimate if the set
            is unbounded.

    Raises:
        InputError: If an argument is not positive.
    """

    gradient_bound: float | None = None
    range: float | None = None
    is_time_invariant = uses_game_scales = is_no_regret = True

    def __post_init__(self) -> None:
        for name in ("gradient_bound", "range"):
            if (value := getattr(self, name)) is not None:
                as_positive(name, value)

    def compute_initial_step_size(self, context: Seat) -> Floats:
        space = context.space
        radius, floor = space.compute_adagrad_constants(context.scales.to_player_units())
        set_range, convexity = space.regularizer_range, space.strong_convexity
        has_range = np.isfinite(set_range) & (set_range > 0)
        divergence = self.range or np.where(has_range, set_range, radius**2 / 2)
        gradient_bound = self.gradient_bound or np.sqrt(floor * convexity)
        return np.asarray(np.sqrt(divergence * convexity / context.horizon) / gradient_bound)


@dataclass(frozen=True)
class ScheduledStep(StepSize):
    """η_t = function(t), with t counted from 1."""

    function: Callable[[int], float]

    def compute_initial_step_size(self, context: Seat) -> float:
        return as_positive("step(1)", self.function(1))

    def _update_rate(
        self, context: Seat, state: State, round_number: int, signal: Floats, squared_norm: Floats
    ) -> None:
        super()._update_rate(context, state, round_number, signal, squared_norm)
        rate = as_positive(f"step({round_number + 1})", self.function(round_number + 1))
        # The regret theorems assume a non-increasing step size.
        state.stability_sum = np.where(rate > state.rate, np.nan, state.stability_sum)
        state.rate = np.full(context.space.player_count, rate)


@dataclass(frozen=True)
class Adaptive(StepSize):
    """The step η_{t+1} = boldness·R / √(caution·G² + Σ_{s≤t} ‖signal_s‖*² / K).

    The radius R and the typical gradient G come from the set and the game's scales, so the step
    is independent of units. It never increases.

    Args:
        boldness: A factor on every step.
        caution: The weight of G². A larger value shortens the first steps.

    Raises:
        InputError: If an argument is not positive.
    """

    boldness: float = 1.0
    caution: float = 1.0
    uses_game_scales = is_no_regret = needs_stabilization = True

    def __post_init__(self) -> None:
        as_positive("boldness", self.boldness)
        as_positive("caution", self.caution)

    def _compute_constants(self, context: Seat) -> tuple[Floats, Floats]:
        radius, floor = context.space.compute_adagrad_constants(context.scales.to_player_units())
        return self.boldness * radius, self.caution * floor

    def compute_initial_step_size(self, context: Seat) -> Floats:
        radius, floor = self._compute_constants(context)
        return radius / np.sqrt(floor)

    def start(self, context: Seat, state: State) -> None:
        super().start(context, state)
        state.radius, state.squared_norm_sum = self._compute_constants(context)

    def _update_rate(
        self, context: Seat, state: State, round_number: int, signal: Floats, squared_norm: Floats
    ) -> None:
        state.rate = _update_adagrad_step(
            state.rate, state.stability_sum, state.squared_norm_sum, state.radius, squared_norm
        )


@dataclass(frozen=True)
class AdaptiveSmooth(Adaptive):
    """`Adaptive`, with η₁ = share·K / L. It decreases only as the estimate of L proves too low."""

    share: float = 1.0

    def _compute_constants(self, context: Seat) -> tuple[Floats, Floats]:
        radius = super()._compute_constants(context)[0]
        return radius, (radius / Smooth(self.share).compute_initial_step_size(context)) ** 2


@dataclass(frozen=True)
class PublishedAdaptive(Adaptive):
    """η_{t+1} = 1 / √(1 + Σ_{s≤t} ‖signal_s‖*²). The 1 has the unit of a squared cost."""

    uses_game_scales = needs_stabilization = False

    def _compute_constants(self, context: Seat) -> tuple[Floats, Floats]:
        return np.ones(context.space.player_count), np.ones(context.space.player_count)

    def _update_rate(
        self, context: Seat, state: State, round_number: int, signal: Floats, squared_norm: Floats
    ) -> None:
        StepSize._update_rate(self, context, state, round_number, signal, squared_norm)
        state.squared_norm_sum = state.squared_norm_sum + context.space.dual_norm(signal) ** 2
        state.rate = state.radius / np.sqrt(state.squared_norm_sum)


@dataclass(frozen=True)
class Universal(PublishedAdaptive):
    """η_{t+1} = √(K(R + K·diameter²) / (K + Σ_{s≤t} ‖signal_s‖*²)), on a bounded set."""

    def _compute_constants(self, context: Seat) -> tuple[Floats, Floats]:
        space = context.space
        convexity = space.strong_convexity
        extent = space.regularizer_range + convexity * space.diameter**2
        return np.sqrt(convexity * extent), convexity


@kernel()
def _update_adagrad_step(
    rate: Floats,
    stability_sum: Floats,
    squared_norm_sum: Floats,
    radius: Floats,
    squared_norm: Floats,
) -> Floats:
    """Return the next rate. Both sums are updated in place."""
    next_rate = np.empty(len(rate))
    for player in range(len(rate)):
        stability_sum[player] += rate[player] * squared_norm[player]
        squared_norm_sum[player] += squared_norm[player]
        next_rate[player] = radius[player] / np.sqrt(squared_norm_sum[player])
    return next_rate
