"""Vehicle classes in the solver, the games, the environments and experiment files."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.random_roads import compute_dijkstra_costs

import omo_agents as omo
from omo_agents import InputError, TrafficClass
from omo_agents.roads.examples import braess, grid_city

HALVES = [TrafficClass("app", demand_scale=0.5), TrafficClass("habit", demand_scale=0.5)]


def make_toll_road(**changes):
    """A free road that costs 10 + x, beside one that costs x and has a toll of 4."""
    costs = omo.LinkCosts.polynomial([[10, 1], [0, 1]])
    return omo.Network(["a", "b"], [0, 0], [1, 1], costs, [0], [1], [10], tolls=[0, 4], **changes)


def make_city(seed=0):
    city, rng = grid_city(4, seed), np.random.default_rng(seed)
    city = replace(city, lengths=rng.uniform(0, 1, 48), tolls=rng.choice([0, 0, 1.0], 48))
    truck_demand = city.demand * (rng.random(len(city.demand)) < 0.5)
    return city.with_classes(
        [
            TrafficClass("car", demand_scale=0.5, toll_factor=0.2),
            TrafficClass("van", demand_scale=0.2, distance_factor=0.5),
            TrafficClass("truck", truck_demand, demand_scale=0.2, pce=2.5, banned_links=[4, 28]),
        ]
    )


def compute_dijkstra_gap(network, x):
    """The gap from the class definitions and SciPy alone."""
    costs = network.costs(x.reshape(-1, len(network.tail)).sum(axis=0) + network.fixed_flow)
    total = shortest = 0
    for entry, flow in zip(network.routed_classes, x.reshape(-1, len(costs)), strict=True):
        assert not flow[~entry.allowed].any()
        class_costs = costs + entry.fixed_cost
        distances = compute_dijkstra_costs(network, np.where(entry.allowed, class_costs, np.inf))
        total += flow @ class_costs
        shortest += entry.pce * entry.demand @ distances[entry.pairs]
    return total / shortest - 1


def test_two_classes_match_closed_form():
    # The 4 PCE of trucks take the toll road. Cars are indifferent when 10 + x0 = x1 + 12.
    classes = [
        TrafficClass("car", toll_factor=3),
        TrafficClass("truck", {("a", "b"): 2}, pce=2, toll_factor=1),
    ]
    equilibrium = omo.solve(make_toll_road().with_classes(classes), 1e-12)
    links = equilibrium.link_table()
    assert links.flow.tolist() == pytest.approx([8, 6])
    assert links.flow_car.tolist() == pytest.approx([8, 2])
    assert links.flow_truck.tolist() == pytest.approx([0, 2])
    assert equilibrium.total_cost == pytest.approx(10 * 18 + 2 * 10)
    table = equilibrium.tables()["classes"].set_index("class")
    assert table.mean_cost.to_dict() == pytest.approx({"car": 18, "truck": 10})
    assert table.revenue.to_dict() == pytest.approx({"car": 8, "truck": 8})
    assert equilibrium.summary()["classes"]["truck"]["vehicles"] == 2


def test_class_factors_replace_the_network_factor():
    network = make_toll_road(toll_factor=2)
    network = network.with_costs(network.costs.plus([0, 8]))
    classes = [
        TrafficClass("a"),
        TrafficClass("b", toll_factor=0.5),
        TrafficClass("c", tolls=[1, 0]),
    ]
    costs = [member.costs(0).tolist() for member in network.with_classes(classes).class_networks]
    assert costs == [[10, 8], [10, 2], [12, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_equilibrium_gap_matches_dijkstra(seed):
    network = make_city(seed)
    assert compute_dijkstra_gap(network, omo.solve(network, 1e-10).x) < 2e-10


def test_equal_classes_give_single_class_flows():
    city = grid_city(4)
    classes = [TrafficClass("a", demand_scale=0.4), TrafficClass("b", demand_scale=0.2, pce=3)]
    network = city.with_classes(classes)
    assert network.class_networks[0].hierarchy is network.class_networks[1].hierarchy
    flow = network.compute_total_flow(omo.solve(network, 1e-12).x)
    assert flow == pytest.approx(omo.solve(city, 1e-12).x, abs=1e-3)


@pytest.mark.parametrize(
    ("build_game", "learner"),
    [
        (omo.RoadGame, "adaweight"),
        (omo.RoadGame, {"car": "adaweight", "van": "hedge", "truck": "adaweight"}),
        (omo.RouteListGame, "adaweight"),
    ],
)
def test_learners_converge_to_equilibrium(build_game, learner):
    network = make_city()
    game = build_game(network)
    run = omo.play(game, learner, rounds=400)
    assert run.residual < 2e-3
    assert game.error(run.x) == pytest.approx(compute_dijkstra_gap(network, run.x), abs=1e-12)
    assert game.potential(run.x) == pytest.approx(omo.solve(network).objective, rel=1e-3)
    assert {"links", "od", "classes"} <= run.tables().keys()


def test_potential_has_class_costs_as_gradient():
    game, rng = (
        omo.RoadGame(omo.fix_routes(make_city(), "van", "free_flow")),
        np.random.default_rng(0),
    )
    x, direction = 100 + 500 * rng.random(96), rng.normal(size=96)
    slope = (game.potential(x + 1e-2 * direction) - game.potential(x - 1e-2 * direction)) / 2e-2
    assert slope == pytest.approx(game(x) @ direction, rel=1e-6)
    assert omo.check(game).proved


def test_tracked_pairs_are_players_of_each_class():
    network = braess().with_classes(HALVES)
    assert omo.RoadGame(network).names == ("app", "habit")
    names = ["app:start>end", "habit:start>end"]
    for track in ([("start", "end")], "all"):
        assert list(omo.play(omo.RoadGame(network, track), rounds=5).own_regret) == names


@pytest.mark.parametrize(
    ("routes", "fixed", "chosen"),
    [
        ("equilibrium", [2, 1, 1, 2, 1], [2, 1, 1, 2, 1]),
        ("free_flow", [3, 0, 0, 3, 3], [1.5, 1.5, 1.5, 1.5, 0]),
        ({("start", "end"): [["start", "north", "end"]]}, [3, 0, 3, 0, 0], None),
    ],
)
def test_fixed_class_keeps_its_routes(routes, fixed, chosen):
    network = omo.fix_routes(braess().with_classes(HALVES), "habit", routes)
    equilibrium, game = omo.solve(network, 1e-12), omo.RoadGame(network)
    assert equilibrium.link_table().flow_habit.tolist() == pytest.approx(fixed)
    assert chosen is None or equilibrium.x == pytest.approx(chosen)
    assert game.names == ("app",)
    assert omo.play(game, rounds=300).x == pytest.approx(equilibrium.x, abs=0.02)


def test_run_reports_experienced_cost_of_each_class():
    network = omo.fix_routes(make_city(), "van")
    game = omo.RoadGame(network).against(omo.Incidents(rate=0.02, remaining_capacity=0.3))
    coordinator, totals = omo.Coordinator(game, "hedge"), 0
    for _ in range(20):
        coordinator.step()
        played, x = coordinator.evaluator.round_game.game.network, coordinator.evaluator.x
        costs = played.costs(played.compute_total_flow(x))
        flows = zip(network.classes, network.compute_class_flows(x), strict=True)
        totals += np.array([flow @ (costs + c.fixed_cost) / c.demand.sum() for c, flow in flows])
    run = omo.play(game, "hedge", rounds=20)
    assert run.tables()["classes"].experienced_cost.tolist() == pytest.approx(totals / 20)
    assert run.summary()["classes"]["van"]["experienced_cost"] == pytest.approx(totals[1] / 20)


def test_weighted_sum_of_games_includes_class_costs():
    game, x = omo.RoadGame(make_city()), np.full(144, 200.0)
    noisy = game.apply_noise(np.random.default_rng(0).normal(size=144), 0.3)
    total = game.sum_in_closed_form([game, noisy], [2, 3])
    for restored in (total, game.from_arrays(total.to_arrays()), pickle.loads(pickle.dumps(total))):
        assert restored(x) == pytest.approx(2 * game(x) + 3 * noisy(x))


def test_recommender_routes_one_class():
    network = make_city()
    pairs = network.class_networks[2]
    origins, destinations = pairs.nodes[pairs.origin], pairs.nodes[pairs.destination]
    for result in (omo.solve(network), omo.play(omo.RoadGame(network), rounds=30)):
        routes = omo.recommender(result, traffic_class="truck").routes(origins, destinations)
        assert not routes.loads()[[4, 28]].any()
        with pytest.raises(InputError, match=r"traffic_class must be .*car, van, truck"):
            omo.recommender(result)


def test_environment_has_an_agent_for_each_class_and_pair():
    network = braess().with_classes(
        [*HALVES[:1], TrafficClass("bus", [1], pce=3, banned_links=[4])]
    )
    env = omo.GameEnv(network)
    env.reset(seed=0)
    assert {agent: env.action_space(agent).shape for agent in env.agents} == {
        "app:start>end": (3,),
        "bus:start>end": (2,),
    }
    assert len(omo.GameEnv(network, drivers=True).possible_agents) == 3 + 1


def test_with_demand_keeps_class_fractions():
    network = make_city()
    doubled = network.with_demand(2 * network.demand)
    assert doubled.classes[2].demand == pytest.approx(2 * network.classes[2].demand)
    with pytest.raises(InputError, match="cannot change its pairs"):
        network.with_demand([1], [0], [1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [TrafficClass("a b")], "class name must consist"),
        (lambda: [TrafficClass("a", pce=0)], "pce of class a must be"),
        (lambda: [TrafficClass("a"), TrafficClass("A")], "distinct names"),
        (lambda: [], "one or more TrafficClass"),
        (lambda: [TrafficClass("a", "cars.csv")], "pass the class to read_network"),
        (lambda: [TrafficClass("a", [1, 2])], "demand of class a must be 1 number"),
        (lambda: [TrafficClass("a", toll_factor=1)], "braess has no tolls"),
        (lambda: [TrafficClass("a", banned_links=[9])], "banned_links of class a has 9"),
        (lambda: [TrafficClass("a", allowed_links=[("start", "north")])], "class a: no route"),
    ],
)
def test_invalid_classes_raise(build, message):
    with pytest.raises(InputError, match=message):
        braess().with_classes(build())


def test_last_routed_class_cannot_be_fixed():
    with pytest.raises(InputError, match="no class that chooses"):
        omo.fix_routes(omo.fix_routes(braess().with_classes(HALVES), "habit"), "app")


EXPERIMENT = """
scenario = "town"
rounds = 60
noise = 0.1

[[network.classes]]
name = "car"
demand = "cars.csv"
toll_factor = 3

[[network.classes]]
name = "truck"
demand = "trucks.csv"
pce = 2
toll_factor = 1

[[network.classes]]
name = "bus"
demand = "trucks.csv"
banned_links = ["toll"]
fixed_routes = "free_flow"

[learners]
truck = "hedge"
"""


def test_experiment_file_is_solved_played_and_resumed(run_cli, tmp_path):
    (tmp_path / "town").mkdir()
    files = {
        "town/links.csv": "link_id,from,to,a0,a1,toll\nfree,a,b,10,1,0\ntoll,a,b,0,1,4\n",
        "town/cars.csv": "o,d,trips\na,b,10\n",
        "trucks.csv": "o,d,trips\na,b,2\n",
        "study.toml": EXPERIMENT,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert run_cli("solve", "study.toml", "--out", "solved").status == 0
    links = pd.read_csv(tmp_path / "solved" / "links.csv")
    expected = np.array([[9, 7, 0, 2], [7, 3, 2, 0]])
    assert links[["flow", "flow_car", "flow_truck", "flow_bus"]].values == pytest.approx(expected)
    assert omo.load("study.toml", **{"network.classes.bus.pce": 3}).network.fixed_flow[0] == 6
    assert run_cli("check", "study.toml").status == 0
    assert run_cli("run", "study.toml", "--out", "whole").status == 0
    assert run_cli("run", "study.toml", "--rounds", 25, "--out", "parts").status == 0
    assert run_cli("resume", "parts", "--rounds", 60).status == 0
    whole, parts = ((tmp_path / name / "classes.csv").read_text() for name in ("whole", "parts"))
    assert whole == parts


def test_tapb_two_class_files_are_solved(external_data_directory):
    classes = [TrafficClass(name, f"SiouxFalls_{name}.txt") for name in ("class1", "class2")]
    network = omo.read_network(
        external_data_directory / "tntp" / "SiouxFalls-two-classes", classes=classes
    )
    assert network.demand.sum() == pytest.approx(360_600)
    assert compute_dijkstra_gap(network, omo.solve(network, 1e-10).x) < 2e-10
