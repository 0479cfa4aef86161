"""The link table's columns and the travel metrics, against closed forms."""

import numpy as np
import pytest

import omo_agents as omo
from omo_agents.roads.classes import TrafficClass


def make_corridor(**options):
    """Two links in series with 100 trips. Their times are 6 · 1.5 and 2 · 3 minutes."""
    costs = omo.LinkCosts.bpr([6, 2], [200, 50], b=1, power=1, fixed=[0, 4])
    data = {"lengths": [4500, 1000], "tolls": [0, 2], "toll_factor": 2.0} | options
    return omo.Network(["a", "b", "c"], [0, 1], [1, 2], costs, [0], [2], [100.0], **data)


def make_tolled_pigou():
    costs = omo.LinkCosts.polynomial([[1, 0], [0, 1]]).plus([0, 0.5])
    return omo.Network(
        [1, 2], [0, 0], [1, 1], costs, [0], [1], [1.0], tolls=[0, 0.5], toll_factor=1
    )


def test_link_table_separates_time_from_tolls():
    result = omo.solve(make_corridor(length_unit="m", time_unit="min"))
    table = result.link_table()
    assert list(table.columns[:4]) == ["from", "to", "flow", "cost"]
    expected = {
        "cost": [9, 10],
        "travel_time": [9, 6],
        "volume_over_capacity": [0.5, 2],
        "speed": [500, 1000 / 6],
        "speed_kph": [30, 10],
    }
    assert np.allclose(table[list(expected)].T, list(expected.values()))


@pytest.mark.parametrize("compute", [omo.solve, lambda n: omo.play(omo.RoadGame(n), rounds=2)])
def test_summary_has_travel_metrics(compute):
    summary = compute(make_corridor()).summary()
    metrics = [summary[name] for name in ("vehicle_time", "vehicle_distance", "revenue")]
    assert metrics == pytest.approx([1500, 550_000, 200])


def test_unknown_quantities_are_omitted():
    result = omo.solve(omo.load("pigou"))
    assert not {"speed", "volume_over_capacity", "toll"} & set(result.link_table())
    assert not {"vehicle_distance", "revenue"} & set(result.summary())


def test_class_metrics_count_vehicles():
    classes = [
        TrafficClass("car", demand_scale=0.6),
        TrafficClass("truck", demand_scale=0.2, pce=2, tolls=[1, 5]),
    ]
    result = omo.solve(make_corridor().with_classes(classes))
    tables, summary = result.tables(), result.summary()
    assert np.allclose(tables["links"][["flow", "flow_car", "flow_truck"]], [100, 60, 20])
    assert tables["od"][["class", "demand"]].values.tolist() == [["car", 60], ["truck", 20]]
    assert tables["od"]["cost"].tolist() == pytest.approx([15 + 4, 15 + 12])
    assert tables["routes"]["flow"].tolist() == pytest.approx([60, 20])
    assert (summary["vehicle_time"], summary["revenue"]) == pytest.approx(
        (80 * 15, 60 * 2 + 20 * 6)
    )


def test_turn_penalties_count_as_time_and_turn_links_are_hidden():
    result = omo.solve(make_corridor().with_turns({("a", "b", "c"): 3.0}))
    assert len(result.link_table()) == 2
    assert result.summary()["vehicle_time"] == pytest.approx(1800)
    route = result.route_table().iloc[0]
    assert (route["nodes"], route["links"], route["cost"]) == ("a > b > c", "0 > 1", 22)


@pytest.mark.parametrize("classes", [None, [TrafficClass("car", tolls=[0, 0.25], toll_factor=2)]])
def test_system_optimum_treats_tolls_as_transfers(classes):
    network = make_tolled_pigou().with_classes(classes) if classes else make_tolled_pigou()
    summary = omo.solve(network, objective="system").summary()
    assert [summary[name] for name in ("objective", "vehicle_time", "price_of_anarchy")] == (
        pytest.approx([0.75, 0.75, 1])
    )
    assert summary["revenue"] == pytest.approx(0.125 if classes else 0.25)


def test_marginal_cost_tolls_are_net_of_existing_tolls():
    assert omo.marginal_cost_tolls(make_tolled_pigou()) == pytest.approx([0, 0], abs=1e-9)


def test_classes_with_different_toll_factors_get_their_own_marginal_cost_tolls():
    network = make_tolled_pigou()
    factors = {"car": network.toll_factor, "van": 3 * network.toll_factor}
    classes = [omo.TrafficClass(n, demand_scale=0.5, toll_factor=f) for n, f in factors.items()]
    mixed = network.with_classes(classes)
    links = omo.report(omo.solve(mixed, 1e-12, objective="system")).tables["links"]
    for name, factor in factors.items():
        costs = links["travel_time"] + factor * links["toll"] + links[f"marginal_cost_toll_{name}"]
        assert costs.tolist() == pytest.approx([1, 1])
    with pytest.raises(omo.InputError, match="each class needs its own"):
        omo.marginal_cost_tolls(mixed)
    uniform = network.with_classes([omo.TrafficClass("van", toll_factor=factors["van"])])
    assert omo.marginal_cost_tolls(uniform) == pytest.approx([0, -1], abs=1e-9)
