"""The interface of a round for all replicas of a batch, and its general implementation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError, PlayError
from omo_agents.games.nature import RoundGame
from omo_agents.learners.base import Feedback
from omo_agents.regret.analysis import Analysis
from omo_agents.runtime.evaluator import RoundEvaluator
from omo_agents.sets.product import stack_replicas


class BatchEvaluator(ABC):
    """A `RoundEvaluator` for replicas that are all in the same round.

    Strategies and feedback are flat vectors in which the replicas follow one another.

    Args:
        templates: An evaluator for each replica's game. Replicas of one game share the object.
        seeds: The seed of each replica.

    Attributes:
        space: The stacked sets of all replicas.
        round: The number of completed rounds.
    """

    round: int

    def __init__(self, templates: Sequence[RoundEvaluator], seeds: Sequence[int]) -> None:
        self.templates = templates
        self.space = stack_replicas([template.initial_game.space for template in templates])
        self.has_payoff_feedback = False
        self.reset(seeds)

    def reset(self, seeds: Sequence[int]) -> None:
        """Return to the state before round 1, with one of `seeds` for each replica."""
        if len(seeds) != len(self.templates):
            raise InputError(f"seeds must have {len(self.templates)} entries, got {len(seeds)}")
        self.seeds, self.round = list(seeds), 0

    def enable_payoffs(self) -> None:
        """Add the players' payoffs to the feedback. Raises `InputError` if a game has none."""
        self.has_payoff_feedback = True
        for template in dict.fromkeys(self.templates):
            template.enable_payoffs()

    def split_replicas(self, name: str, vector: Floats) -> Floats:
        """Return the flat `vector` with a row for each replica. `name` is used in errors."""
        flat = np.ascontiguousarray(self.space.check_vector(name, np.ravel(vector)), np.float64)
        return flat.reshape(len(self.seeds), -1)

    @property
    @abstractmethod
    def x(self) -> Floats:
        """The point of the last query or round, with a row for each replica."""

    @abstractmethod
    def evaluate_query(self, strategies: Floats) -> Feedback:
        """Return the feedback at `strategies` without counting a round. It fixes the maps."""

    @abstractmethod
    def evaluate_round(self, strategies: Floats) -> Feedback:
        """Play `strategies` as the next round, record it, and return its feedback."""

    @abstractmethod
    def evaluate_map(self, points: Floats) -> Floats:
        """Return each replica's last selected map, with its noise, at its row of `points`."""

    @abstractmethod
    def get_round_game(self, index: int) -> RoundGame:
        """Return nature's last selection for the replica `index`."""

    @abstractmethod
    def compute_errors(self) -> Floats:
        """Return each replica's residual or gap in the last round."""

    @abstractmethod
    def get_replica_state(self, index: int) -> dict[str, Any]:
        """Return the `RoundEvaluator.get_state()` of the replica `index`."""

    def create_replica(self, index: int) -> RoundEvaluator:
        """Return an ordinary evaluator for the replica `index`, before round 1."""
        replica = copy(self.templates[index])
        replica.reset(self.seeds[index])
        return replica

    def get_analysis(self, index: int) -> Analysis:
        """Return the regret of the replica `index` so far, without any learner's bound."""
        replica = self.create_replica(index)
        replica.load_state(self.get_replica_state(index))
        return replica.build_analysis()

    def compute_regrets(self) -> Floats:
        """Return each replica's joint regret."""
        return np.array([self.get_analysis(index).regret_n for index in range(len(self.seeds))])

    @property
    @abstractmethod
    def is_snapshot_round(self) -> bool:
        """Whether the last round has a snapshot."""

    @abstractmethod
    def set_bound_terms(self, bound_terms: Floats) -> None:
        """Add the terms × players array to the newest snapshot. NaN marks a missing bound."""

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return the state after a completed round. It shares arrays with this evaluator."""

    @abstractmethod
    def load_state(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, the `get_state()` of an evaluator with the same arguments."""


def label_error(error: PlayError, index: int, seeds: Sequence[int]) -> PlayError:
    """Return `error` with the replica `index` and its seed in front of the message."""
    return PlayError(f"replica {index} (seed {seeds[index]}): {error}")


def as_replica_bound(bound_terms: Floats) -> Floats | None:
    """Return one replica's `bound_terms`, or None if one of its players has no bound."""
    return bound_terms if np.isfinite(bound_terms).all() else None


class LoopEvaluator(BatchEvaluator):
    """Calls an ordinary evaluator for each replica. It supports any game and any nature."""

    def reset(self, seeds: Sequence[int]) -> None:
        super().reset(seeds)
        self.replicas = [self.create_replica(index) for index in range(len(seeds))]

    @property
    def x(self) -> Floats:
        return np.array([replica.x for replica in self.replicas])

    def evaluate_query(self, strategies: Floats) -> Feedback:
        return self._collect_feedback(RoundEvaluator.evaluate_query, strategies)

    def evaluate_round(self, strategies: Floats) -> Feedback:
        feedback = self._collect_feedback(RoundEvaluator.evaluate_round, strategies)
        self.round += 1
        return feedback

    def _collect_feedback(
        self, method: Callable[[RoundEvaluator, Floats], Feedback], strategies: Floats
    ) -> Feedback:
        parts = []
        for index, row in enumerate(self.split_replicas("strategies", strategies)):
            self.replicas[index].has_payoff_feedback = self.has_payoff_feedback
            try:
                parts.append(method(self.replicas[index], row))
            except PlayError as error:
                raise label_error(error, index, self.seeds) from error
        first = parts[0]
        return Feedback(
            first.round,
            np.concatenate([part.gradient for part in parts]),
            None if first.public is None else np.array([part.public for part in parts]),
            None if first.payoff is None else np.ravel(np.array([part.payoff for part in parts])),
        )

    def evaluate_map(self, points: Floats) -> Floats:
        selections = (replica.round_game for replica in self.replicas)
        return np.array(
            [
                selection.game(x)
                + (0 if selection.additive_noise is None else selection.additive_noise)
                for selection, x in zip(selections, points, strict=True)
            ]
        )

    def get_round_game(self, index: int) -> RoundGame:
        return self.replicas[index].round_game

    def compute_errors(self) -> Floats:
        return np.array([replica.compute_error() for replica in self.replicas])

    def get_replica_state(self, index: int) -> dict[str, Any]:
        return self.replicas[index].get_state()

    @property
    def is_snapshot_round(self) -> bool:
        return any(replica.is_snapshot_round for replica in self.replicas)

    def set_bound_terms(self, bound_terms: Floats) -> None:
        parts = np.split(bound_terms, len(self.replicas), axis=1)
        for replica, part in zip(self.replicas, parts, strict=True):
            if replica.is_snapshot_round:
                replica.set_bound_terms(as_replica_bound(part))

    def get_state(self) -> dict[str, Any]:
        return {"evaluators": [replica.get_state() for replica in self.replicas]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        for replica, replica_state in zip(self.replicas, state["evaluators"], strict=True):
            replica.load_state(replica_state)
        self.round = self.replicas[0].round
