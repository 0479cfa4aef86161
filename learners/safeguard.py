"""Gives a heuristic the regret bound of dual averaging, up to a constant factor."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Guarantee, Learner, Seat, State
from omo_agents.learners.descent import DualAveraging
from omo_agents.learners.state import declare_fields

#: The regret budget is this multiple of the fallback's own bound at its typical radius.
_BUDGET_FACTOR = 4.0


@dataclass(frozen=True)
class Safeguard(Learner):
    """Plays `heuristic` while the player's measured regret is within a budget of order √t.

    Dual averaging receives every gradient, and its point y_t is played in the other rounds. The
    regret is measured by Φ_t = max_u Σ⟨g_s, x_s − u⟩ − D(u, x₁)/η_{t+1}, whose maximizer is
    y_{t+1}. A round raises Φ by at most ⟨g_t, x_t − y_t⟩ + ½ η_t‖g_t‖*²/K, and it raises the
    budget by more than the second term. So Φ exceeds the budget by at most one first term.
    """

    heuristic: Learner

    fallback: ClassVar[Learner] = DualAveraging()
    stackable = uses_game_scales = is_no_regret = True
    state_fields = declare_fields(player="cumulative_cost max_overshoot uses_fallback")

    @property
    def has_extrapolation_step(self) -> bool:
        return self.heuristic.has_extrapolation_step

    def start(self, context: Seat) -> State:
        heuristic, zeros = self.heuristic.start(context), np.zeros(context.space.player_count)
        return State(
            x=heuristic.x,
            heuristic=heuristic,
            fallback=self.fallback.start(context),
            cumulative_cost=zeros,
            max_overshoot=zeros,
            uses_fallback=zeros > 0,
        )

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        self.heuristic.after_probe(context, state.heuristic, feedback)
        self._select_point(context, state)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, fallback = context.space, state.fallback
        cost = space.inner(feedback.gradient, state.x)
        overshoot = cost - space.inner(feedback.gradient, fallback.x)
        state.max_overshoot = np.maximum(state.max_overshoot, overshoot)
        state.cumulative_cost = state.cumulative_cost + cost
        self.heuristic.update(context, state.heuristic, feedback)
        self.fallback.update(context, fallback, feedback)
        # Under a delay every jump between the two points costs regret, so there is only one.
        is_locked = state.uses_fallback & feedback.is_delayed
        state.uses_fallback = (_compute_excess_regret(context, state) > 0) | is_locked
        self._select_point(context, state)

    def guarantee(self, context: Seat, state: State) -> Guarantee:
        bound = _compute_budget(state.fallback) + state.max_overshoot
        return Guarantee(1 / state.fallback.rate, np.zeros_like(bound), bound)

    def set_gradient_sum(self, context: Seat, state: State, gradient_sum: Floats) -> None:
        """Keep the bound valid after the set has grown.

        Args:
            context: The context with the larger set.
            state: The state, extended to that set. It is updated in place.
            gradient_sum: The gradients of all rounds so far, summed, on that set.
        """
        fallback = state.fallback
        fallback.scores = -gradient_sum
        fallback.x = context.space.mirror_scaled(fallback.rate, fallback.scores)
        excess = _compute_excess_regret(context, state)
        state.max_overshoot = np.maximum(state.max_overshoot, excess)
        state.uses_fallback = excess > 0
        self._select_point(context, state)

    def _select_point(self, context: Seat, state: State) -> None:
        if state.uses_fallback.any():
            mask = state.uses_fallback.repeat(context.space.block_sizes)
            state.heuristic.x = np.where(mask, state.fallback.x, state.heuristic.x)
        state.x = state.heuristic.x


def _compute_excess_regret(context: Seat, state: State) -> Floats:
    """Return Φ less the budget."""
    space, fallback = context.space, state.fallback
    regret = state.cumulative_cost + space.inner(fallback.scores, fallback.x)
    regret -= space.divergence(fallback.x, space.centre) / fallback.rate
    excess: Floats = regret - _compute_budget(fallback)
    return excess


def _compute_budget(fallback: State) -> Floats:
    budget: Floats = fallback.radius**2 / fallback.rate + fallback.stability_sum
    return _BUDGET_FACTOR / 2 * budget
