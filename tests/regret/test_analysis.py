import sys
import tracemalloc

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize
from support.small_games import (
    make_linear_game,
    make_mixed_players,
    make_random_game,
)

import omo_agents as omo

PLANE = {"a": omo.Box(-np.inf, np.inf), "b": omo.Box(-np.inf, np.inf)}
BOXES = {"a": omo.Box(-1, 1), "b": omo.Box(-1, 1)}
ROTATION = np.array([[0.0, -1.0], [1.0, 0.0]])


def integrate_path(game, start, end):
    return quad(lambda s: game(start + s * (end - start)) @ (end - start), 0, 1)[0]


def play_paper_experiment(name, rounds=1000, step=0.01):
    return omo.play(omo.load(name), omo.GradientDescent(step), rounds, every=1)


@pytest.mark.parametrize(
    ("name", "plays", "first", "mean_n", "mean_s", "tolerance"),
    [
        ("mln-paper", {1: 685, 2: 191, 9: 124}, 4959.756, -4042.747, -4505.741, 1e-6),
        ("mln", {0: 46, 4: 515, 6: 33, 9: 406}, 4382.603, -4871.236, -4298.904, 1e-6),
        ("supply-chain", {6: 669, 7: 331}, 17542.825, 702.60, 706.15, 1e-2),
    ],
)
def test_paper_experiment_matches_reference_values(name, plays, first, mean_n, mean_s, tolerance):
    run = play_paper_experiment(name)
    averaged = run.against("averaged")
    equilibria = np.array([omo.solve(game).x for game in run.nature.games])
    farthest = [np.linalg.norm(equilibria - x, axis=1).argmax() for x in run.trajectory]
    assert dict(zip(*np.unique(farthest, return_counts=True), strict=True)) == plays
    assert play_paper_experiment(name, 1).against("averaged").regret_n == pytest.approx(
        first, abs=1e-3
    )
    assert averaged.regret_n / 1000 == pytest.approx(mean_n, rel=tolerance)
    assert averaged.regret_s / 1000 == pytest.approx(mean_s, rel=tolerance)


def test_loss_infinity_matches_reference_and_potential_difference():
    assert play_paper_experiment("mln-paper", 1).loss_infinity() == pytest.approx(
        [2.776e4], rel=0.01
    )
    quadratic_game = omo.AffineGame([[2, 1], [1, 3]], [0, 0], PLANE)
    assert omo.loss_infinity(quadratic_game, [1, 1]) == pytest.approx(3.5, rel=0.01)


def make_affine_pool():
    return [make_random_game(seed, make_mixed_players()) for seed in range(3)]


def make_potential_pool():
    def make_game(offset):
        return omo.MapGame(
            lambda x: np.sinh(x - offset),
            make_mixed_players(),
            potential=lambda x: np.cosh(x - offset).sum(),
        )

    return [make_game(offset) for offset in np.random.default_rng(0).normal(size=(3, 7))]


def make_nonlinear_pool():
    return [omo.MapGame(lambda x, g=g: g(x) + x**3, g.players) for g in make_affine_pool()]


@pytest.mark.parametrize("pool", [make_affine_pool, make_potential_pool, make_nonlinear_pool])
@pytest.mark.parametrize(
    "nature",
    [
        omo.RandomPool,
        omo.FarthestEquilibrium,
        lambda games: omo.Drifting(games, 4),
        lambda games: omo.Noise(0.5, omo.Scheduled(games, hold=2)),
        lambda games: omo.FromFunction(lambda t, x: games[t % 3]),
    ],
    ids=["random", "farthest", "drifting", "noisy", "function"],
)
def test_running_sums_match_per_round_integrals(pool, nature):
    games, rounds = pool(), []
    coordinator = omo.Coordinator(games[0], nature=nature(games))
    for _ in range(10):
        coordinator.step()
        game, _, offset, _ = coordinator.evaluator.round_game
        noisy = game if offset is None else lambda x, game=game, offset=offset: game(x) + offset
        rounds.append((noisy, coordinator.evaluator.x, omo.solve(game).x))
    u = games[0].space.project(np.linspace(-1, 1, 7))
    analysis = coordinator.result().against(u)
    dynamic = sum(integrate_path(f, o, x) for f, x, o in rounds)
    assert analysis.regret_n == pytest.approx(sum(integrate_path(f, u, x) for f, x, _ in rounds))
    assert analysis.linearised == pytest.approx(sum(f(x) @ (x - u) for f, x, _ in rounds))
    assert analysis.dynamic_regret == pytest.approx(dynamic)
    assert analysis.regret_s == pytest.approx(
        dynamic - sum(integrate_path(f, o, u) for f, _, o in rounds)
    )


@pytest.mark.parametrize("cubic", [0, 1], ids=["affine", "curved"])
@pytest.mark.parametrize("skew", [0, 1])
def test_comparators_and_own_regrets_match_scipy(cubic, skew):
    players = {"a": omo.Box([-1, -1], 1), "b": omo.Box(0, 2)}
    games = [make_random_game(seed, players, skew) for seed in range(2)]
    if cubic:
        games = [omo.MapGame(lambda x, g=g: g(x) + x**3, players) for g in games]
    run = omo.play(games[0], rounds=6, nature=omo.Scheduled(games), every=1)
    rounds = list(zip(games * 3, run.trajectory, strict=True))

    def maximize_gain(gain):
        bounds = [(-1, 1), (-1, 1), (0, 2)]
        return -minimize(lambda u: -gain(u), run.average, bounds=bounds, tol=1e-12).fun

    worst = maximize_gain(lambda u: sum(integrate_path(game, u, x) for game, x in rounds))
    assert run.against("worst-case").regret_n == pytest.approx(worst, rel=1e-5)
    assert run.analysis.regret_s == pytest.approx(
        maximize_gain(lambda u: run.against(u).regret_s), rel=1e-5
    )
    assert run.analysis.comparator.is_global is not bool(cubic)
    for name, player_mask in (("a", [True, True, False]), ("b", [False, False, True])):
        gain = maximize_gain(
            lambda u, player_mask=player_mask: sum(
                integrate_path(g, np.where(player_mask, u, x), x) for g, x in rounds
            )
        )
        if cubic and skew:  # no utility has such a gradient
            assert run.analysis.own_regret.kind == "upper bound"
            assert run.own_regret[name] > gain
        else:
            assert run.own_regret[name] == pytest.approx(gain, rel=1e-5)


def test_best_comparator_differs_from_averaged_equilibrium():
    east, one = np.array([1.0, 0.0]), np.eye(2)
    games = [
        omo.AffineGame(one + s * ROTATION, -s * (one + s * ROTATION) @ east, PLANE) for s in (1, -1)
    ]
    run = omo.play(games[0], rounds=10, nature=omo.Scheduled(games))
    assert run.analysis.comparator.x == pytest.approx([0, 0], abs=1e-9)
    assert run.against("averaged").comparator.x == pytest.approx([0, 1], abs=1e-9)


def test_unbounded_worst_case_reports_radius():
    players = {"a": omo.Box(-np.inf, np.inf, start=1), "b": omo.Box(-np.inf, np.inf)}
    worst = omo.play(omo.AffineGame(ROTATION, 0, players), rounds=50).against("worst-case")
    assert worst.comparator.radius > 0
    assert "within" in " ".join(worst.verdict.reasons)


def test_infeasible_comparator_raises():
    with pytest.raises(omo.InputError, match="comparator must lie in"):
        omo.play(make_linear_game([1, 2]), rounds=3).against([2, 2])


def test_table_row_matches_shorter_run():
    game = omo.load("mln")
    row = omo.play(game, rounds=300).table.set_index("round").loc[100]
    short = omo.play(game, rounds=100)
    assert (row["joint_regret"], row["bound"]) == pytest.approx((short.regret, short.bound))
    assert row["residual"] == short.residual


@pytest.mark.parametrize("scenario", ["mln", "braess"])
def test_memory_is_independent_of_round_count(scenario):
    def measure_allocation(rounds):
        coordinator = omo.Coordinator(omo.load(scenario), every=10**6)
        for _ in range(10):
            coordinator.step()
        tracemalloc.start()
        for _ in range(rounds):
            coordinator.step()
        # Numba's dispatch leaves temporary attribute names in CPython's bounded type cache.
        sys._clear_internal_caches()
        allocated_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return allocated_bytes

    assert (
        measure_allocation(3000) < measure_allocation(300) + 8 * 2700
    )  # less than one float a round


@pytest.mark.parametrize(
    "players",
    [
        {"a": omo.Box([-1, -1], 1), "b": omo.Orthant(2)},
        {"a": omo.Simplex(3), "b": omo.Simplex(2, total=4), "c": omo.Box(0, 1)},
    ],
    ids=["boxes", "simplices"],
)
@pytest.mark.parametrize("curvature", [0.05, 1.0])
def test_changing_affine_game_matches_general_solver(players, curvature):
    games = [make_random_game(seed, players, curvature=curvature) for seed in range(30)]
    run = omo.play(games[0], rounds=29, nature=omo.FromFunction(lambda t, x: games[t]), every=1)
    equilibria = np.array([omo.solve(game).x for game in games[1:]])
    rounds = zip(games[1:], equilibria, run.trajectory, strict=True)
    expected = sum(integrate_path(game, reference, x) for game, reference, x in rounds)
    assert run.analysis.dynamic_regret == pytest.approx(expected)
    distances = np.linalg.norm(run.trajectory - equilibria, axis=1)
    assert run.table["equilibrium_distance"].to_numpy() == pytest.approx(distances)


def test_drifting_affine_game_calls_general_solver_only_for_its_pool(monkeypatch):
    solved_games = []

    def count_solve(game, *arguments, **options):
        solved_games.append(game)
        return omo.solve(game, *arguments, **options)

    monkeypatch.setattr("omo_agents.regret.references.solve", count_solve)
    games = omo.load("mln").nature.games[:3]
    omo.play(games[0], rounds=200, nature=omo.Drifting(games, 100))
    assert len(solved_games) <= 4


def test_nonmonotone_unpooled_round_is_reported():
    def select_game(t, x):
        return omo.AffineGame([[1.0, 3.0 * (t == 37)], [0.0, 1.0]], 1, BOXES)

    verdict = omo.play(
        select_game(0, None), rounds=50, nature=omo.FromFunction(select_game)
    ).verdict
    assert verdict == "not-monotone"
    assert "round 37" in verdict.reasons[0]


def test_long_nonlinear_run_matches_per_round_integrals_with_few_evaluations():
    base_game, call_count = omo.load("corrected-counterexample"), 0

    def evaluate_map(x):
        nonlocal call_count
        call_count += 1
        return base_game(x) - [1.0, 0.5]

    game = omo.MapGame(evaluate_map, base_game.players, jacobian=base_game.jacobian)
    coordinator, plays = omo.Coordinator(game, omo.Noisy("omomd", 1.0), horizon=2000), []
    for _ in range(2000):
        coordinator.step()
        plays.append(coordinator.evaluator.x.copy())
    run, call_count = coordinator.result(), 0
    run.summary(), run.tables()
    assert call_count < 12 * 2000
    worst_case = run.against("worst-case")
    expected = sum(game.integral(worst_case.comparator.x, x) for x in plays)
    assert worst_case.regret_n == run.worst_case_regret == pytest.approx(expected, rel=1e-4)
    assert run.regret < run.worst_case_regret


def test_zero_sum_worst_case_regret_is_the_duality_gap():
    run = omo.play(omo.load("rock-paper-scissors"), "best-response", 200)
    wins = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    expected = 200 * ((wins @ run.average[:3]).max() + (wins @ run.average[3:]).max())
    assert run.regret == pytest.approx(0, abs=1e-9)
    assert run.summary()["worst_case_regret"] == pytest.approx(expected)
    assert run.table["worst_case_regret"].iloc[-1] == pytest.approx(expected)
    assert "worst case" in repr(run)


def test_equilibrium_distance_uses_nearby_equilibrium_when_not_unique():
    players = {"a": omo.Box(-5, 5, start=3), "b": omo.Box(-5, 5, start=-1)}
    game = omo.AffineGame([[1, 1], [1, 1]], 0, players)
    learners = {"a": omo.GradientDescent(0.5), "b": omo.GradientDescent(0.01)}
    distances = omo.play(game, learners, 200).table["equilibrium_distance"]
    assert distances.iloc[0] == pytest.approx(2**0.5)
    assert distances.iloc[-1] < 1e-9


def test_drifting_potential_games_interpolate_equilibria_accurately():
    game = omo.load("braess")
    games = [game, game.with_costs(game.network.costs.with_capacity(0.5)), game]
    coordinator, expected = omo.Coordinator(game, nature=omo.Drifting(games, 70)), 0.0
    for _ in range(145):
        coordinator.step()
        round_game, x = coordinator.evaluator.round_game.game, coordinator.evaluator.x
        expected += round_game.potential(x) - round_game.potential(omo.solve(round_game).x)
    assert coordinator.result().analysis.dynamic_regret == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("nature", [None, omo.Noise(0.1)])
def test_road_game_without_potential_matches_per_round_integrals(nature):
    network = omo.load("braess").network

    def compute_costs(flow):
        return network.costs(flow) + 0.1 * np.roll(flow, 1) + 0.01 * flow**2

    game = omo.RoadGame(network.with_costs(omo.LinkCosts.custom(compute_costs, 5)))
    coordinator, rounds = omo.Coordinator(game, nature=nature), []
    for _ in range(12):
        coordinator.step()
        rounds.append((coordinator.evaluator.round_game.game, coordinator.evaluator.x.copy()))
    run = coordinator.result()
    u, reference = run.analysis.comparator.x, omo.solve(game).x
    assert not game.has_potential
    assert run.regret == pytest.approx(sum(integrate_path(f, u, x) for f, x in rounds))
    expected = sum(integrate_path(f, reference, x) for f, x in rounds)
    assert run.analysis.dynamic_regret == pytest.approx(expected, rel=1e-4)
    row = run.table.set_index("round").loc[10]
    shorter_run = omo.play(game, rounds=10, nature=nature)
    assert row["joint_regret"] == pytest.approx(shorter_run.regret, rel=1e-3)


@pytest.mark.parametrize("cubic", [0, 1], ids=["affine", "nonlinear"])
def test_slowly_changing_game_follows_equilibrium_without_general_solver(cubic, monkeypatch):
    players = {"a": omo.Ball(2), "b": omo.Simplex(3), "c": omo.Box(0, 1)}
    base_game, solved_games = make_random_game(0, players), []

    def select_game(t, x=None):
        offset = base_game.offset + 2 * np.sin(t / 20 + np.arange(6))
        game = omo.AffineGame(base_game.matrix, offset, players)
        return omo.MapGame(lambda y: game(y) + y**3, players) if cubic else game

    def count_solve(game, *arguments, **options):
        solved_games.append(game)
        return omo.solve(game, *arguments, **options)

    monkeypatch.setattr("omo_agents.regret.references.solve", count_solve)
    run = omo.play(select_game(0), rounds=60, nature=omo.FromFunction(select_game), every=10)
    assert np.isfinite(run.analysis.dynamic_regret)
    assert len(solved_games) < 12
    equilibria = np.array([omo.solve(select_game(t)).x for t in run.kept_rounds])
    distances = np.linalg.norm(run.trajectory - equilibria, axis=1)
    assert run.table["equilibrium_distance"].to_numpy() == pytest.approx(distances, abs=1e-7)
