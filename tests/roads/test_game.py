import numpy as np
import pandas as pd
import pytest
from support.road_cases import get_pair_labels

from omo_agents import network_from_frames
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.solve import solve
from omo_agents.games.builtin_natures import Noise, Scheduled
from omo_agents.games.nature import NatureContext
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.examples import braess, grid_city, pigou
from omo_agents.roads.game import RoadGame
from omo_agents.roads.incidents import Closure, Incidents
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.executor import LocalExecutor
from omo_agents.runtime.play import play


@pytest.fixture(scope="module")
def game():
    return RoadGame(grid_city(4))


def test_braess_matches_closed_form():
    game = RoadGame(braess())
    outer_route_flows = np.array([3.0, 3.0, 3.0, 3.0, 0.0])
    assert game.error(outer_route_flows) == pytest.approx(83 / 70 - 1)
    assert game.potential(outer_route_flows) == pytest.approx(2 * 45 + 2 * 154.5)
    assert game.utilities(outer_route_flows) == pytest.approx([-6 * 83])
    assert game.compute_min_costs(game(outer_route_flows)) == pytest.approx([6 * 70])
    tables = game.tables(outer_route_flows)
    assert list(tables) == ["links", "od"]
    assert list(tables["links"])[:4] == ["from", "to", "flow", "cost"]
    assert tables["od"]["cost"].tolist() == [70]


@pytest.mark.parametrize("learner", ["adaweight", "acceleweight", "expweight", "optimistic"])
def test_grouped_pairs_match_separate_players(learner):
    network = grid_city(3)
    grouped = play(RoadGame(network), learner, rounds=15)
    for track in (get_pair_labels(network), get_pair_labels(network, [5, 2])):
        separate = play(RoadGame(network, track), learner, rounds=15)
        assert separate.x == pytest.approx(grouped.x, rel=1e-8, abs=1e-8)
        assert sum(separate.own_regret.values()) == pytest.approx(grouped.own_regret["traffic"])


def test_tracked_pair_regret_matches_definition():
    run = play(RoadGame(pigou(), [("start", "end")] * 2), "expweight", rounds=20, every=1)
    costs = np.array([run.game(x) for x in run.trajectory])
    regret = (costs * run.trajectory).sum() - costs.sum(axis=0).min()
    assert run.own_regret == {"start>end": pytest.approx(regret)}


@pytest.mark.parametrize(
    ("track", "message"),
    [
        ([("start", "nowhere")], "no node nowhere"),
        ([("end", "start")], "no trips from end to start"),
        (("start", "end"), "must list"),
        (3, "must list"),
    ],
)
def test_invalid_track_raises(track, message):
    with pytest.raises(InputError, match=message):
        RoadGame(braess(), track)


def test_noise_factors_have_mean_one_and_deviation_sigma(game):
    x, rng = game.space.centre, np.random.default_rng(0)
    factors = [game.apply_noise(rng.normal(size=len(x)), 0.8)(x) / game(x) for _ in range(1000)]
    assert np.min(factors) > 0
    assert (np.mean(factors), np.std(factors)) == pytest.approx((1, 0.8), abs=0.02)


def test_weighted_sum_round_trips_through_arrays(game):
    x = game.space.centre
    noisy = game.apply_noise(np.linspace(-1, 1, len(x)), 0.5)
    weighted_sum = game.sum_in_closed_form([game, noisy], [2, 0.5])
    assert weighted_sum(x) == pytest.approx(2 * game(x) + 0.5 * noisy(x))
    assert weighted_sum.network.hierarchy is game.network.hierarchy
    assert game.from_arrays(weighted_sum.to_arrays()).potential(x) == weighted_sum.potential(x)


def test_incidents_match_duration_and_mean_game(game):
    nature, x = Incidents(rate=0.05, duration=4, remaining_capacity=0.6), game.space.centre
    select_game = nature.create_selector(NatureContext(game, 1, None))
    costs = np.array([select_game(t, x).game(x) for t in range(1, 4001)])
    assert np.array_equal(select_game(7, x).game(x), costs[6])
    assert (costs / nature.get_mean_game(game)(x)).mean() == pytest.approx(1, abs=0.01)
    has_incident = costs > game(x)
    assert has_incident.mean() == pytest.approx(0.2, abs=0.01)
    assert costs.max(axis=0) == pytest.approx(game(x / 0.6))
    for history in has_incident.T:
        assert not (np.diff(np.flatnonzero(np.diff(history))) % 4).any()


@pytest.mark.parametrize("nature", [Noise(0.2), Incidents(0.02), Noise(0.1, Incidents(0.02))])
def test_mean_game_gap_decreases_under_noise(game, nature):
    # An incident lasts five rounds, so a run under 80 rounds samples too few of them.
    early, late = (play(game, rounds=rounds, nature=nature) for rounds in (80, 8000))
    assert late.gap == nature.get_mean_game(game).error(late.x)
    assert late.gap < early.gap / 4


@pytest.mark.parametrize(
    "options",
    [
        {"rate": -1},
        {"rate": 0.5},
        {"duration": 0},
        {"remaining_capacity": 0},
        {"remaining_capacity": 2},
    ],
)
def test_invalid_incident_options_raise(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Incidents(**options)


@pytest.mark.parametrize("learner", [None, "omomd", "acceleweight", "mirror-prox", "best-response"])
@pytest.mark.parametrize("nature", [None, Noise(0.2)])
def test_track_all_matches_separate_players(learner, nature):
    network = grid_city(3)
    run = play(RoadGame(network, "all"), learner, 25, nature=nature)
    untracked = play(RoadGame(network), learner, 25, nature=nature)
    assert np.array_equal(run.x, untracked.x)
    assert sum(run.own_regret.values()) == pytest.approx(untracked.own_regret["traffic"])
    assert len(run.tables()["own_regret"]) == len(network.demand)
    if learner != "best-response":  # rounding decides its ties
        pairs = get_pair_labels(network, np.argsort(list(run.own_regret.values()))[[-20, -1]])
        separate = play(RoadGame(network, pairs), learner, 25, nature=nature)
        for name in separate.game.names[1:]:
            assert run.own_regret[name] == pytest.approx(
                separate.own_regret[name], rel=1e-5, abs=1e-6
            )


def test_track_all_survives_resume():
    game = RoadGame(grid_city(3), "all")
    first, second = Coordinator(game), Coordinator(game)
    for _ in range(5):
        first.step()
    second.attach_executor(LocalExecutor(), 1, first.get_state())
    for _ in range(5):
        second.step()
    assert second.result().own_regret == pytest.approx(play(game, rounds=10).own_regret)


def test_closed_link_empties_and_refills():
    network = grid_city(4)
    link = int(solve(network).x.argmax())
    tolls = np.where(np.arange(len(network.tail)) == link, np.inf, 0)
    closed_flows = solve(network.with_costs(network.costs.plus(tolls))).x
    game = RoadGame(network)
    closed_game = game.with_costs(network.costs.plus(tolls))
    assert solve(closed_game).x == pytest.approx(closed_flows, rel=1e-4, abs=1e-3)
    run = play(game, nature=Closure([link], 101, 200), rounds=300, every=100)
    before, during, after = run.trajectory[-3:, link]
    assert during < 1e-6 * before
    assert after == pytest.approx(before, rel=1e-2)
    assert max(run.errors[-3:]) < 1e-4
    scheduled = play(game, nature=Scheduled([game, closed_game], hold=100), rounds=300)
    assert np.array_equal(scheduled.x, run.x)


def test_closed_link_is_unused_when_diversions_congest_the_detour():
    # Each of six local pairs diverts onto one link of the long trip's detour.
    links = [(0, 6, 1.0, 0.0)]
    for node in range(6):
        origin, destination = 100 + node, 200 + node
        links += [(node, node + 1, 1.0, 4.0), (origin, destination, 0.9, 1.0)]
        links += [(origin, node, 0.0, 0.0), (node + 1, destination, 0.0, 0.0)]
    frame = pd.DataFrame(links, columns=["from", "to", "free_flow_time", "b"])
    demand = {(100 + node, 200 + node): 10 for node in range(6)} | {(0, 6): 0.01}
    game = RoadGame(network_from_frames(frame.assign(capacity=1, power=1), demand))
    closed_game = Closure([0]).get_game_pool(game)[1]
    assert solve(closed_game).x[0] == 0


def test_closure_validates_each_link():
    assert Closure({2}).links == Closure(np.array([2])).links == Closure(2).links == (2,)
    with pytest.raises(InputError, match="each of links"):
        Closure([1, [2, 3]])


def test_closure_that_disconnects_a_pair_raises():
    with pytest.raises(InputError, match="no route"):
        play(RoadGame(pigou()), nature=Closure([0, 1]))


def test_track_all_reports_each_class_with_its_learner():
    classes = [TrafficClass("car", demand_scale=0.7), TrafficClass("truck", demand_scale=0.3)]
    game = RoadGame(grid_city(3).with_classes(classes), "all")
    run = play(game, {"car": "adaweight", "truck": "omomd"}, rounds=10)
    totals = run.tables()["own_regret"].groupby("learner")["own_regret"].sum()
    assert totals[["adaweight", "omomd"]].to_numpy() == pytest.approx(
        run.analysis.own_regret.values
    )


@pytest.mark.parametrize(
    "build_network",
    [
        braess,
        lambda: braess().with_turns({("start", "north", "south"): 2.0}),
        lambda: grid_city(3).with_classes([TrafficClass("car"), TrafficClass("truck", pce=2.5)]),
    ],
)
def test_comparator_must_carry_the_demand(build_network):
    network = build_network()
    run, flows = play(RoadGame(network), rounds=20), solve(network, 1e-12).x
    assert run.against(flows).regret_n == pytest.approx(run.regret, rel=1e-3)
    for invalid_flows in (0 * flows, 0.99 * flows, np.roll(flows, 1) + np.eye(len(flows))[0]):
        with pytest.raises(InputError, match="comparator must be non-negative link flows"):
            run.against(invalid_flows)


def test_comparator_must_not_have_negative_flows():
    with pytest.raises(InputError, match="off by 1 "):
        play(RoadGame(pigou()), rounds=5).against([2, -1])
