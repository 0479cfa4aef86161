"""Noisy, delayed and intermittent feedback. Each model wraps a learner, and they nest.

All draws come from the player's own stream, so a run repeats exactly from its seed.
"""

from abc import abstractmethod
from copy import copy, deepcopy
from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats, as_count, as_positive
from omo_agents._support.errors import InputError
from omo_agents.learners.base import (
    Feedback,
    Guarantee,
    Learner,
    Seat,
    State,
    check_set_operations,
    map_states,
)
from omo_agents.learners.registry import as_learner
from omo_agents.learners.road_steps import bound_negative_costs, get_route_sets
from omo_agents.learners.state import declare_fields
from omo_agents.sets.base import StrategySet

_MAX_DELAY = 1_000_000


@dataclass(frozen=True)
class FeedbackWrapper(Learner):
    """Transforms the feedback of another learner, and extends its regret bound.

    Let the learner receive ĝ_t at its point x̂_t, and let s be `_get_feedback_weight()`. The regret
    is s times the learner's, plus Σ (⟨g_t, x_t⟩ − s⟨ĝ_t, x̂_t⟩) − ⟨Σ (g_t − s ĝ_t), u⟩. The state
    keeps both sums for the bound alone: they never affect the play.
    """

    learner: Learner

    state_fields = declare_fields(coordinate="gradient_error_sum", player_sum="cost_error_sum")

    def __post_init__(self) -> None:
        object.__setattr__(self, "learner", as_learner(self.learner))
        object.__setattr__(self, "stackable", self.learner.stackable)

    @property
    def has_extrapolation_step(self) -> bool:
        return self.learner.has_extrapolation_step

    @property
    def reads_payoff(self) -> bool:
        return self.learner.reads_payoff

    @property
    def is_no_regret(self) -> bool:
        return self.learner.is_no_regret

    @property
    def uses_game_scales(self) -> bool:
        return self.learner.uses_game_scales

    def has_constant_step(self, round_count: int) -> bool:
        return self.learner.has_constant_step(round_count)

    def prepare_set(self, space: StrategySet) -> StrategySet:
        return self.learner.prepare_set(check_set_operations(space, None, self.needs))

    def specialize_for_set(self, space: StrategySet) -> Learner:
        specialized = copy(self)
        vars(specialized)["learner"] = self.learner.specialize_for_set(space)
        return specialized

    def start(self, context: Seat) -> State:
        inner = self.learner.start(context)
        space = context.space
        return State(
            x=inner.x,
            inner=inner,
            gradient_error_sum=np.zeros(space.dimension),
            cost_error_sum=np.zeros(space.player_count),
        )

    def serialize_state(self, context: Seat, state: State) -> State:
        return State(vars(state), inner=self.learner.serialize_state(context, state.inner))

    def deserialize_state(self, context: Seat, state: State) -> State:
        return State(vars(state), inner=self.learner.deserialize_state(context, state.inner))

    def after_probe(self, context: Seat, state: State, feedback: Feedback) -> None:
        self._transform_feedback(context, state, feedback, probe=True)

    def update(self, context: Seat, state: State, feedback: Feedback) -> None:
        _add_to_error_sums(context, state, feedback.gradient, state.x, 1.0)
        self._transform_feedback(context, state, feedback, probe=False)

    def guarantee(self, context: Seat, state: State) -> Guarantee | None:
        if (bound := self.learner.guarantee(context, state.inner)) is None:
            return None
        space, error, weight = context.space, state.gradient_error_sum, self._get_feedback_weight()
        divergence_weight = weight * bound.divergence_weight
        constant = weight * bound.stability_term + state.cost_error_sum
        if get_route_sets(space):
            constant += bound_negative_costs(space, error)
        else:
            # Young's inequality bounds −⟨error, u − x₁⟩ by the divergence, at the typical radius.
            norm = np.sqrt(
                space.compute_squared_local_norm(space.project_onto_tangent_space(error))
            )
            radius = space.compute_adagrad_constants(context.scales.to_player_units())[0]
            divergence_weight += norm / radius
            constant += norm * radius / 2 - space.inner(error, space.centre)
        return Guarantee(divergence_weight, bound.max_divergence, constant)

    def _get_feedback_weight(self) -> float:
        """Return the factor that makes the forwarded gradients unbiased."""
        return 1.0

    @abstractmethod
    def _transform_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None: ...

    def _forward_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None:
        if not probe:
            weight = -self._get_feedback_weight()
            _add_to_error_sums(context, state, feedback.gradient, state.inner.x, weight)
        if not needs_gradient(self.learner):
            feedback = feedback._replace(gradient=np.empty(0))
        (self.learner.after_probe if probe else self.learner.update)(context, state.inner, feedback)
        state.x = state.inner.x


def needs_gradient(learner: Learner) -> bool:
    """Return whether `learner` receives the gradient. A wrapper needs it for its regret bound."""
    return isinstance(learner, FeedbackWrapper) or not learner.reads_payoff


def _pad_array(array: Floats, shape: tuple[int, ...]) -> Floats:
    """Return `array` extended with zeros to `shape`."""
    if array.shape == shape:
        return array
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])


def _add_to_error_sums(
    context: Seat, state: State, gradient: Floats, x: Floats, weight: float
) -> None:
    if len(gradient) != len(x):
        state.cost_error_sum = np.full_like(state.cost_error_sum, np.nan)
        return
    state.gradient_error_sum = state.gradient_error_sum + weight * gradient
    state.cost_error_sum = state.cost_error_sum + weight * context.space.inner(gradient, x)


@dataclass(frozen=True)
class Noisy(FeedbackWrapper):
    """Adds private Gaussian noise of standard deviation `sigma` to each entry of the feedback.

    Args:
        learner: The wrapped learner, or its name.
        sigma: The standard deviation, in the unit of the feedback.

    Raises:
        InputError: If `sigma` is negative.
    """

    sigma: float

    def __post_init__(self) -> None:
        super().__post_init__()
        as_positive("sigma", self.sigma, allow_zero=True)

    def _transform_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None:
        streams, query = context.streams("noise"), 2 * feedback.round - probe
        if feedback.payoff is not None:
            noisy_feedback = feedback._replace(
                payoff=feedback.payoff + self.sigma * streams.normal(query)
            )
        else:
            noise = self.sigma * streams.normal(query, context.space.block_sizes)
            noisy_feedback = feedback._replace(
                gradient=feedback.gradient + noise, is_exact=feedback.is_exact and self.sigma == 0
            )
        self._forward_feedback(context, state, noisy_feedback, probe)


@dataclass(frozen=True)
class Delayed(FeedbackWrapper):
    """Delivers each gradient `rounds` rounds late.

    With `random`, each player instead acts on a gradient that is 0 to `rounds` rounds stale.

    Args:
        learner: The wrapped learner, or its name.
        rounds: The delay, or its maximum.
        random: Whether the delay is drawn uniformly in each round.

    Raises:
        InputError: If `rounds` is not between 0 and a million, or `learner` reads payoffs.
    """

    rounds: int
    random: bool = False

    state_fields = declare_fields(coordinate="gradient_buffer")
    guarantee = FeedbackWrapper.guarantee

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count("rounds", self.rounds, minimum=0, maximum=_MAX_DELAY)
        if self.reads_payoff:
            raise InputError("Delayed delays gradients: write PayoffOnly(Delayed(learner, rounds))")

    def start(self, context: Seat) -> State:
        state = super().start(context)
        state.gradient_buffer = np.zeros(
            (
                1 + self.has_extrapolation_step,
                min(self.rounds, context.horizon) + 1,
                context.space.dimension,
            )
        )
        return state

    def _transform_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None:
        t, row_count = feedback.round, state.gradient_buffer.shape[1]
        if row_count <= min(t, self.rounds):  # the run has outlasted its horizon
            shape = (len(state.gradient_buffer), self.rounds + 1, context.space.dimension)
            state.gradient_buffer = _pad_array(state.gradient_buffer, shape)
        buffer = state.gradient_buffer[int(probe)]
        buffer[t % len(buffer)] = feedback.gradient
        if self.rounds:
            feedback = feedback._replace(is_exact=False, is_delayed=True)
        if self.random:
            ages = np.floor(context.streams("delay").uniform(t) * min(t, len(buffer)))
            rows = (t - context.space.spread(ages).astype(int)) % len(buffer)
            stale = buffer[rows, np.arange(len(rows))]
            self._forward_feedback(context, state, feedback._replace(gradient=stale), probe)
        elif t > self.rounds:
            late = buffer[(t - self.rounds) % len(buffer)].copy()
            self._forward_feedback(
                context, state, feedback._replace(round=t - self.rounds, gradient=late), probe
            )


@dataclass(frozen=True)
class Intermittent(FeedbackWrapper):
    """Learns in each round with chance `probability`, and otherwise keeps its strategy.

    Args:
        learner: The wrapped learner, or its name.
        probability: The probability of an update in each round.

    Raises:
        InputError: If `probability` is not in (0, 1].
    """

    probability: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_positive("probability", self.probability) > 1:
            raise InputError(f"probability must be at most 1, got {self.probability}")

    def _transform_feedback(
        self, context: Seat, state: State, feedback: Feedback, probe: bool
    ) -> None:
        is_awake = context.streams("awake").uniform(feedback.round) < self.probability
        if self.has_extrapolation_step and self.probability < 1:
            feedback = feedback._replace(is_delayed=True)
        if is_awake.all():
            self._forward_feedback(context, state, feedback, probe)
        elif is_awake.any():
            space, previous = context.space, deepcopy(state)
            self._forward_feedback(context, state, feedback, probe)
            masks = {False: is_awake, True: is_awake.repeat(space.block_sizes)}
            merged = map_states(
                lambda kind, new, old: np.where(
                    masks[kind.is_by_coordinate], new, _pad_array(old, new.shape)
                ),
                self,
                [state, previous],
                [space, space],
            )
            vars(state).update(vars(merged))

    def _get_feedback_weight(self) -> float:
        return 1 / self.probability
