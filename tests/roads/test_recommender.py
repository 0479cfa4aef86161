from itertools import pairwise

import numpy as np
import pytest
from support.road_cases import get_pair_labels, make_small_random_network

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import solve_network
from omo_agents.games.builtin_natures import Noise
from omo_agents.learners.accelerated import AdaWeight
from omo_agents.learners.feedback import Delayed, Intermittent
from omo_agents.roads.examples import braess, grid_city
from omo_agents.roads.game import RoadGame
from omo_agents.roads.route_lists import RouteListGame
from omo_agents.runtime.play import play
from omo_agents.runtime.recommend import recommender


@pytest.fixture(scope="module")
def city():
    return grid_city(5, load=0.6)


def sample_routes(result, network, requests_per_pair):
    pairs = np.repeat(np.arange(len(network.demand)), requests_per_pair)
    endpoints = network.nodes[network.origin[pairs]], network.nodes[network.destination[pairs]]
    return pairs, recommender(result).routes(*endpoints)


def assert_loads_match(result, network):
    requests_per_pair = 200_000 // len(network.demand)
    pairs, routes = sample_routes(result, network, requests_per_pair)
    loads = routes.loads(network.demand[pairs] / requests_per_pair)
    assert np.abs(loads - result.x).sum() < 0.01 * result.x.sum()


@pytest.mark.parametrize("rounds", [1, 3, 8, 60])
def test_loads_match_after_any_round(city, rounds):
    assert_loads_match(play(RoadGame(city), rounds=rounds), city)


@pytest.mark.parametrize(
    "learner",
    [
        "acceleweight",
        "omomd",
        "mirror-prox",
        "best-response",
        Delayed(AdaWeight(), 2),
        Intermittent(AdaWeight(), 0.5),
    ],
)
def test_loads_match_for_other_learners_under_noise(city, learner):
    game = RoadGame(city, track=get_pair_labels(city, [3, 40]))
    assert_loads_match(play(game, learner, rounds=25, seed=4, nature=Noise(0.2)), city)


def test_loads_match_for_lists_and_equilibria(city):
    assert_loads_match(solve_network(city), city)
    for routes in ("grow", 3):
        assert_loads_match(play(RouteListGame(city, routes), rounds=4), city)


def test_loads_match_from_one_origin(city):
    network = city.with_demand(np.where(city.origin == 0, 20 * city.demand, 0))
    run = play(RoadGame(network), rounds=30)
    assert_loads_match(run, network)
    assert recommender(run).route(1, 25)[::-1][0] == 25


@pytest.mark.parametrize("seed", range(15))
def test_routes_are_open_and_free_of_loops(seed):
    """A tiny step keeps the random walk's loops in the play."""
    network = make_small_random_network(seed)
    pairs, routes = sample_routes(play(RoadGame(network), AdaWeight(1e-6), rounds=2), network, 20)
    for pair, nodes, (first, end) in zip(pairs, routes, pairwise(routes.starts), strict=True):
        links = routes.links[first:end]
        assert (nodes[0], nodes[-1]) == get_pair_labels(network, [pair])[0]
        assert len(set(nodes)) == len(nodes)
        assert network.tail[links].tolist() == nodes[:-1]
        assert network.open_links[links].all()
        assert not network.closed[nodes[1:-1]].any()


def test_samples_depend_on_seed_and_not_on_batching():
    equilibrium = solve_network(braess())
    first, second, other = (recommender(equilibrium, seed) for seed in (1, 1, 2))
    single_routes = [first.route("start", "end") for _ in range(40)]
    requests = ["start"] * 20, ["end"] * 20
    assert single_routes == [*second.routes(*requests), *second.routes(*requests)]
    assert single_routes[:20] != list(other.routes(*requests))
    assert len(first.routes([], [])) == 0


@pytest.mark.parametrize(
    ("origins", "destinations", "message"),
    [
        ([1, 99], [2, 2], "no node 99"),
        ([2], [-5], "no node -5"),
        ([1], [1], "no trips"),
        ([1, 2], [3], "one length"),
    ],
)
def test_invalid_requests_raise(city, origins, destinations, message):
    with pytest.raises(InputError, match=message):
        recommender(solve_network(city)).routes(origins, destinations)


def test_non_road_result_raises(city):
    with pytest.raises(InputError, match="needs a run or an equilibrium"):
        recommender(city)
