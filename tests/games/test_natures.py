import pickle

import numpy as np
import pytest

import omo_agents as omo

PLAYERS = {"a": omo.Box(-50, 50)}
GAMES = [omo.AffineGame([[1]], [-target], PLAYERS) for target in (0.0, 10.0, 30.0)]


def record_equilibria(nature, rounds, learner="omomd", seed=0):
    """Return the zero of each round's map."""
    coordinator, equilibria = omo.Coordinator(GAMES[0], learner, nature=nature, seed=seed), []
    for _ in range(rounds):
        coordinator.step()
        equilibria.append((coordinator.evaluator.x - coordinator.evaluator.gradient)[0])
    return np.array(equilibria)


def test_scheduled_holds_and_cycles():
    assert record_equilibria(omo.Scheduled(GAMES, hold=2), 7) == pytest.approx(
        [0, 0, 10, 10, 30, 30, 0]
    )


def test_drifting_interpolates_then_stays_at_last_game():
    assert record_equilibria(omo.Drifting(GAMES, 2), 7) == pytest.approx([0, 5, 10, 20, 30, 30, 30])


def test_random_pool_follows_weights_and_seed():
    nature = omo.RandomPool(GAMES, weights=[3, 0, 1])
    equilibria = record_equilibria(nature, 2000).round()
    assert set(equilibria) == {0, 30}
    assert (equilibria == 30).mean() == pytest.approx(0.25, abs=0.03)
    assert not np.array_equal(record_equilibria(nature, 50, seed=1).round(), equilibria[:50])
    assert omo.solve(nature.get_mean_game(GAMES[0])).x == pytest.approx([7.5])


def test_farthest_equilibrium_selects_farthest():
    nature = omo.FarthestEquilibrium(GAMES)
    played = omo.play(GAMES[0], rounds=50, nature=nature, every=1).trajectory.ravel()
    assert record_equilibria(nature, 50) == pytest.approx(np.where(played < 15, 30, 0))


def test_noise_has_given_sigma_and_residual_uses_mean_game():
    assert record_equilibria(omo.Noise(2.0), 3000).std() == pytest.approx(2, rel=0.05)
    run = omo.play(GAMES[1], nature=omo.Noise(2.0))
    assert run.residual == pytest.approx(abs(run.x[0] - 10))


def test_selector_is_called_once_per_round():
    queried_rounds = []

    def select_game(t, _x):
        queried_rounds.append(t)
        return GAMES[t % 3]

    coordinator = omo.Coordinator(
        GAMES[0], "extragradient", nature=omo.FromFunction(select_game, GAMES)
    )
    queried_rounds.clear()
    for _ in range(4):
        coordinator.step()
    assert queried_rounds == [1, 2, 3, 4]


def test_game_on_other_players_raises_input_error():
    other = omo.load("rotation")
    with pytest.raises(omo.InputError, match=r"games\[1\] must be a game on the same players"):
        omo.play(GAMES[0], nature=omo.RandomPool([GAMES[0], other]))
    with pytest.raises(omo.InputError, match="round 3"):
        omo.play(GAMES[0], nature=omo.FromFunction(lambda t, _: other if t == 3 else GAMES[0]))


def test_pool_with_other_sets_raises_input_error():
    narrow = omo.AffineGame([[1]], [0], {"a": omo.Box(-1, 1)})
    with pytest.raises(omo.InputError, match="same sets"):
        omo.play(GAMES[0], nature=omo.RandomPool([GAMES[0], narrow]))


@pytest.mark.parametrize(
    "nature",
    [
        omo.Fixed(),
        omo.RandomPool(GAMES),
        omo.FarthestEquilibrium(GAMES),
        omo.Scheduled(GAMES),
        omo.Drifting(GAMES, 3),
        omo.Noise(1.0, omo.RandomPool(GAMES)),
        omo.Incidents(0.1),
    ],
    ids=lambda nature: type(nature).__name__,
)
def test_pickled_selector_selects_same_maps(nature):
    game = omo.load("braess") if isinstance(nature, omo.Incidents) else GAMES[0]
    select_game = nature.create_selector(omo.NatureContext(game, 3, lambda g: omo.solve(g).x))
    restored, x = pickle.loads(pickle.dumps(select_game)), game.space.centre
    for round_number in range(1, 9):
        expected, actual = select_game(round_number, x), restored(round_number, x)
        assert np.array_equal(actual.game(x), expected.game(x))
        assert np.array_equal(actual.additive_noise, expected.additive_noise)
