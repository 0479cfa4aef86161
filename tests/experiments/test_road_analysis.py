"""Skims against SciPy's Dijkstra, and select-link analysis against closed forms."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from support.random_roads import compute_dijkstra_table, make_random_network

import omo_agents as omo
from omo_agents.reporting.sheets import read_sheet
from omo_agents.roads.classes import TrafficClass


@pytest.mark.parametrize("seed", range(8))
def test_skims_match_dijkstra_and_follow_one_route(seed, monkeypatch):
    monkeypatch.setattr("omo_agents.roads.skims._CHUNK_PAIR_COUNT", 200)
    network = make_random_network(seed)
    lengths = np.random.default_rng(seed).uniform(1, 2, len(network.tail))
    zones = np.arange(len(network.nodes))
    network = replace(network, costs=network.costs.plus(3 * lengths), lengths=lengths, zones=zones)
    result = omo.solve(network)
    matrices, is_open = omo.compute_skims(result).matrices, network.open_links
    ends = (network.tail[is_open], network.head[is_open])
    expected = compute_dijkstra_table(*ends, network.closed, network.costs(result.x)[is_open])
    np.fill_diagonal(expected, 0)
    assert np.allclose(matrices["cost"], expected)
    assert np.allclose(matrices["time"] + 3 * matrices["distance"], expected)


def make_bypass():
    """Link 0 is short and tolled, link 1 is long and free, and link 2 follows both."""
    costs = omo.LinkCosts.polynomial([[1, 0], [5, 0], [2, 0]])
    data = {"lengths": [10, 30, 7], "tolls": [1, 0, 0]}
    network = omo.Network(
        ["a", "b", "c"], [0, 0, 1], [1, 1, 2], costs, [0, 1], [2, 2], [6, 4], **data
    )
    return network.with_classes(
        [TrafficClass("car", toll_factor=2), TrafficClass("truck", pce=2, banned_links=[0])]
    )


def test_each_class_has_its_own_skims():
    matrices = omo.compute_skims(omo.solve(make_bypass())).matrices
    assert {name: matrix[0, 2] for name, matrix in matrices.items()} == {
        **{"time_car": 3, "distance_car": 17, "cost_car": 5},
        **{"time_truck": 7, "distance_truck": 37, "cost_truck": 7},
    }


def test_skims_include_turn_penalties():
    network = omo.load("braess").network.with_turns({("start", "north", "south"): np.inf})
    assert omo.compute_skims(omo.solve(network)).matrices["time"][0, 1] == pytest.approx(83)


def test_skims_of_run_use_last_play():
    run = omo.play(omo.load("braess"), rounds=3)
    assert omo.compute_skims(run).matrices["cost"][0, 1] == run.tables()["od"]["cost"][0]


def test_select_link_counts_each_trip_once():
    result = omo.solve(omo.load("braess"))
    selection = omo.analyze_select_link(result, [("start", "north"), ("north", "south")])
    table = result.link_table().assign(selected=selection.flow).set_index(["from", "to"])
    assert table["selected"].to_dict() == pytest.approx(
        {
            **{("start", "north"): 4, ("north", "end"): 2, ("north", "south"): 2},
            **{("start", "south"): 0, ("south", "end"): 2},
        }
    )
    assert selection.od.values.tolist() == [["start", "end", 6, pytest.approx(4)]]


def test_select_link_lists_vehicles_by_class():
    selection = omo.analyze_select_link(omo.solve(make_bypass()), [1])
    assert selection.flow.tolist() == [0, 12, 12]
    assert selection.od.values.tolist() == [["a", "c", 6, 6, "truck"]]


@pytest.mark.parametrize("suffix", ["csv", "omx"])
def test_solve_command_writes_skims_and_selection(run_cli, tmp_path, suffix):
    options = ("--skims", suffix, "--select-link", "north,south", "--out", "results")
    assert run_cli("solve", "braess", *options).status == 0
    path = tmp_path / "results" / f"skims.{suffix}"
    if suffix == "csv":
        assert read_sheet(path)["cost"].tolist() == pytest.approx([0, 92, np.inf, 0])
    else:
        with h5py.File(path) as file:
            assert file["data/cost"][0].tolist() == pytest.approx([0, 92])
            assert file["lookup/zone"].asstr()[()].tolist() == ["start", "end"]
            assert file.attrs["SHAPE"].tolist() == [2, 2]
    assert read_sheet(path.with_name("links.csv"))["selected_flow"].sum() == pytest.approx(6)
    assert "Selected links" in path.with_name("report.html").read_text(encoding="utf-8")
    assert run_cli("solve", "pigou", "--out", "results", "--overwrite").status == 0
    assert not path.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("braess", "--skims", "csv"), "--skims requires a road network, and --out"),
        (("cournot", "--skims", "csv", "--out", "x"), "requires a road network"),
        (("braess", "--skims", "xls", "--out", "x"), "must be csv or omx, got 'xls'"),
        (("braess", "--select-link", "north,start", "--out", "x"), "not a link of"),
    ],
)
def test_invalid_option_fails_before_solving(run_cli, tmp_path, arguments, message):
    result = run_cli("solve", *arguments)
    assert (result.status, message in result.err, list(tmp_path.iterdir())) == (2, True, [])


def test_result_without_roads_raises():
    result = omo.solve(omo.load("cournot"))
    for compute in (omo.compute_skims, lambda result: omo.analyze_select_link(result, [0])):
        with pytest.raises(omo.InputError, match="result must come from solve"):
            compute(result)
