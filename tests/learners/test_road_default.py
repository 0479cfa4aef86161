"""The default road learner under fixed, switching and adversarial costs."""

import numpy as np
import pytest

import omo_agents as omo
from omo_agents.learners import road_adaweight, road_safeguard
from omo_agents.roads.examples import grid_city
from omo_agents.runtime.executor import LocalExecutor


@pytest.fixture(scope="module")
def games():
    """A city, and two variants that halve the capacity of alternate congested links."""
    game = omo.load("grid-city")
    x = omo.solve(game).x
    ranking = np.argsort(-x * (game(1.01 * x) - game(x)))[:20]
    factors = [np.where(np.isin(np.arange(len(x)), ranking[i::2]), 0.5, 1) for i in (0, 1)]
    return game, *(game.with_costs(game.network.costs.with_capacity(f)) for f in factors)


def count_rounds_to_gap(before, after, change_round):
    nature = omo.FromFunction(lambda t, _: before if t <= change_round else after, [before, after])
    coordinator = omo.Coordinator(before, nature=nature, every=1000)
    while coordinator.round <= change_round or coordinator.evaluator.compute_error() > 1e-4:
        assert coordinator.round < change_round + 300
        coordinator.step()
    return coordinator.round - change_round


def test_fixed_costs_need_no_more_rounds_than_release(games):
    run = omo.play(games[0], until_gap=1e-4)
    assert run.rounds <= 20
    assert run.analysis.has_theorem
    assert run.regret <= run.bound
    assert run.verdict == "holds"
    assert omo.play(games[0], until_gap=1e-6).rounds <= 52


@pytest.mark.parametrize("change_round", [3, 15, 300])
@pytest.mark.parametrize("is_repair", [False, True])
def test_one_change_is_followed_within_twice_cold_start(games, is_repair, change_round):
    before, after = games[1::-1] if is_repair else games[:2]
    cold_round_count = count_rounds_to_gap(after, after, 0)
    assert count_rounds_to_gap(before, after, change_round) <= 2 * cold_round_count + 10


def test_toll_removal_on_unused_link_is_followed(games):
    game = games[0]
    tolls = 1e3 * (np.arange(game.space.dimension) == omo.solve(game).x.argmax())
    tolled = game.with_costs(game.network.costs.plus(tolls))
    assert count_rounds_to_gap(tolled, game, 200) <= 2 * count_rounds_to_gap(game, game, 0) + 10


def test_convergence_resumes_after_noise_ends(games):
    game, first, second = games
    nature = omo.FromFunction(lambda t, _: game if t > 400 else (first, second)[t % 2], games)
    assert omo.play(game, rounds=400 + 40 + 50, nature=nature).gap < 1e-4


@pytest.mark.parametrize("hold", [1, 20])
def test_alternating_regret_is_below_omomd(games, hold):
    nature = omo.Scheduled(games[1:], hold=hold)
    default, omomd = (omo.play(games[0], rule, 400, nature=nature) for rule in (None, "omomd"))
    assert default.regret < omomd.regret


def play_on_shards(game, worker_count, round_count, **options):
    coordinator = omo.Coordinator(game, **options)
    coordinator.attach_executor(LocalExecutor(), worker_count)
    for _ in range(round_count):
        coordinator.step()
    return coordinator


@pytest.mark.parametrize("learner", [None, "optimistic", omo.Delayed("omomd", 2)], ids=repr)
def test_shards_give_same_play_and_bound(learner):
    game = omo.RoadGame(grid_city(5))
    whole, sharded = (
        play_on_shards(game, count, 40, learner=learner, nature=omo.Noise(0.1)).result()
        for count in (1, 3)
    )
    assert sharded.x == pytest.approx(whole.x, rel=1e-7)
    assert sharded.bound == pytest.approx(whole.bound, rel=1e-7)


def test_safeguard_switches_on_all_shards_when_budget_is_exceeded(monkeypatch):
    # With no step, the heuristic keeps its first routes and has linear regret.
    monkeypatch.setattr(road_adaweight, "_step_scores", lambda *_: None)
    monkeypatch.setattr(road_safeguard, "_BUDGET_FACTOR", 1.0)
    game = omo.RoadGame(grid_city(5, load=3.0))
    runs = []
    for worker_count in (1, 2):
        coordinator = play_on_shards(game, worker_count, 300)
        assert all(state.uses_fallback[0] for state in coordinator.executor.get_states())
        runs.append(coordinator.result())
    assert runs[1].x == pytest.approx(runs[0].x, rel=1e-7)
    assert runs[0].analysis.linearised <= runs[0].bound
    assert runs[0].gap < runs[0].errors[0] / 5


def test_safeguard_counts_probes_that_an_intermittent_player_plays(monkeypatch):
    monkeypatch.setattr(road_safeguard, "_BUDGET_FACTOR", 2.0)
    game = omo.load("pigou")
    tolled = [game.with_costs(game.network.costs.plus(tolls)) for tolls in ([3, 0], [0, 3])]
    nature = omo.FromFunction(lambda _, x: tolled[int(x[0] < x[1])], tolled)
    run = omo.play(game, omo.Intermittent("adaweight", 0.4), 1500, nature=nature)
    state = run.learner_states["traffic"].inner
    assert state.uses_fallback.all()
    assert state.regret_limit < 2 * np.sqrt(state.squared_cost_sum)  # the plays' budget


def test_damping_keeps_equilibrium(games, monkeypatch):
    game = games[0]
    factors = np.ones(game.space.dimension)
    factors[np.argsort(-omo.solve(game).x)[5:40:12]] = 0.15
    steep = game.with_costs(game.network.costs.with_capacity(factors))
    monkeypatch.setattr(road_adaweight, "MIN_DAMPED_LINK_COUNT", 0)
    damped = omo.play(steep, rounds=400, until_gap=1e-7)
    assert damped.reached
    assert damped.x == pytest.approx(omo.solve(steep).x, abs=1e-3 * damped.x.max())


@pytest.mark.parametrize("nature", [None, omo.Noise(0.3)], ids=repr)
def test_growing_lists_have_bound_in_every_round(nature):
    game = omo.RouteListGame(grid_city(4, load=2.0))
    run = omo.play(game, rounds=60, nature=nature, every=1)
    assert len(run.tables()["routes"]) > 1.2 * len(game.names)
    assert run.analysis.has_theorem
    assert (run.table["linearised_regret"] <= run.table["bound"]).all()
    assert not omo.play(game, "omomd", rounds=5).analysis.has_theorem
