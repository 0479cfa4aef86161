"""A group of players that share one learner and one state: the unit that executors run."""

import traceback
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import PlayError
from omo_agents.learners.base import Feedback, Guarantee, Learner, Seat, State
from omo_agents.learners.feedback import needs_gradient
from omo_agents.learners.registry import get_learner_name

_EMPTY_GRADIENT = np.empty(0)


@dataclass(eq=False)
class LearnerGroup:
    """Players that share one learner and one `State`.

    Attributes:
        learner: The update rule.
        context: What the learner is told before round 1.
        players: The players' indices in the game.
        coordinates: The players' coordinates in the joint strategy.
        group_index: The index of the unpartitioned group that this group is a part of.
        shard_fraction: 1 / shard count if `context.space` is one shard of a set, and 1 otherwise.
        state: The learner's state. It exists after `load_state`, in the executor's copy only.
    """

    learner: Learner
    context: Seat
    players: Ints
    coordinates: Ints | slice
    group_index: int
    shard_fraction: float = 1.0
    state: State = field(init=False, repr=False)

    @cached_property
    def rule(self) -> Learner:
        """The variant of `learner` that runs on this group's set."""
        return self.learner.specialize_for_set(self.context.space)

    def slice_feedback(self, feedback: Feedback, joint_strategy: Floats | None = None) -> Feedback:
        """Return this group's part of the joint `feedback` on the query `joint_strategy`."""
        if self.shard_fraction < 1 and joint_strategy is not None:
            has_all = len(joint_strategy) == self.context.space.dimension
            strategy = joint_strategy if has_all else joint_strategy[self.coordinates]
            feedback = feedback._replace(strategy=strategy)
        if feedback.payoff is None and self.context.space.dimension == len(feedback.gradient):
            return feedback
        payoff = None
        if self.learner.reads_payoff and feedback.payoff is not None:
            payoff = feedback.payoff[self.players]
            if not (needs_gradient(self.learner) and len(feedback.gradient)):
                return feedback._replace(gradient=_EMPTY_GRADIENT, payoff=payoff)
        return feedback._replace(gradient=feedback.gradient[self.coordinates], payoff=payoff)

    def load_state(self, state: State | None = None) -> Floats:
        """Adopt the result of `copy_state`, or else the initial state, and return the strategy."""
        try:
            # An initial state often refers to the set's `centre`, which must not be modified.
            if state is None:
                self.state = deepcopy(self.rule.start(self.context))
            else:
                self.state = self.rule.deserialize_state(self.context, state)
            return self._copy_strategy()
        except Exception as error:
            moment = "before round 1" if state is None else "while its state was restored"
            raise self._build_error(error, moment) from error

    def apply_feedback(self, feedback: Feedback, is_query: bool) -> Floats:
        """Update the state, and return the next strategy. `is_query` marks an extrapolation."""
        try:
            if not is_query or self.rule.has_extrapolation_step:
                update: Any = self.rule.after_probe if is_query else self.rule.update
                result = update(self.context, self.state, feedback)
                if result is not None and result is not self.state:
                    raise TypeError(f"{update.__name__} must change `state`, and return nothing")
            return self._copy_strategy()
        except Exception as error:
            raise self._build_error(error, f"in round {feedback.round}") from error

    def copy_state(self) -> State:
        """Return a serialised copy of the state, which later rounds do not modify."""
        try:
            state = self.rule.serialize_state(self.context, self.state)
            if not isinstance(state, State):
                raise TypeError(f"serialize_state must return a State, got {state!r:.60}")
            return deepcopy(state)
        except Exception as error:
            raise self._build_error(error, "while its state was copied") from error

    def get_regret_bound(self) -> Guarantee | None:
        """Return the terms of the learner's regret bound so far, if it has one."""
        return self.rule.guarantee(self.context, self.state)

    def _copy_strategy(self) -> Floats:
        # The copy lets a learner modify `state.x` in place.
        x, expected_shape = np.array(self.state.x, np.float64), (self.context.space.dimension,)
        if x.shape != expected_shape:
            raise ValueError(f"state.x must have shape {expected_shape}, but has {x.shape}")
        return x

    def _build_error(self, error: Exception, time_description: str) -> PlayError:
        return PlayError(
            f"{get_learner_name(self.learner)} failed for {format_players(self.context.names)} "
            f"{time_description}: {error!r}\n" + "".join(traceback.format_exception(error)).rstrip()
        )


def format_players(names: Sequence[str]) -> str:
    """Return `names` as a phrase for a message, such as "players 'a', 'b'"."""
    if len(names) <= 3:
        return f"player{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"
    return f"{len(names):,} players, {names[0]!r} to {names[-1]!r}"
