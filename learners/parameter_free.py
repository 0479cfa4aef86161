"""Rules that have no step size."""

from dataclasses import dataclass

import numpy as np

from omo_agents.learners.base import Feedback, Guarantee, Learner, Seat, State
from omo_agents.learners.state import declare_fields


@dataclass(frozen=True)
class RegretMatchingPlus(Learner):
    """Regret matching+.

    Update: q_{t+1} = max(0, q_t + r_t) for the regrets r_t = (mean cost paid) − g_t of the
    choices, and x_{t+1} ∝ q_{t+1}.
    Assumes: a simplex of total m, and bounded monotone maps.
    Guarantee: regret ≤ m√(Σ‖r_t‖²), which is O(√(nT)) for n choices.
    Source: Tammelin (2014).

    >>> import omo_agents as omo
    >>> run = omo.play(omo.load("rock-paper-scissors"), RegretMatchingPlus(), rounds=5000)
    >>> run.average.round(1)
    array([0.3, 0.3, 0.3, 0.3, 0.3, 0.3])
    """

    needs = ("simplex",)
    is_no_regret = True
    state_fields = declare_fields(coordinate="regrets", player="squared_norm_sum")
    stackable = True

    def start(self, context: Seat) -> State:
        space = context.space
        return State(
            x=space.centre,
            regrets=np.zeros(space.dimension),
            squared_norm_sum=np.zeros(space.player_count),
        )

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        space, total = context.space, context.space.totals(context.space.centre)
        regrets = space.spread(space.inner(feedback.gradient, state.x) / total) - feedback.gradient
        state.squared_norm_sum = state.squared_norm_sum + space.inner(regrets, regrets)
        state.regrets = np.maximum(state.regrets + regrets, 0)
        weights = np.where(space.spread(space.totals(state.regrets)) > 0, state.regrets, state.x)
        state.x = weights * space.spread(total / space.totals(weights))

    def guarantee(self, context: Seat, state: State) -> Guarantee:
        zeros = np.zeros(context.space.player_count)
        return Guarantee(
            zeros,
            zeros,
            context.space.totals(context.space.centre) * np.sqrt(state.squared_norm_sum),
        )


@dataclass(frozen=True)
class BestResponse(Learner):
    """Best response to the last round's costs. It is a baseline.

    Update: x_{t+1} minimises ⟨g_t, x⟩.
    Assumes: a bounded set.
    Guarantee: none. Against alternating costs its regret grows linearly.
    Source: Cournot (1838), for linear costs.

    >>> import omo_agents as omo
    >>> str(omo.play(omo.load("braess"), BestResponse(), rounds=3000).verdict)
    'violated'
    """

    needs = ("bounded", "best_response")
    stackable = True

    def start(self, context: Seat) -> State:
        return State(x=context.space.centre)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        state.x = context.space.best_response(feedback.gradient)
