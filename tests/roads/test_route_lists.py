import numpy as np
import pytest
from support.road_cases import compute_max_imbalance, make_small_random_network

from omo_agents._support.errors import InputError
from omo_agents.games.builtin_natures import Noise
from omo_agents.learners.descent import ExpWeight
from omo_agents.learners.estimators import Bandit
from omo_agents.learners.feedback import Noisy
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.examples import braess, grid_city, pigou
from omo_agents.roads.game import RoadGame
from omo_agents.roads.route_lists import RouteListGame
from omo_agents.roads.routes.k_shortest import find_k_shortest_routes
from omo_agents.runtime.play import play

NORTH, SOUTH = ["start", "north", "end"], ["start", "south", "end"]


def enumerate_simple_paths(network, node, end, visited=()):
    if node == end:
        yield ()
    elif node not in visited and not (visited and network.closed[node]):
        for link in np.flatnonzero((network.tail == node) & network.open_links):
            for suffix in enumerate_simple_paths(
                network, network.head[link], end, (*visited, node)
            ):
                yield (link, *suffix)


@pytest.mark.parametrize("count", [1, 3, 1000])
def test_k_shortest_routes_match_enumeration(count):
    for network in [
        grid_city(3),
        *(make_small_random_network(seed, 4 + seed % 3) for seed in range(60)),
    ]:
        cost = network.costs(np.zeros(len(network.tail)))
        routes = find_k_shortest_routes(network, cost, count)
        links = np.split(routes.links, routes.starts[1:-1])
        for pair, endpoints in enumerate(zip(network.origin, network.destination, strict=True)):
            paths = {
                path: cost[list(path)].sum() for path in enumerate_simple_paths(network, *endpoints)
            }
            listed_routes = [tuple(links[route]) for route in np.flatnonzero(routes.pair == pair)]
            assert len(set(listed_routes)) == len(listed_routes)
            assert [paths[path] for path in listed_routes] == pytest.approx(
                sorted(paths.values())[:count]
            )


def test_gap_includes_unlisted_routes():
    run = play(RouteListGame(braess(), {("start", "end"): [NORTH, SOUTH]}), rounds=20)
    assert run.x == pytest.approx([3, 3, 3, 3, 0])
    assert run.gap == pytest.approx(83 / 70 - 1)
    routes = run.tables()["routes"]
    assert routes["nodes"].tolist() == ["start > north > end", "start > south > end"]
    assert routes["cost"].tolist() == pytest.approx([83, 83])


@pytest.mark.parametrize("learner", ["adaweight", "optimistic", "extragradient", "rm+"])
def test_growing_lists_reach_equilibrium(learner):
    network = grid_city(5, load=0.6)
    run = play(RouteListGame(network), learner, rounds=2000, until_gap=1e-3)
    assert run.reached
    assert compute_max_imbalance(network, run.x) < 1e-9 * network.demand.sum()
    routes = run.tables()["routes"]
    assert len(routes) > len(network.demand)
    assert not routes["links"].duplicated().any()


def test_route_lists_match_route_set():
    """Pigou's two routes have the same prior in both."""
    lists = RouteListGame(pigou(2), {("start", "end"): [[0], [1]]}, given_as="links")
    listed, implicit = (
        play(game, ExpWeight(0.3), rounds=9) for game in (lists, RoadGame(pigou(2)))
    )
    assert listed.x == pytest.approx(implicit.x)


def test_pairs_accept_separate_learners():
    game = RouteListGame(grid_city(3, load=0.7), routes=4)
    learners = {"1>9": Bandit(ExpWeight()), "9>1": Noisy(ExpWeight(), 0.5), "*": "ogd"}
    run = play(game, learners, rounds=500)
    assert run.gap < game.error(game.aggregate_strategies(game.space.centre)) / 10
    assert len(run.own_regret) == len(game.network.demand)


@pytest.mark.parametrize("class_names", [(), ("car", "truck")])
def test_growing_lists_resume_from_arrays(class_names):
    network, classes = grid_city(4), [TrafficClass(name) for name in class_names]
    game = RouteListGame(network.with_classes(classes) if classes else network)
    grown = play(game, rounds=10, nature=Noise(0.3))._played_game
    restored, flows = game.from_arrays(grown.to_arrays()), grown.space.centre
    assert restored.space.dimension > game.space.dimension
    assert np.array_equal(restored.aggregate_strategies(flows), grown.aggregate_strategies(flows))


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({}, "no route from start to end"),
        ({("start", "end"): [NORTH, NORTH]}, "same route twice"),
        ({("start", "end"): [["start", "end"]]}, "no open link"),
        ({("start", "end"): [NORTH[:2]]}, "must end"),
        ({("start", "end"): [NORTH[1:]]}, "continue from start"),
        ({("start", "end"): NORTH}, "list of nodes"),
        ({("start", "end"): [["start", "west"]]}, "no node west"),
        ({("north", "end"): [NORTH[1:]]}, "no trips"),
        ({"start": [NORTH]}, "must map"),
        (0, "whole number"),
        ("all", "whole number"),
        (10**9, "over the limit"),
    ],
)
def test_invalid_routes_raise(routes, message):
    with pytest.raises(InputError, match=message):
        RouteListGame(braess(), routes)


def test_parallel_links_require_link_indices():
    with pytest.raises(InputError, match="given_as"):
        RouteListGame(pigou(), {("start", "end"): [["start", "end"]]})


@pytest.mark.parametrize("method", ["aggregate_strategies", "compute_player_gradients"])
def test_vector_of_wrong_length_raises(method):
    with pytest.raises(InputError):
        getattr(RouteListGame(braess(), routes=3), method)(np.ones(2))
