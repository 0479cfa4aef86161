import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import omo_agents as omo
from omo_agents.models import classics, mln
from omo_agents.runtime.batch.affine_evaluator import AffineEvaluator
from omo_agents.runtime.batch.factory import stack_evaluators
from omo_agents.runtime.evaluator import RoundEvaluator

POOL = mln.monotone_pool()[:3]
DENSE_POOL = [classics.harker_pang(15, seed) for seed in range(2)]
CASES = {
    "random pool": ([POOL[0]] * 19, omo.RandomPool(POOL), True),
    "noisy adversary": ([POOL[0]] * 3, omo.Noise(2.0, omo.FarthestEquilibrium(POOL)), True),
    "dense schedule": ([DENSE_POOL[0]] * 2, omo.Scheduled(DENSE_POOL, 2), True),
    "own natures": ([POOL[0], POOL[1].against(omo.Noise(1.0)), POOL[2]], None, True),
    "priced": ([classics.river_basin()] * 2, omo.Noise(0.1), True),
    "drift": ([POOL[0]] * 2, omo.Noise(1.0, omo.Drifting(POOL, 4)), True),
    "drift of two games": (POOL[:2], omo.Drifting(POOL, 3), False),
    "nonlinear": ([classics.five_firm_cournot()] * 2, omo.Noise(1.0), False),
}


def create_batch_evaluator(games, nature, seeds):
    by_game = {game: RoundEvaluator(game, nature, 0) for game in dict.fromkeys(games)}
    return stack_evaluators([by_game[game] for game in games], seeds)


@pytest.mark.parametrize("name", CASES)
def test_batch_evaluator_matches_round_evaluators(name):
    games, nature, is_vectorized = CASES[name]
    seeds, rng = range(5, 5 + len(games)), np.random.default_rng(0)
    batch = create_batch_evaluator(games, nature, seeds)
    singles = [RoundEvaluator(game, nature, seed) for game, seed in zip(games, seeds, strict=True)]
    assert isinstance(batch, AffineEvaluator) == is_vectorized
    for evaluator in (batch, *singles):
        evaluator.enable_payoffs()
    for round_number in range(6):
        batch = pickle.loads(pickle.dumps(batch)) if round_number == 0 else batch
        for method in ("evaluate_query", "evaluate_round"):
            x = rng.uniform(1, 30, (len(games), games[0].space.dimension))
            feedback = getattr(batch, method)(x.ravel())
            expected = [getattr(e, method)(row) for e, row in zip(singles, x, strict=True)]
            assert_array_equal(feedback.gradient, np.ravel([f.gradient for f in expected]))
            assert_array_equal(feedback.payoff, np.ravel([f.payoff for f in expected]))
    assert_array_equal(batch.evaluate_map(x).ravel(), feedback.gradient)
    assert_array_equal(batch.compute_errors(), [single.compute_error() for single in singles])
    analyses = [single.build_analysis() for single in singles]
    assert_allclose(batch.compute_regrets(), [a.regret_n for a in analyses], rtol=1e-9)
    assert_allclose(batch.get_analysis(1).own_regret.values, analyses[1].own_regret.values)
    assert batch.get_analysis(1).dynamic_regret == pytest.approx(analyses[1].dynamic_regret)


def test_overridden_selector_is_not_vectorized():
    class Reversed(omo.Scheduled):
        def create_selector(self, context):
            return lambda round_number, x: omo.RoundGame(self.games[-1], len(self.games) - 1)

    batch = create_batch_evaluator([POOL[0]] * 2, Reversed(POOL), [0, 1])
    assert_array_equal(batch.evaluate_round(np.zeros(72)).gradient[:36], POOL[-1].offset)


def test_invalid_strategies_raise_named_errors():
    batch = create_batch_evaluator([POOL[0]] * 2, None, [7, 8])
    with pytest.raises(omo.InputError, match=r"strategies must have shape \(72,\)"):
        batch.evaluate_round(np.zeros(36))
    with pytest.raises(omo.PlayError, match=r"replica 1 \(seed 8\): the strategy of .*network_1"):
        batch.evaluate_round(np.append(np.zeros(71), np.nan))
