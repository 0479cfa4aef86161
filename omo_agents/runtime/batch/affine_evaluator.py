"""Plays a round of all replicas in a few compiled calls, if nature selects from affine pools."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.nature import BatchSelector, Fixed, NatureContext, RoundGame
from omo_agents.jit import kernel
from omo_agents.learners.base import Feedback
from omo_agents.regret.affine import compute_replica_regrets
from omo_agents.regret.references import get_reference_solution
from omo_agents.runtime.batch.evaluator import BatchEvaluator, label_error
from omo_agents.runtime.batch.pool_maps import PoolMaps
from omo_agents.runtime.batch.tracker import BatchTracker, select_sums
from omo_agents.runtime.evaluator import RoundEvaluator, has_bounded_entries, has_implied_payoffs


def get_equilibrium(game: Game) -> Floats:
    return get_reference_solution(game).x


def create_selector(template: RoundEvaluator, seeds: Sequence[int]) -> BatchSelector | None:
    context = NatureContext(template.initial_game, 0, get_equilibrium)
    return template.nature.create_batch_selector(context, seeds)


class AffineEvaluator(BatchEvaluator):
    """Evaluates replicas whose natures have batch selectors over affine pools of equal size.

    Attributes:
        pool_indices: Each replica's last selection, as an index into its own pool.
        additive_noise: The noise of that selection, with a row for each replica, or None.
    """

    pool_indices: Ints
    additive_noise: Floats | None
    tracker: BatchTracker

    def __init__(self, templates: Sequence[RoundEvaluator], seeds: Sequence[int]) -> None:
        template_indices = {t: index for index, t in enumerate(dict.fromkeys(templates))}
        self._template_indices = np.array([template_indices[t] for t in templates])
        # Each template contributes its pool, and then the game on which errors are measured.
        games = [g for t in template_indices for g in (*t.pool, t.mean_game or t.pool[0])]
        self._load_games(games)
        self._pool_size = len(templates[0].pool)
        self._first_games = self._template_indices * (self._pool_size + 1)
        self._has_mean_game = np.array([t.mean_game is not None for t in templates])
        self._replicas_by_nature: dict[object, list[int]] = {}
        for index, template in enumerate(templates):
            key = None if type(template.nature) is Fixed else id(template.nature)
            self._replicas_by_nature.setdefault(key, []).append(index)
        super().__init__(templates, seeds)

    def _load_games(self, games: Sequence[Game]) -> None:
        self._games = cast(list[AffineGame], games)
        self._maps = PoolMaps(
            [game.matrix for game in self._games],
            np.array([game.offset for game in self._games]),
            [game.diagonal_blocks for game in self._games],
            self._games[0].space.block_offsets,
        )
        self._references: Floats | None = None
        self._has_implied_payoffs = all(map(has_implied_payoffs, self._games))

    def reset(self, seeds: Sequence[int]) -> None:
        super().reset(seeds)
        self._is_game_selected, self._selectors = False, self._create_selectors(seeds)

    def _create_selectors(self, seeds: Sequence[int]) -> list[tuple[Ints, BatchSelector | None]]:
        """Return the indices of each nature's replicas, with its selector."""
        return [
            (np.array(rows), create_selector(self.templates[rows[0]], [seeds[r] for r in rows]))
            for rows in self._replicas_by_nature.values()
        ]

    @property
    def x(self) -> Floats:
        return self._x

    def evaluate_query(self, strategies: Floats) -> Feedback:
        self._select_games(strategies)
        return self._compute_feedback(None)

    def evaluate_round(self, strategies: Floats) -> Feedback:
        self._select_games(strategies)
        if self.round == 0:
            self.tracker = BatchTracker(self.templates[0], self._x, self.space)
        feedback = self._compute_feedback(self.tracker.player_sums)
        self._record_round(feedback.gradient)
        self.round, self._is_game_selected = self.round + 1, False
        if self.round >= self.tracker.next_snapshot_round:
            self._add_snapshot()
        return feedback

    def _record_round(self, gradient: Floats) -> None:
        self.tracker.record_round(self.pool_indices, self._x, gradient)
        if self.additive_noise is not None:
            self.tracker.record_noise(self.additive_noise, self._x, self._get_references())

    def _add_snapshot(self) -> None:
        self.tracker.add_snapshot(self._x, self.compute_errors(), self.pool_indices)

    def _select_games(self, strategies: Floats) -> None:
        x = self._x = self.split_replicas("strategies", strategies)
        self._check_bounded("the strategy", x)
        if self._is_game_selected:
            return
        pool_indices, all_noise = np.empty(len(x), np.int64), None
        for rows, select_games in self._selectors:
            assert select_games is not None
            if len(rows) == len(x):
                pool_indices[:], all_noise = select_games(self.round + 1, x)
                break
            pool_indices[rows], noise = select_games(self.round + 1, x[rows])
            if noise is not None:
                all_noise = np.zeros_like(x) if all_noise is None else all_noise
                all_noise[rows] = noise
        self._set_selection(self.round + 1, pool_indices, all_noise)
        self._is_game_selected = True

    def _set_selection(self, round_number: int, pool_indices: Ints, noise: Floats | None) -> None:
        # A user's selector or a checkpoint supplies the indices, and kernels do not check them.
        if not _has_indices_below(pool_indices, self._pool_size):
            raise InputError(
                f"nature's pool index in round {round_number} must be below {self._pool_size}, "
                f"got {pool_indices.min()} to {pool_indices.max()}"
            )
        self.pool_indices, self.additive_noise = pool_indices, noise
        self._game_indices = self._first_games + pool_indices

    def _compute_feedback(self, player_sums: Floats | None) -> Feedback:
        x = self._x
        payoffs: Floats | None = None
        terms = (
            np.empty(x.shape) if self.has_payoff_feedback and self._has_implied_payoffs else None
        )
        gradient = self._evaluate_selected_maps(x, player_sums, terms)
        self._check_bounded("the feedback", gradient)
        if terms is not None:
            payoffs = self.space.inner(x.ravel(), terms.ravel()) / 2
        elif self.has_payoff_feedback:
            payoffs = self._compute_utilities()
        return Feedback(self.round + 1, gradient.ravel(), None, payoffs)

    def _evaluate_selected_maps(
        self, points: Floats, player_sums: Floats | None = None, terms: Floats | None = None
    ) -> Floats:
        noise = self.additive_noise
        gradient = self._maps.evaluate_maps(self._game_indices, points, player_sums, terms, noise)
        return gradient if noise is None else gradient + noise

    def evaluate_map(self, points: Floats) -> Floats:
        return self._evaluate_selected_maps(self.split_replicas("points", points))

    def _compute_utilities(self) -> Floats:
        x, noise = self._x, self.additive_noise
        pairs = zip(self._game_indices, x, strict=True)
        payoffs = np.concatenate([self._games[index].utilities(row) for index, row in pairs])
        return payoffs if noise is None else payoffs - self.space.inner(x.ravel(), noise.ravel())

    def _check_bounded(self, quantity: str, values: Floats) -> None:
        if not has_bounded_entries(values.ravel()):
            index = next(i for i, row in enumerate(values) if not has_bounded_entries(row))
            replica = self.create_replica(index)
            replica.round = self.round
            raise label_error(
                replica.build_overflow_error(quantity, values[index]), index, self.seeds
            )

    def _get_references(self) -> Floats:
        """Return the equilibrium of each replica's selected game."""
        if self._references is None:
            self._references = np.array([get_equilibrium(game) for game in self._games])
        return np.asarray(self._references.take(self._game_indices, axis=0))

    def get_round_game(self, index: int) -> RoundGame:
        pool_index = int(self.pool_indices[index])
        noise = None if self.additive_noise is None else self.additive_noise[index]
        return RoundGame(self.templates[index].pool[pool_index], pool_index, noise)

    def compute_errors(self) -> Floats:
        mean_games = self._first_games + self._pool_size
        game_indices = np.where(self._has_mean_game, mean_games, self._game_indices)
        x, gradient = self._x.ravel(), self._maps.evaluate_maps(game_indices, self._x).ravel()
        residuals = np.abs(x - self.space.project(x - gradient))
        return np.asarray(residuals.reshape(self._x.shape).max(axis=1))

    def compute_regrets(self) -> Floats:
        regrets, sums = np.empty(len(self.seeds)), self.tracker.sums
        replicas_by_template = np.argsort(self._template_indices, kind="stable")
        ends = np.bincount(self._template_indices).cumsum()
        for rows in np.split(replicas_by_template, ends[:-1]):
            template = self.templates[rows[0]]
            selection = sums if len(rows) == len(regrets) else select_sums(sums, rows)
            regrets[rows] = compute_replica_regrets(template.initial_game, template.pool, selection)
        for index in np.flatnonzero(np.isnan(regrets)).tolist():
            regrets[index] = self.get_analysis(index).regret_n
        return regrets

    @property
    def is_snapshot_round(self) -> bool:
        return self.tracker.last_snapshot_round == self.round

    def set_bound_terms(self, bound_terms: Floats) -> None:
        snapshots = self.tracker.snapshots
        by_replica = bound_terms.reshape(len(bound_terms), len(self.seeds), -1).swapaxes(0, 1)
        snapshots[-1] = replace(snapshots[-1], bound_terms=by_replica)

    def get_replica_state(self, index: int) -> dict[str, Any]:
        game, x = self.templates[index].initial_game, self._x[index]
        return {
            "games": [game, game],
            "last_round": [list(self.get_round_game(index)), x, x],
            **self.tracker.get_replica_state(index),
        }

    def get_state(self) -> dict[str, Any]:
        last_round = [self.pool_indices, self.additive_noise, self._x]
        return {"last_round": last_round, **self.tracker.get_state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        pool_indices, noise, x = state["last_round"]
        self._x = self.split_replicas("the stored play", x)
        self.tracker = BatchTracker(self.templates[0], self._x, self.space)
        self.tracker.load_state(state)
        self.round = self.tracker.round_count
        pool_indices = np.asarray(pool_indices, np.int64).reshape(len(self.seeds))
        self._set_selection(self.round, pool_indices, noise)


@kernel()
def _has_indices_below(indices: Ints, limit: int) -> bool:
    invalid_count = 0
    for i in range(len(indices)):
        invalid_count += not 0 <= indices[i] < limit
    return invalid_count == 0
