"""The one implementation of a round, which the coordinator and the environments both drive."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from omo_agents._support.arrays import Floats, Ints, as_count
from omo_agents._support.errors import InputError, PlayError
from omo_agents.games.affine import AffineGame
from omo_agents.games.aggregative import AggregativeGame, ColumnUpdate
from omo_agents.games.base import Game
from omo_agents.games.matrix import multiply_vector
from omo_agents.games.nature import Fixed, GameSelector, Nature, NatureContext, RoundGame
from omo_agents.games.scales import measure_scales
from omo_agents.jit import kernel
from omo_agents.learners.base import Feedback
from omo_agents.regret.analysis import Analysis, ComparatorLike
from omo_agents.regret.references import get_reference_solution
from omo_agents.regret.tracker import RegretTracker, Snapshot
from omo_agents.sets.base import Scales
from omo_agents.sets.blocks import compute_block_inner

_MAX_MAGNITUDE = 1e150  # the square of a larger value could overflow


class RoundEvaluator:
    """Lets nature select each round's game, computes the feedback, and accumulates regret.

    Args:
        game: The game of round 1.
        nature: Replaces `game.nature` unless it is None.
        seed: The seed of nature's random streams.
        every: The interval between snapshots, in rounds. None spaces them logarithmically.

    Attributes:
        round: The number of completed rounds.
        game: The game of the next round. Column generation makes it differ from `initial_game`.
        played_game: The value of `game` in the last completed round.
        round_game: Nature's selection for the last query or round.
        strategies: The joint strategy of the last query or round.
        x: `strategies`, aggregated by the game.
        gradient: F_t at `x`.
        has_payoff_feedback: Whether feedback includes the payoffs, which take time to compute.
        error_function: Computes `game.error(x)` from `game` and `x` in another way, if it is set.

    Raises:
        InputError: `game`, `nature` or `every` is invalid.
    """

    played_game: Game
    round_game: RoundGame
    strategies: Floats
    x: Floats
    gradient: Floats
    regret_tracker: RegretTracker
    has_payoff_feedback = False
    error_function: Callable[[Game, Floats], float] | None = None

    def __init__(
        self, game: Game, nature: Nature | None, seed: int, every: int | None = None
    ) -> None:
        if not isinstance(game, Game):
            raise InputError(f'game must be a game, such as load("mln"); got {game!r:.60}')
        self.nature = nature or game.nature or Fixed()
        if not isinstance(self.nature, Nature):
            raise InputError(
                f"nature must be a nature, such as Noise(0.1); got {self.nature!r:.60}"
            )
        self.initial_game, self.every = game, None if every is None else as_count("every", every)
        self.pool, self.mean_game = self.nature.get_game_pool(game), self.nature.get_mean_game(game)
        self._pool_scales: Scales | None = None
        self.reset(seed)

    def reset(self, seed: int) -> None:
        """Return to the state before round 1, with the random streams of `seed`."""
        self.game, self.seed = self.initial_game, seed
        self.select_game = self._create_selector(seed)
        self.round, self._last_snapshot_round, self._next_snapshot_round = 0, -1, 1
        self._is_aggregative = isinstance(self.game, AggregativeGame)  # slow for an abstract class
        self._error_round, self._error = 0, np.nan
        self._is_game_selected = False

    def compute_scales(self) -> Scales:
        """Return the public magnitudes of the games that nature can select, for any seed."""
        if isinstance(self.game, AggregativeGame):
            return self.game.get_analytic_scales()
        if self._pool_scales is None:
            # Seed 0 stands for all seeds, so that the replicas of a batch share their step sizes.
            first_game, _, noise, _ = self._create_selector(0)(1, self.game.space.centre)
            self._pool_scales = measure_scales([*self.pool, first_game], noise)
        return self._pool_scales

    def _create_selector(self, seed: int) -> GameSelector:
        context = NatureContext(self.game, seed, lambda game: get_reference_solution(game).x)
        return self.nature.create_selector(context)

    def enable_payoffs(self) -> None:
        """Add the players' payoffs to the feedback.

        Raises:
            InputError: An affine game has no payoff function, because a player's diagonal block
                of the matrix is not symmetric.
        """
        self.has_payoff_feedback = True
        for game in filter(has_implied_payoffs, self.pool):
            blocks, test_vector = game.diagonal_blocks, np.linspace(1, 2, game.space.dimension)
            asymmetry = np.abs(blocks.multiply_skew_part(test_vector))
            if asymmetry.max() > 1e-9 * np.abs(blocks @ test_vector).max():
                name = game.names[game.space.get_player_index(int(asymmetry.argmax()))]
                raise InputError(
                    f"player {name!r} has no payoff to learn from, because its own block of the "
                    "matrix is not symmetric; give it gradient feedback"
                )

    def evaluate_query(self, strategies: Floats) -> Feedback:
        """Return the feedback at `strategies` without counting a round. It fixes the round's map.

        Raises:
            PlayError: A strategy or its feedback is not finite.
        """
        feedback = self._compute_feedback(strategies)
        self._is_game_selected = True
        return feedback

    def evaluate_round(self, strategies: Floats) -> Feedback:
        """Play `strategies` as the next round, record it, and return its feedback.

        Raises:
            PlayError: A strategy or its feedback is not finite.
        """
        feedback = self._compute_feedback(strategies)
        if self.round == 0:
            self.regret_tracker = RegretTracker(self.game, self.pool, self.x, self.round_game.game)
        costs = self.game.space.inner(strategies, feedback.gradient)
        self.regret_tracker.record_round(self.round_game, self.x, self.gradient, costs)
        self.round += 1
        self.played_game, self._is_game_selected = self.game, False
        if self.round >= self._next_snapshot_round:
            self.regret_tracker.snapshots.append(self._create_snapshot(None))
            self._schedule_snapshot()
        return feedback

    def generate_columns(self) -> ColumnUpdate | None:
        """Let the game extend its strategy sets after a round, and return the update if it does."""
        if not (self._is_aggregative and isinstance(self.game, AggregativeGame)):
            return None
        update = self.game.generate_columns(self.round, self.strategies, self.gradient)
        if update is not None:
            self.game = update.game
        return update

    def _compute_feedback(self, strategies: Floats) -> Feedback:
        game, round_number = self.game, self.round + 1
        if not has_bounded_entries(strategies):
            raise self.build_overflow_error("the strategy", strategies)
        self.strategies = strategies
        aggregative_game = (
            game if self._is_aggregative and isinstance(game, AggregativeGame) else None
        )
        x = self.x = (
            aggregative_game.aggregate_strategies(strategies) if aggregative_game else strategies
        )
        if not self._is_game_selected:
            self.round_game = self.select_game(round_number, x)
        selected_game, _, noise, _ = self.round_game
        gradient = self.gradient = selected_game(x) if noise is None else selected_game(x) + noise
        player_gradients, public = gradient, None
        if aggregative_game:
            player_gradients, public = aggregative_game.compute_player_gradients(gradient), x
        if not has_bounded_entries(gradient):
            raise self.build_overflow_error("the feedback", player_gradients)
        payoffs = self._compute_payoffs(player_gradients) if self.has_payoff_feedback else None
        return Feedback(round_number, player_gradients, public, payoffs)

    def _compute_payoffs(self, player_gradients: Floats) -> Floats:
        space, (game, _, noise, _) = self.game.space, self.round_game
        if self._is_aggregative:
            return -space.inner(self.strategies, player_gradients)
        if has_implied_payoffs(game):
            return _compute_affine_payoffs(
                *game.diagonal_blocks.rows, self.x, player_gradients, space.block_offsets
            )
        payoffs = game.utilities(self.strategies)
        if not has_bounded_entries(payoffs):
            raise self.build_overflow_error("the payoff", space.spread(payoffs))
        return payoffs if noise is None else payoffs - space.inner(self.strategies, noise)

    def build_overflow_error(self, quantity: str, values: Floats) -> PlayError:
        """Return the error for the first entry of `values` that is not finite or is too large."""
        index = int(np.argmin(np.abs(values) < _MAX_MAGNITUDE))
        name = self.game.names[self.game.space.get_player_index(index)]
        advice = "Check that F is finite on the whole set, and that the step is not too large"
        if self.round == 0:
            advice = (
                "Give the players' sets a start= at which F is finite, as in Orthant(1, start=1)"
            )
        return PlayError(
            f"{quantity} of player {name!r} is {values[index]:.3g} in round {self.round + 1}. "
            + advice
        )

    def get_evaluation_game(self) -> Game:
        """Return the game on which errors are measured: nature's mean game, if it has one."""
        return self.mean_game or self.round_game.nominal_game or self.round_game.game

    def compute_error(self) -> float:
        """Return the gap or residual of the last round's play."""
        if self._error_round != self.round:
            game, function = self.get_evaluation_game(), self.error_function
            self._error = function(game, self.x) if function else game.error(self.x)
            self._error_round = self.round
        return self._error

    @property
    def is_snapshot_round(self) -> bool:
        """Whether the last round has a snapshot."""
        return self._last_snapshot_round == self.round

    def set_bound_terms(self, bound_terms: Floats | None) -> None:
        """Add the terms of the learners' regret bounds to the newest snapshot."""
        snapshots = self.regret_tracker.snapshots
        snapshots[-1] = replace(snapshots[-1], bound_terms=bound_terms)

    def _schedule_snapshot(self) -> None:
        if snapshots := self.regret_tracker.snapshots:
            self._last_snapshot_round = snapshots[-1].sums.round_count
        if self.every:
            self._next_snapshot_round = (self.round // self.every + 1) * self.every
        else:
            self._next_snapshot_round = self.regret_tracker.get_next_snapshot_round(self.round)

    def get_snapshots(self, bound_terms: Floats | None = None) -> list[Snapshot]:
        """Return the earlier rounds' snapshots, and one of the last round with `bound_terms`."""
        snapshots = self.regret_tracker.snapshots
        earlier = snapshots[:-1] if self.is_snapshot_round else snapshots
        return [*earlier, self._create_snapshot(bound_terms)]

    def _create_snapshot(self, bound_terms: Floats | None) -> Snapshot:
        error = self.compute_error()
        return self.regret_tracker.create_snapshot(self.round_game, self.x, error, bound_terms)

    def build_analysis(self, comparator: ComparatorLike = "best") -> Analysis:
        """Return the regret so far against `comparator`, without any learner's bound."""
        tracker = self.regret_tracker.copy_tracker()
        return Analysis(tracker, self.get_snapshots(), self.mean_game, comparator)

    def get_state(self) -> dict[str, Any]:
        """Return the state after a completed round. It shares arrays with this evaluator."""
        tracker, accumulator = self.regret_tracker, self.regret_tracker.accumulator
        return {
            "games": [self.played_game, self.game],
            "last_round": [list(self.round_game), self.strategies, self.x],
            "regret_sums": tracker.sums,
            "snapshots": tracker.snapshots,
            "cumulative_costs": tracker.cumulative_costs,
            "continuation": accumulator.continuation.get_state(),
            "accumulator": {
                name: getattr(accumulator, name) for name in accumulator.checkpoint_fields
            },
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, the `get_state()` of an evaluator with the same arguments."""
        self.reset(self.seed)
        self.played_game, self.game = state["games"]
        round_game, self.strategies, self.x = state["last_round"]
        sums = state["regret_sums"]
        self.round_game, self.round = RoundGame(*round_game), sums.round_count
        first_game = self.select_game(1, sums.initial_point).game
        tracker = RegretTracker(self.initial_game, self.pool, sums.initial_point, first_game)
        tracker.sums, tracker.snapshots = sums, state["snapshots"]
        tracker.cumulative_costs = state["cumulative_costs"]
        vars(tracker.accumulator).update(state["accumulator"])
        if "continuation" in state:  # Format 1 and the replicas of a pooled batch have none.
            tracker.accumulator.continuation.load_state(state["continuation"])
        self.regret_tracker = tracker
        self._schedule_snapshot()


def has_implied_payoffs(game: Game) -> TypeGuard[AffineGame]:
    return type(game).utilities is AffineGame.utilities


@kernel()
def _compute_affine_payoffs(
    row_offsets: Ints,
    columns: Ints,
    values: Floats,
    x: Floats,
    gradient: Floats,
    block_offsets: Ints,
) -> Floats:
    """Return an affine game's utilities from its diagonal blocks and its `gradient` at `x`."""
    product = multiply_vector(row_offsets, columns, values, x, -2 * gradient)
    return compute_block_inner(x, product, block_offsets) / 2


@kernel()
def has_bounded_entries(values: Floats) -> bool:
    invalid_count = 0
    for index in range(len(values)):
        invalid_count += not abs(values[index]) < _MAX_MAGNITUDE
    return invalid_count == 0
