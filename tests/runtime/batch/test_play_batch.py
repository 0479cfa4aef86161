from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from support.small_games import make_mixed_players, make_random_game, make_simplex_players

import omo_agents as omo
from omo_agents.learners.registry import LEARNER_ALIASES
from omo_agents.models import mln
from omo_agents.models.classics import CLASSIC_GAMES

POOL = mln.monotone_pool()[:3]
RANDOM_MLN = mln.average(POOL).against(omo.RandomPool(POOL))
SIMPLEX_GAME = make_random_game(0, make_simplex_players(), has_payoffs=True).against(omo.Noise(0.3))
MIXED_GAME = make_random_game(1, make_mixed_players(), has_payoffs=True).against(omo.Noise(0.3))


def assert_same_run(actual, expected):
    assert_array_equal(actual.x, expected.x)
    assert (actual.rounds, actual.seed, actual.reached) == (
        expected.rounds,
        expected.seed,
        expected.reached,
    )
    assert_allclose(actual.regret, expected.regret, rtol=1e-8, atol=1e-8)
    assert_allclose(actual.bound, expected.bound, rtol=1e-8, atol=1e-8)


def assert_matches_play(game, learner=None, rounds=12, seeds=(4, 9), **options):
    batch = omo.play_batch(game, learner, rounds, seeds, **options)
    for index, seed in enumerate(seeds):
        expected = omo.play(game, learner, rounds, seed, **options)
        assert_same_run(batch.get_run(index), expected)
        assert_array_equal(batch.x[index], expected.x)
        assert batch.residual[index] == expected.residual
        assert_allclose(batch.regret[index], expected.regret, rtol=1e-8, atol=1e-8)
    return batch


def test_replica_has_table_verdict_and_states_of_play():
    batch = omo.play_batch(RANDOM_MLN, rounds=200, seeds=range(20))
    actual, expected = batch.get_run(-3), omo.play(RANDOM_MLN, rounds=200, seed=17)
    assert_frame_equal(actual.table, expected.table, rtol=1e-8)
    assert actual.own_regret == pytest.approx(expected.own_regret)
    assert actual.verdict.reasons == expected.verdict.reasons
    for name, state in expected.learner_states.items():
        assert_array_equal(actual.learner_states[name].scores, state.scores)
    assert batch.verdict_counts == {"holds": 20}
    assert len(np.unique(batch.regret)) == 20


def test_drifting_replica_has_table_of_play():
    nature = omo.Noise(1.0, omo.Drifting(mln.paper_pool()[:3], 7))
    actual = omo.play_batch(POOL[0], rounds=20, seeds=3, nature=nature).get_run(2)
    expected = omo.play(POOL[0], rounds=20, seed=2, nature=nature)
    assert_frame_equal(actual.table, expected.table, rtol=1e-8)
    assert actual.own_regret == pytest.approx(expected.own_regret)
    assert actual.verdict.reasons == expected.verdict.reasons


def test_large_batch_keeps_fewer_rows_and_same_verdict():
    actual = omo.play_batch(RANDOM_MLN, rounds=100, seeds=1500).get_run(1499)
    expected = omo.play(RANDOM_MLN, rounds=100, seed=1499)
    assert set(actual.kept_rounds) < set(expected.kept_rounds)
    assert actual.verdict.reasons == expected.verdict.reasons


@pytest.mark.parametrize("rule", LEARNER_ALIASES, ids=lambda rule: rule.__name__)
def test_every_learner_matches_play(rule):
    assert_matches_play(SIMPLEX_GAME, rule())
    games = [make_random_game(seed, make_simplex_players(), 10.0**seed) for seed in range(2)]
    expected = [omo.play(game, rule(), 12).x for game in games]
    assert_array_equal(omo.play_batch(games, rule(), 12).x, expected)


@pytest.mark.parametrize(
    ("game", "learner"),
    [
        (MIXED_GAME, omo.Noisy("extragradient", 0.5)),
        (MIXED_GAME, omo.Delayed("omomd", 3, random=True)),
        (MIXED_GAME, omo.Intermittent(omo.Delayed("optimistic", 2), 0.5)),
        (MIXED_GAME, omo.PayoffOnly("omomd")),
        (MIXED_GAME, {"b": omo.Bandit("omomd"), "c": omo.PayoffOnly("omomd"), "*": "mirror-prox"}),
        (SIMPLEX_GAME, omo.Bandit("omomd")),
        (RANDOM_MLN, omo.GradientDescent(step=lambda t: 0.01 / t)),
    ],
)
def test_wrappers_and_mixed_learners_match_play(game, learner):
    assert_matches_play(game, learner)


@pytest.mark.parametrize("name", [*CLASSIC_GAMES, "mln-paper", "supply-chain", "braess"])
def test_every_game_matches_play(name):
    assert_matches_play(omo.load(name), omo.Noisy("omomd", 0.1), rounds=5)


@pytest.mark.parametrize(
    "nature",
    [
        omo.Fixed(),
        omo.Scheduled(POOL, 2),
        omo.Noise(3.0, omo.Noise(1.0, omo.FarthestEquilibrium(POOL))),
        omo.Noise(1.0, omo.Drifting(POOL, 4)),
        omo.FromFunction(lambda t, x: POOL[int(x.sum()) % 3], POOL),
    ],
    ids=lambda nature: type(nature).__name__,
)
def test_every_nature_matches_play(nature):
    assert_matches_play(POOL[0], omo.Noisy("omomd", 1.0), nature=nature, every=5)


def test_incidents_on_growing_route_lists_match_play():
    assert_matches_play(omo.load("braess", routes="grow"), nature=omo.Incidents(0.1))


@pytest.mark.parametrize("is_stackable", [False, True])
def test_user_learner_matches_play(is_stackable):
    @dataclass(frozen=True)
    class RandomWalk(omo.Learner):
        stackable = is_stackable

        def start(self, context):
            return omo.State(x=context.space.centre)

        def update(self, context, state, feedback):
            step = context.streams("walk").normal(feedback.round, context.space.block_sizes)
            state.x = context.space.project(state.x + context.scales.length * step)

    assert_matches_play(MIXED_GAME, RandomWalk())


def test_step_list_matches_play_and_labels_settings():
    steps, seeds = [0.01, 0.01, 0.02], [0, 1, 1]
    batch = omo.play_batch(RANDOM_MLN, omo.Noisy("omomd", 1.0), 20, seeds, steps=steps)
    for index, (step, seed) in enumerate(zip(steps, seeds, strict=True)):
        learner = omo.Noisy(omo.DualAveraging(step=step), 1.0)
        assert_same_run(batch.get_run(index), omo.play(RANDOM_MLN, learner, 20, seed))
    assert [label.split(" step ")[1] for label in batch.table.setting] == ["0.01", "0.01", "0.02"]
    assert set(batch.curves.runs) == {1, 2}


@pytest.mark.parametrize(
    "learners", [["omomd", "best-response", "optimistic"], ["omomd", "extragradient", "omomd"]]
)
def test_game_and_learner_lists_match_play(learners):
    games = [
        omo.AffineGame([[2, 1], [-1, 2]], [-9, -high], {"a": omo.Box(0, high), "b": omo.Box(0, 5)})
        for high in (1, 2, 30)
    ]
    games[1] = games[1].against(omo.Noise(1.0))
    batch = omo.play_batch(games, learners, 20)
    for index, (game, learner) in enumerate(zip(games, learners, strict=True)):
        expected = omo.play(game, learner, 20)
        assert_same_run(batch.get_run(index), expected)
        assert batch.get_run(index).analysis.has_theorem == expected.analysis.has_theorem
        assert batch.regret[index] == pytest.approx(expected.regret)


@pytest.mark.parametrize("name", ["linear-cournot", "cournot"])
def test_replicas_stop_at_own_round(name):
    game, learner = omo.load(name), omo.Intermittent("optimistic", 0.7)
    batch = assert_matches_play(game, learner, 2000, range(3), until_gap=1e-2)
    assert batch.table.rounds.nunique() > 1


def test_curves_are_student_intervals_of_every_column():
    batch = omo.play_batch(RANDOM_MLN, rounds=10, seeds=5)
    tables = [omo.play(RANDOM_MLN, rounds=10, seed=seed).table for seed in range(5)]
    last = batch.curves.query("round == 10").set_index("metric")
    assert list(last.index) == list(tables[0].columns[1:])
    values = [table.joint_regret.iloc[-1] for table in tables]
    expected = stats.t.interval(0.95, 4, np.mean(values), stats.sem(values))
    assert_allclose(last.loc["joint_regret", ["low", "high"]].astype(float), expected)


def test_on_round_receives_every_round():
    infos = []
    batch = omo.play_batch(RANDOM_MLN, rounds=4, seeds=3, on_round=infos.append)
    assert [info.round for info in infos] == [1, 2, 3, 4]
    assert_array_equal([info.x[2] for info in infos], batch.get_run(2).trajectory)


def test_diverging_replica_is_named():
    game = omo.AffineGame([[1]], [1], {"a": omo.Box(-np.inf, np.inf)})
    with pytest.raises(omo.PlayError, match=r"replica 1 \(seed 0\).*player 'a'"):
        omo.play_batch(game, steps=[0.1, 100.0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": []}, "seeds is empty"),
        ({"seeds": [1, -1]}, "each of seeds .* got -1"),
        ({"seeds": 2.5}, "seeds must be a list"),
        ({"seeds": range(10**12)}, "1,000,000"),
        ({"seeds": 10**6}, r"GB; use at most [\d,]+ seeds"),
        ({"seeds": 3, "steps": [0.1, 0.2]}, "seeds has 3 and steps has 2"),
        ({"steps": [0.1, 0]}, "each of steps"),
        ({"steps": [0.1], "learner": "best-response"}, "has no step"),
        ({"game": [POOL[0], SIMPLEX_GAME]}, "same player names"),
        ({"game": "mln"}, "game must be a game"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, message):
    with pytest.raises(omo.InputError, match=message):
        omo.play_batch(**{"game": RANDOM_MLN} | arguments)


def test_ray_batch_matches_local_batch(tmp_path):
    learner, options = omo.Noisy("optimistic", 1.0), {"steps": [0.01, 0.02, 0.03], "seeds": 3}
    with omo.ray_session():
        omo.play_batch(MIXED_GAME, learner, 10, workers=2, out=tmp_path, **options)
        roads = omo.play_batch(
            omo.load("braess"), rounds=5, seeds=2, nature=omo.Noise(0.1), ray=True
        )
    resumed = omo.resume(tmp_path, MIXED_GAME, learner, rounds=20)
    assert_array_equal(resumed.x, omo.play_batch(MIXED_GAME, learner, 20, **options).x)
    assert_allclose(roads.x[1], omo.play(omo.load("braess"), None, 5, 1, nature=omo.Noise(0.1)).x)


@pytest.mark.parametrize("name", ["mln", "cournot", "braess"])
def test_warm_started_replicas_match_play(name):
    game = omo.load(name, noise=0.1)
    batch = assert_matches_play(game, rounds=4, start=omo.play(game, rounds=30))
    assert not np.array_equal(batch.x[0], omo.play(game, rounds=4, seed=4).x)
