import numpy as np
import pytest
from scipy.optimize import minimize

import omo_agents as omo

PLAYERS = {"a": omo.Box(-1, 1, start=1), "b": omo.Box(-1, 1, start=-0.5)}
# The symmetric parts are indefinite, and the weights (1, 10) make them diagonal.
GAMES = [omo.AffineGame([[1, 10], [-1, 0.2]], offset, PLAYERS) for offset in ([1, 0], [-2, 0.3])]


@pytest.mark.parametrize("is_nonlinear", [False, True])
@pytest.mark.parametrize("sigma", [0, 0.5])
def test_weighted_regret_matches_per_round_integrals(is_nonlinear, sigma):
    games = GAMES
    if is_nonlinear:
        games = [omo.MapGame(lambda x, g=g: g(x) + x**3 / 10, PLAYERS) for g in GAMES]
    coordinator = omo.Coordinator(games[0], nature=omo.Noise(sigma, omo.Scheduled(games)))
    rounds = []
    for _ in range(8):
        coordinator.step()
        game, _, noise, _ = coordinator.evaluator.round_game
        rounds.append((game, noise, coordinator.evaluator.x.copy()))
    run = coordinator.result()
    weighted = run.analysis.weighted

    def compute_regret(u):
        # Simpson's rule is exact for a cubic.
        means = [(f(u) + 4 * f((u + x) / 2) + f(x)) / 6 + noise for f, noise, x in rounds]
        return (weighted.weights * np.array(means) * [x - u for *_, x in rounds]).sum()

    expected = -minimize(lambda u: -compute_regret(u), [0, 0], bounds=[(-1, 1)] * 2, tol=1e-12).fun
    assert weighted.regret == pytest.approx(expected, rel=1e-5)
    assert weighted.regret <= weighted.bound
    assert weighted.proved is not is_nonlinear
    assert run.verdict == "not-monotone"
    assert "weighted" in run.verdict.reasons[-1]
    assert run.summary()["weighted_regret"] == weighted.regret


@pytest.mark.parametrize("coupling", [0, 3], ids=["monotone", "no weights"])
def test_weighted_regret_is_absent(coupling):
    run = omo.play(omo.AffineGame([[1, coupling], [coupling, 1]], 0, PLAYERS), rounds=5)
    assert run.analysis.weighted is None
    assert "weighted_regret" not in run.summary()


def test_replica_of_noisy_batch_has_weighted_regret_of_single_run():
    players = {"a": omo.Box(-1, 1, start=1), "b": omo.Box(-1, 1)}
    game = omo.AffineGame([[1, 10], [-1, 0.2]], 0, players).against(omo.Noise(0.5))
    expected = omo.play(game, rounds=50, seed=1).analysis.weighted
    actual = omo.play_batch(game, rounds=50, seeds=2).get_run(1).analysis.weighted
    assert (actual.regret, actual.bound) == pytest.approx((expected.regret, expected.bound))
