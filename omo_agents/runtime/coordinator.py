"""The round loop, which connects a round evaluator to an executor."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from omo_agents._support.arrays import Floats, as_count
from omo_agents._support.errors import InputError, OmoError, PlayError
from omo_agents._support.timer import get_compute_time
from omo_agents.games.aggregative import AggregativeGame, ColumnUpdate
from omo_agents.games.base import Game
from omo_agents.games.nature import Nature
from omo_agents.learners.base import State
from omo_agents.learners.safeguard import Safeguard
from omo_agents.runtime.asynchronous import AsynchronousExecutor
from omo_agents.runtime.evaluator import RoundEvaluator
from omo_agents.runtime.executor import Executor, LocalExecutor
from omo_agents.runtime.group import LearnerGroup
from omo_agents.runtime.learner_states import LearnerStates
from omo_agents.runtime.partition import Learners, group_players, partition_groups
from omo_agents.runtime.reshard import extend_state, gather_states, scatter_states
from omo_agents.runtime.run import Run
from omo_agents.runtime.warm_start import Start, apply_start

if TYPE_CHECKING:
    from omo_agents.roads.flow_trace import FlowTrace

DEFAULT_ROUND_COUNT = 1000


class Coordinator:
    """Plays a game one round at a time. `play` uses one; step one yourself to inspect a run.

    Args:
        game: The game to play.
        learner: A learner or its name, or a dict with one for each player, as in `play`.
        nature: Selects each round's game, instead of the game's own nature.
        seed: The seed of nature's and every player's random streams.
        horizon: The run length that the learners are told. It does not limit `step`.
        every: The interval between the rows of the result's table, in rounds. By default the rows
            are spaced logarithmically.
        start: An earlier equilibrium, run or point from which the learners start, as in `play`.

    Raises:
        InputError: An argument is invalid, or a learner does not support its player's set.

    >>> import omo_agents as omo
    >>> coordinator = Coordinator(omo.load("mln"))
    >>> coordinator.step()
    >>> coordinator.result().rounds
    1
    """

    def __init__(
        self,
        game: Game,
        learner: Learners = None,
        *,
        nature: Nature | None = None,
        seed: int = 0,
        horizon: int = DEFAULT_ROUND_COUNT,
        every: int | None = None,
        start: Start | None = None,
    ) -> None:
        self.start_time = get_compute_time()
        self.game, self.learner = game, learner
        self.seed, self.horizon = as_count("seed", seed, 0), as_count("rounds", horizon)
        self.evaluator = RoundEvaluator(game, nature, self.seed, every)
        self._scales = self.evaluator.compute_scales()
        #: The game from which the learners get their sets, and the point of a warm start.
        self._started_game: Game | None = None
        self.start: Floats | None = None
        if start is not None:
            self._started_game, self.start = apply_start(game, start)
        self._prepare_learners()

    def create_replica(self, learner: Learners, seed: int) -> Self:
        """Return a new coordinator for `learner` and `seed` that reuses the game's scales."""
        replica = copy(self)
        replica.start_time, replica.learner, replica.seed = get_compute_time(), learner, seed
        replica.evaluator = copy(self.evaluator)
        replica.evaluator.has_payoff_feedback = False
        replica.evaluator.reset(seed)
        replica._prepare_learners()
        return replica

    def _prepare_learners(self) -> None:
        self._trace: FlowTrace | None = None
        if isinstance(self.game, AggregativeGame) and self.game.tracks_all_pairs:
            from omo_agents.roads import flow_trace

            self._trace = flow_trace.FlowTrace(self._started_game or self.game)
        self.learner_groups = self._group_players()
        learners = [group.learner for group in self.learner_groups]
        self.has_extrapolation_step = any(learner.has_extrapolation_step for learner in learners)
        if any(learner.reads_payoff for learner in learners):
            self.evaluator.enable_payoffs()
        self.executor: Executor | None = None
        self._worker_count, self._is_resumed = 1, False

    @property
    def round(self) -> int:
        """The number of completed rounds."""
        return self.evaluator.round

    def attach_executor(
        self, executor: Executor, worker_count: int = 1, state: Mapping[str, Any] | None = None
    ) -> Executor:
        """Partition the learners into shards, and load them into `executor`.

        Without this call, the first `step` uses a `LocalExecutor`.

        Args:
            executor: Runs the learners.
            worker_count: The maximum number of shards.
            state: The result of `get_state` to continue from, or None to start at round 1.

        Returns:
            `executor`.

        Raises:
            InputError: The game tracks all pairs, and `executor` is asynchronous.
            PlayError: A learner's `start` raised an exception.
        """
        if self._trace and isinstance(executor, AsynchronousExecutor) and worker_count > 1:
            raise InputError(
                'track="all" does not apply to asynchronous play; list the pairs to track instead'
            )
        self.executor, self._worker_count = executor, worker_count
        self.evaluator.error_function = None
        if executor.is_remote and isinstance(self.game, AggregativeGame):
            from omo_agents.runtime.sharded_gap import compute_sharded_gap

            self.evaluator.error_function = partial(compute_sharded_gap, executor)
        if state is None:
            self._assign_shards(executor)
            executor.load_states()
            return executor
        self.start_time -= state["seconds"]
        self.evaluator.load_state(state)
        self._is_resumed = True
        self.learner_groups = self._group_players()
        self._assign_shards(executor)
        learner_states = state["states"]
        if state["workers"] != worker_count:
            shards = self._partition_groups(state["workers"])
            parts = [part for shard in shards for part in shard]
            learner_states = gather_states(self.learner_groups, parts, learner_states)
            learner_states = self._scatter_states(executor, learner_states)
        executor.load_states(learner_states)
        if isinstance(executor, AsynchronousExecutor):
            executor.load_arrival_state(state["arrivals"])
        return executor

    def step(self) -> None:
        """Play one round.

        Raises:
            PlayError: A learner raised an exception, or played a point that is not finite or lies
                outside its set.
        """
        evaluator, executor = self.evaluator, self.executor or self.attach_executor(LocalExecutor())
        if self.has_extrapolation_step:
            executor.send_feedback(evaluator.evaluate_query(executor.joint_strategy), True)
        executor.send_feedback(evaluator.evaluate_round(executor.joint_strategy), False)
        if self._trace and isinstance(game := self.game, AggregativeGame):
            gradients = game.compute_player_gradients(evaluator.gradient)
            self._trace.record_round(evaluator.strategies, gradients)
        if evaluator.is_snapshot_round:
            evaluator.set_bound_terms(self._get_bound_terms(executor))
        if update := evaluator.generate_columns():
            self._extend_sets(executor, update)

    def result(self) -> Run:
        """Return the run so far. Later steps do not change it.

        Raises:
            InputError: No round has been played.
        """
        if self.executor is None or self.round == 0:
            raise InputError("there is no result before the first round; call step() first")
        snapshots = self.evaluator.get_snapshots(self._get_bound_terms(self.executor))
        seconds = get_compute_time() - self.start_time
        groups = self.learner_groups
        run = Run(self.evaluator, snapshots, self.learner, groups, self.horizon, seconds)
        run.learner_states = self._copy_learner_states(self.executor)
        if isinstance(self.executor, AsynchronousExecutor):
            run.schedule = self.executor.get_schedule()
        if self._trace and self._trace.is_complete and not self._is_resumed:
            run.compute_pair_regrets = self._trace.defer_pair_regrets()
        elif self._trace:
            run.compute_pair_regrets = partial(self._replay_with_trace, self.round, run.x)
        return run

    def _replay_with_trace(self, round_count: int, x: Floats) -> list[Floats]:
        """Return the pairs' regrets of a run that was resumed or on Ray, by playing it again."""
        replica = self.create_replica(self.learner, self.seed)
        for _ in range(round_count):
            replica.step()
        difference = np.abs(replica.evaluator.x - x).sum() / x.sum()
        if not (replica._trace and replica._trace.is_complete and difference <= 1e-3):
            raise InputError(
                'track="all" needs a repeatable learner that plays averages of its mirror images; '
                "list the pairs to track instead"
            )
        return replica._trace.defer_pair_regrets()()

    def get_state(self) -> dict[str, Any]:
        """Return the state after the last round, from which `attach_executor` can continue."""
        assert self.executor is not None
        state = {
            "seconds": get_compute_time() - self.start_time,
            "workers": self._worker_count,
            "states": self.executor.get_states(),
            **self.evaluator.get_state(),
        }
        if isinstance(self.executor, AsynchronousExecutor):
            state["arrivals"] = self.executor.get_arrival_state()
        return state

    def _gather_states(self, executor: Executor) -> list[State]:
        return gather_states(self.learner_groups, executor.learner_groups, executor.get_states())

    def _copy_learner_states(self, executor: Executor) -> LearnerStates:
        states: list[State] | OmoError
        try:
            states = self._gather_states(executor)
        except OmoError as error:
            # A state that cannot be copied must not cost the user the rest of the result.
            states = type(error)(str(error))
        return LearnerStates(self.evaluator.game, self.learner_groups, states)

    def _group_players(self) -> list[LearnerGroup]:
        game = self._trace.game if self._trace else self._started_game or self.evaluator.game
        return group_players(game, self.learner, self._scales, self.horizon, self.seed)

    def _partition_groups(self, worker_count: int) -> list[list[LearnerGroup]]:
        return partition_groups(self.learner_groups, self.evaluator.game.space, worker_count)

    def _assign_shards(self, executor: Executor) -> None:
        shards = self._partition_groups(self._worker_count)
        executor.assign_shards(shards, self.evaluator.game.space.dimension)

    def _scatter_states(self, executor: Executor, states: Sequence[State]) -> list[State]:
        return scatter_states(self.learner_groups, states, executor.learner_groups)

    def _get_bound_terms(self, executor: Executor) -> Floats | None:
        game = self.evaluator.game
        if not isinstance(game, AggregativeGame):
            check_feasible(game, self.evaluator.strategies, self.round)
        if not (isinstance(game, AggregativeGame) and game.has_growing_sets):
            return executor.get_regret_bounds()
        # Only a safeguard measures its regret, and so has a bound on sets that grow.
        is_safeguarded = all(isinstance(group.rule, Safeguard) for group in self.learner_groups)
        if not is_safeguarded or (terms := executor.get_regret_bounds()) is None:
            return None
        gradient_sum = self.evaluator.regret_tracker.sums.gradient_sum
        costs = game.compute_player_gradients(gradient_sum)
        # The best fixed strategy may use columns that have not been generated yet.
        terms[-1] += game.space.inner(costs, game.space.best_response(costs))
        terms[-1] -= game.compute_min_costs(gradient_sum)
        return terms

    def _extend_sets(self, executor: Executor, update: ColumnUpdate) -> None:
        """Move the learners' states to the larger sets of `update.game`."""
        assert isinstance(update.game, AggregativeGame)
        old_space = self.evaluator.played_game.space
        states = self._gather_states(executor)
        self.learner_groups = self._group_players()
        pairs = zip(states, self.learner_groups, strict=True)
        states = [extend_state(state, group, old_space, update) for state, group in pairs]
        costs = update.game.compute_player_gradients(
            self.evaluator.regret_tracker.sums.gradient_sum
        )
        for group, state in zip(self.learner_groups, states, strict=True):
            if isinstance(group.rule, Safeguard):
                group.rule.set_gradient_sum(group.context, state, costs[group.coordinates])
        self._assign_shards(executor)
        executor.load_states(self._scatter_states(executor, states))


def check_feasible(game: Game, strategies: Floats, round_number: int) -> None:
    """Refuse a play outside the strategy set, for which regret is undefined."""
    distances = np.abs(game.space.project(strategies) - strategies)
    if distances.max() > 1e-6 * (np.abs(strategies).max() + 1e-3):
        name = game.names[game.space.get_player_index(int(distances.argmax()))]
        raise PlayError(
            f"player {name!r} played outside its set in round {round_number}, by "
            f"{distances.max():.3g}; pass its point through context.space.project or mirror"
        )
