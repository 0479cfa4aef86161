import networkx as nx
import numpy as np
import pytest
from support.random_roads import make_random_network

import omo_agents as omo
from omo_agents import InputError, TrafficClass
from omo_agents.roads.examples import braess, grid_city
from omo_agents.roads.hierarchy.shortest import compute_shortest_costs
from omo_agents.roads.network_checks import UnreachableDemandError

SHORTCUT = ("start", "north", "south")


def compute_line_graph_costs(network, penalties, costs):
    """Shortest costs by NetworkX, on a graph whose nodes are the links."""
    graph, links = nx.DiGraph(), np.flatnonzero(network.open_links).tolist()
    for link in links:
        graph.add_edge(("from", network.tail[link]), link, weight=costs[link])
        graph.add_edge(link, ("to", network.head[link]), weight=0)
        for second in links:
            if (
                network.tail[second] == network.head[link]
                and not network.closed[network.head[link]]
            ):
                graph.add_edge(
                    link, second, weight=costs[second] + penalties.get((link, second), 0)
                )
    lengths = {
        o: nx.single_source_dijkstra_path_length(graph, ("from", o)) for o in set(network.origin)
    }
    return np.array(
        [lengths[o]["to", d] for o, d in zip(network.origin, network.destination, strict=True)]
    )


@pytest.mark.parametrize("seed", range(12))
def test_shortest_costs_match_line_graph(seed):
    network, rng = make_random_network(seed, 12), np.random.default_rng(seed)
    turns = np.argwhere(network.head[:, None] == network.tail).tolist()
    penalties = {tuple(turn): rng.choice([0, 1.5, np.inf]) for turn in turns if rng.random() < 0.4}
    expected = compute_line_graph_costs(network, penalties, network.costs(0))
    if np.isinf(expected).any():
        with pytest.raises(UnreachableDemandError):
            network.with_turns(penalties)
        network = network.with_demand(network.demand * np.isfinite(expected))
    expanded = network.with_turns(penalties)
    costs = compute_shortest_costs(expanded, expanded.costs(0))
    assert costs == pytest.approx(expected[np.isfinite(expected)])


@pytest.mark.parametrize(
    ("penalty", "flows"), [(np.inf, [3, 3, 3, 3, 0]), (6.5, [3.5, 2.5, 2.5, 3.5, 1])]
)
def test_braess_with_turn_penalty_matches_closed_form(penalty, flows):
    network = braess().with_turns({SHORTCUT: penalty})
    equilibrium = omo.solve(network, 1e-12)
    tables = equilibrium.tables()
    assert tables["links"].flow.tolist() == pytest.approx(flows)
    assert tables["turns"].flow.sum() == pytest.approx(flows[0])
    assert "start > north > end" in equilibrium.route_table().nodes.tolist()
    for game in (omo.RoadGame(network), omo.RouteListGame(network, 3)):
        run = omo.play(game, rounds=300)
        assert run.x[:5] == pytest.approx(flows, abs=0.02)
        route = omo.recommender(run).route("start", "end")
        assert len(set(route)) == len(route)


def test_ban_forces_u_turn_unless_those_are_banned():
    city = grid_city(3).with_demand([1], [3], [1])  # From node 4 to node 2, which is beside node 5.
    bans = {(4, 5, 2): np.inf, (4, 1, 2): np.inf}
    for allow_u_turns, link_count in ((True, 4), (False, 4)):
        route = omo.solve(city.with_turns(bans, allow_u_turns)).route_table().nodes[0].split(" > ")
        has_u_turn = any(a == b for a, b in zip(route, route[2:], strict=False))
        assert (len(route) - 1, has_u_turn) == (link_count, allow_u_turns)


def test_given_routes_pass_through_expanded_junctions():
    network = braess().with_turns({SHORTCUT: np.inf})
    game = omo.RouteListGame(network, {("start", "end"): [["start", "north", "end"]]})
    assert game.aggregate_strategies(game.space.centre)[:5].tolist() == [6, 0, 6, 0, 0]
    with pytest.raises(InputError, match="its turn at north is banned"):
        omo.RouteListGame(network, {("start", "end"): [[*SHORTCUT, "end"]]})


def test_turns_combine_with_classes_and_custom_costs():
    network = braess()
    network = network.with_costs(omo.LinkCosts.custom(network.costs, 5))
    classes = [TrafficClass("a", demand_scale=0.5), TrafficClass("b", demand_scale=0.25, pce=2)]
    penalties = {(0, 4): 6.5}
    for variant in (
        network.with_classes(classes).with_turns(penalties),
        network.with_turns(penalties).with_classes(classes),
    ):
        flows = omo.solve(variant, 1e-11).link_table().flow
        assert flows.tolist() == pytest.approx([3.5, 2.5, 2.5, 3.5, 1])


@pytest.mark.parametrize(
    ("penalties", "message"),
    [
        ({("start", "end", "north"): 1}, "not a turn of braess"),
        ({SHORTCUT: -1}, "time of zero or more"),
        ({"north": 1}, "must map"),
        ([SHORTCUT], "must map"),
    ],
)
def test_invalid_turns_raise(penalties, message):
    with pytest.raises(InputError, match=message):
        braess().with_turns(penalties)
