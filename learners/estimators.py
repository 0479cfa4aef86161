"""Feedback wrappers that estimate a gradient from one number a round."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats, as_positive
from omo_agents._support.errors import InputError
from omo_agents.learners.base import Feedback, Seat, State
from omo_agents.learners.feedback import FeedbackWrapper
from omo_agents.learners.state import declare_fields
from omo_agents.sets.blocks import find_block_argmax


@dataclass(frozen=True)
class _GradientEstimator(FeedbackWrapper):
    """Estimates a gradient from one number a round, less that number's recent mean."""

    exploration: float = 0.5

    state_fields = declare_fields(coordinate="direction", player="baseline")
    guarantee = FeedbackWrapper.guarantee

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_positive("exploration", self.exploration) > 1:
            raise InputError(f"exploration must be at most 1, got {self.exploration}")
        if self.learner.has_extrapolation_step or self.learner.reads_payoff:
            raise InputError(
                f"{type(self).__name__} sees one number a round, so it needs a learner that takes "
                "one gradient a round, such as MirrorDescent()"
            )

    def start(self, context: Seat) -> State:
        state = super().start(context)
        state.baseline = np.full(context.space.player_count, np.nan)
        self._sample_play(context, state, 1)
        return state

    @abstractmethod
    def _sample_play(self, context: Seat, state: State, round_number: int) -> None:
        """Set the coming round's play, near the learner's point."""

    def _forward_estimate(
        self, context: Seat, state: State, feedback: Feedback, observation: Floats
    ) -> None:
        # A baseline fixed before the draw reduces the variance and adds no bias.
        baseline = np.where(np.isnan(state.baseline), observation, state.baseline)
        estimate = context.space.spread(observation - baseline) * state.direction
        state.baseline = (baseline + observation) / 2
        self._forward_feedback(
            context,
            state,
            feedback._replace(gradient=estimate, payoff=None, is_exact=False),
            probe=False,
        )
        self._sample_play(context, state, feedback.round + 1)


@dataclass(frozen=True)
class PayoffOnly(_GradientEstimator):
    """Sees only its own payoff, and estimates the gradient from one perturbed play.

    The play mixes the learner's point with a random point on a sphere inside the set, so it never
    leaves the set. The sphere's weight is exploration / t^¼, for expected regret O(T^¾).
    Source: Flaxman, Kalai & McMahan (2005); Bravo, Leslie & Mertikopoulos (2018).

    Args:
        learner: The wrapped learner, or its name.
        exploration: The weight of the random point in the first play.

    Raises:
        InputError: If `exploration` is not in (0, 1], or `learner` probes or reads payoffs.
    """

    needs = ("inner_ball",)

    @property
    def reads_payoff(self) -> bool:
        return True

    def _sample_play(self, context: Seat, state: State, round_number: int) -> None:
        space, weight = context.space, self.exploration * round_number**-0.25
        middle, radius = space.inner_ball(context.scales.to_player_units().length)
        draw = space.project_onto_tangent_space(
            context.streams("explore").normal(round_number, space.block_sizes)
        )
        length = np.sqrt(space.inner(draw, draw))
        unit = draw / space.spread(np.where(length > 0, length, 1.0))
        state.x = (1 - weight) * state.inner.x + weight * (middle + space.spread(radius) * unit)
        state.direction = -unit * space.spread(space.affine_dimension / (weight * radius))

    def _transform_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None:
        assert feedback.payoff is not None
        self._forward_estimate(context, state, feedback, feedback.payoff)


@dataclass(frozen=True)
class Bandit(_GradientEstimator):
    """Sees the cost of one choice of its simplex, drawn from its play, weighted by importance.

    The uniform distribution has the weight exploration / t^⅓, which bounds the estimates.
    Source: Auer, Cesa-Bianchi, Freund & Schapire (1995).

    Args:
        learner: The wrapped learner, or its name.
        exploration: The weight of the uniform distribution in the first play.

    Raises:
        InputError: If `exploration` is not in (0, 1], or `learner` probes or reads payoffs.
    """

    needs = ("simplex",)

    def _sample_play(self, context: Seat, state: State, round_number: int) -> None:
        space, weight = context.space, self.exploration * round_number ** (-1 / 3)
        total = space.totals(space.centre)
        state.x = (1 - weight) * state.inner.x + weight * space.spread(total / space.block_sizes)
        # Each exponential variable is the minimum with a probability proportional to its rate.
        waits = (
            -np.log(context.streams("explore").uniform(round_number, space.block_sizes)) / state.x
        )
        drawn = find_block_argmax(-waits, space.block_offsets)
        state.direction = np.zeros(space.dimension)
        state.direction[drawn] = total / state.x[drawn]

    def _transform_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None:
        drawn = np.where(state.direction > 0, feedback.gradient, 0.0)
        self._forward_estimate(context, state, feedback, context.space.totals(drawn))
