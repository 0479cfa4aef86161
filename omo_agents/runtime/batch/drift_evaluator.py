"""Plays a round of all replicas at once under `Drifting`, which gives them all the same game."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.games.affine import AffineGame
from omo_agents.games.builtin_natures import Drifting, Noise
from omo_agents.games.nature import BatchSelector, Fixed, Nature, NatureContext, RoundGame
from omo_agents.regret.affine import AffineAccumulator
from omo_agents.regret.moments import compute_iterate_moments
from omo_agents.runtime.batch.affine_evaluator import AffineEvaluator, get_equilibrium
from omo_agents.runtime.batch.evaluator import BatchEvaluator
from omo_agents.runtime.batch.tracker import select_sums

#: The fields of `RegretSums` that only the sequence of games determines.
_COMMON_FIELDS = ("unpooled_game_sum", "unpooled_games_converged", "first_nonmonotone_round")


def split_drift(nature: Nature | None) -> tuple[Drifting | None, Nature]:
    """Return the `Drifting` below any `Noise` in `nature`, and that noise over a fixed game."""
    if type(nature) is Noise:
        drift, inner_noise = split_drift(nature.nature)
        return drift, Noise(nature.sigma, inner_noise)
    return nature if type(nature) is Drifting else None, Fixed()


class DriftEvaluator(AffineEvaluator):
    """Evaluates replicas of one small affine game. Each round's game is built and solved once."""

    def _create_selectors(self, seeds: Sequence[int]) -> list[tuple[Ints, BatchSelector | None]]:
        template = self.templates[0]
        context = NatureContext(template.initial_game, 0, get_equilibrium)
        drift, noise = split_drift(template.nature)
        self._select_game = cast(Drifting, drift).create_selector(context)
        self._accumulator = AffineAccumulator(template.initial_game, template.pool)
        return [(np.arange(len(seeds)), noise.create_batch_selector(context, seeds))]

    def _set_selection(self, round_number: int, pool_indices: Ints, noise: Floats | None) -> None:
        game, pool_index, *_ = self._round_game = self._select_game(round_number, self.x[0])
        row = self._pool_size if pool_index is None else pool_index
        self.pool_indices, self.additive_noise = np.full(len(self.x), row), noise
        self._game_indices = np.zeros(len(self.x), np.int64)
        if self._games != [game]:
            self._load_games([game])

    def _record_round(self, gradient: Floats) -> None:
        if self._round_game.pool_index is None:
            self._record_unpooled_game()
        super()._record_round(gradient)

    def _record_unpooled_game(self) -> None:
        """Record the game as if for one replica that plays zero, and add the terms linear in x."""
        sums, round_game, x = self.tracker.sums, self._round_game, self.x
        common = replace(select_sums(sums, 0), unpooled_sums=0.0)
        reference = cast(Floats, self._accumulator.solve_unpooled_game(common, round_game))
        common.unpooled_reference = reference
        self._accumulator.record_round(common, round_game, np.zeros(x.shape[1]))
        moments = compute_iterate_moments(cast(AffineGame, round_game.game), x, reference)
        moments += common.unpooled_sums
        moments += sums.unpooled_sums
        sums.unpooled_sums, sums.unpooled_reference = moments, np.broadcast_to(reference, x.shape)
        vars(sums).update({name: getattr(common, name) for name in _COMMON_FIELDS})

    def _get_references(self) -> Floats:
        if self._round_game.pool_index is None:
            return cast(Floats, self.tracker.sums.unpooled_reference)
        return get_equilibrium(self._round_game.game)

    def _add_snapshot(self) -> None:
        super()._add_snapshot()
        snapshots, (game, pool_index, *_) = self.tracker.snapshots, self._round_game
        if pool_index is None:
            snapshots[-1] = replace(snapshots[-1], pool_index=None, game=game)

    def get_round_game(self, index: int) -> RoundGame:
        noise = None if self.additive_noise is None else self.additive_noise[index]
        return self._round_game._replace(additive_noise=noise)

    def compute_regrets(self) -> Floats:
        return BatchEvaluator.compute_regrets(self)

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        for name in (*_COMMON_FIELDS, "unpooled_sums", "unpooled_reference"):
            setattr(self.tracker.sums, name, getattr(state["regret_sums"], name))
