"""Chooses the fastest evaluator for a batch."""

from collections.abc import Sequence
from typing import cast

from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.runtime.batch.affine_evaluator import AffineEvaluator, create_selector
from omo_agents.runtime.batch.drift_evaluator import DriftEvaluator, split_drift
from omo_agents.runtime.batch.evaluator import BatchEvaluator, LoopEvaluator
from omo_agents.runtime.evaluator import RoundEvaluator

#: Above this dimension a loop over replicas is as fast, and needs no SIMD tile.
_MAX_DIMENSION = 2000


def stack_evaluators(templates: Sequence[RoundEvaluator], seeds: Sequence[int]) -> BatchEvaluator:
    """Return the fastest evaluator for the arguments of `BatchEvaluator`."""
    distinct = dict.fromkeys(templates)
    if len({len(t.pool) for t in distinct}) > 1 or not all(map(is_vectorizable, distinct)):
        return LoopEvaluator(templates, seeds)
    if not any(split_drift(template.nature)[0] for template in distinct):
        return AffineEvaluator(templates, seeds)
    return (DriftEvaluator if len(distinct) == 1 else LoopEvaluator)(templates, seeds)


def is_vectorizable(template: RoundEvaluator) -> bool:
    """Return whether one call evaluates all replicas of the game and nature of `template`."""
    games = [template.initial_game, *template.pool, *filter(None, [template.mean_game])]
    if template.initial_game.space.dimension > _MAX_DIMENSION or not all(map(_is_affine, games)):
        return False
    if split_drift(template.nature)[0]:
        return cast(AffineGame, template.pool[0]).matrix.dense is not None
    return create_selector(template, [0]) is not None


def _is_affine(game: Game) -> bool:
    return (
        isinstance(game, AffineGame)
        and type(game).__call__ is AffineGame.__call__
        and type(game).error is Game.error
    )
