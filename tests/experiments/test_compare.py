"""Comparisons of results in memory and on disk."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.reports import SPECIAL_NAMES, Page, make_named_game, read_page

import omo_agents as omo
from omo_agents.reporting.charts import build_charts


def remove_shortcut(network):
    is_kept = (network.nodes[network.tail] != "north") | (network.nodes[network.head] != "south")
    free_flow, slope = network.costs.compute_value_and_derivative(np.zeros(len(is_kept)))
    costs = omo.LinkCosts.polynomial(np.c_[free_flow, slope][is_kept])
    return replace(network, tail=network.tail[is_kept], head=network.head[is_kept], costs=costs)


def test_new_link_is_compared_with_zero_flow():
    network = omo.load("braess").network
    comparison = omo.compare_results(omo.solve(remove_shortcut(network)), omo.solve(network))
    links = comparison.tables["links"].set_index(["from", "to"])
    assert links["flow_difference"].to_dict() == pytest.approx(
        {
            **{("start", "north"): 1, ("north", "end"): -1, ("north", "south"): 2},
            **{("start", "south"): -1, ("south", "end"): 1},
        }
    )
    assert comparison.tables["od"]["cost_difference"].tolist() == pytest.approx([9])
    assert comparison.summary["conclusion"] == "Vehicle time is 54 (10.8%) higher in B than in A."
    assert comparison.summary["warnings"] == ["The table links has 1 row that only one result has."]
    road_map = build_charts(comparison.summary, comparison.tables)[0]
    link_counts = dict.fromkeys(road_map.legend.values(), 0)
    for layer in road_map.layers:
        link_counts[layer.color] += np.isnan(layer.vertices[:, 0]).sum()
    assert list(link_counts.values()) == [0, 2, 3]


def test_new_toll_and_unassigned_trips_are_compared_with_zero(run_cli, tmp_path):
    (tmp_path / "town").mkdir()
    (tmp_path / "town/od.csv").write_text("origin,destination,demand\na,b,10\nb,a,4\n")
    for name, rows in {"a": "\na,b,1,9\nb,a,5,9", "b": ",toll\na,b,1,9,2\nb,a,inf,9,0"}.items():
        (tmp_path / "town/links.csv").write_text(f"from,to,free_flow_time,capacity{rows}\n")
        options = ("--toll-factor", "1") if name == "b" else ()
        run_cli("solve", "town", "--set", "network.skip_unreachable=true", *options, "--out", name)
    summary = omo.compare_results("a", "b").summary
    assert summary["metrics"]["revenue"]["difference"] == 20
    assert summary["metrics"]["unassigned_trips"]["difference"] == 4
    assert "B leaves 4 trips unassigned" in summary["warnings"][0]


def test_class_is_not_matched_with_all_traffic():
    network = omo.load("braess").network
    classes = [omo.TrafficClass(name, demand_scale=0.5) for name in ("app", "other")]
    od = omo.compare_results(*map(omo.solve, (network, network.with_classes(classes)))).tables["od"]
    assert od.set_index("class")["demand_difference"].to_dict() == {"app": 3, "other": 3, "": -6}


def test_pair_selected_in_one_result_is_compared_with_zero(run_cli, without_report):
    for name, link in (("a", "1,2"), ("b", "2,1")):
        run_cli("solve", "grid-city", "--select-link", link, "--out", name)
    table = omo.compare_results("a", "b").tables["selected_od"]
    assert "demand_difference" not in table
    assert (table["selected_demand_a"] == 0).any() and table.notna().all(axis=None)


def test_parallel_links_match_in_order():
    network = omo.load("pigou").network
    results = [omo.solve(network, objective=objective) for objective in ("user", "system")]
    differences = omo.compare_results(*results).tables["links"]["flow_difference"]
    assert differences.tolist() == pytest.approx((results[1].x - results[0].x).tolist())


def test_runs_have_a_curve_each_and_names_stay_text():
    runs = [omo.play(make_named_game(), rounds=rounds) for rounds in (7, 30)]
    comparison = omo.compare_results(*runs)
    regret = build_charts(comparison.summary, comparison.tables)[0]
    assert [(c.rounds[-1], c.y[-1]) for c in regret.curves] == [(r.rounds, r.regret) for r in runs]
    page = Page(comparison._repr_html_())
    assert set(SPECIAL_NAMES) <= set(page.texts["td"]) and not page.find_all("script")


def test_compare_command_writes_page_that_report_rebuilds(run_cli, tmp_path):
    run_cli("solve", "braess", "--out", "a")
    run_cli("solve", "braess", "--objective", "system", "--out", "b")
    result = run_cli("compare", "a", "b", "--out", "c", "--json")
    assert json.loads(result.out)["metrics"]["total_cost"]["difference"] == pytest.approx(-54)
    assert "Change in flow" in read_page(tmp_path / "c").texts["b"]
    expected = (tmp_path / "c" / "report.html").read_bytes()
    assert run_cli("report", "c").status == 0
    assert (tmp_path / "c" / "report.html").read_bytes() == expected
    assert "lower in B" in run_cli("compare", "a", "b").out
    for arguments, message in [
        (("a", "b", "--out", "a", "--overwrite"), "one of the compared results"),
        (("a", "b", "--out", "c"), "--overwrite"),
        (("a", "c"), "compare runs or solves"),
        (("a", "missing"), "not a directory"),
    ]:
        result = run_cli("compare", *arguments)
        assert (result.status, message in result.err) == (2, True)


def test_incomparable_results_raise():
    network = omo.load("braess").network
    with pytest.raises(omo.InputError, match="on a road network"):
        omo.compare_results(omo.solve(network), omo.solve(omo.load("cournot")))
    with pytest.raises(omo.InputError, match="same units"):
        omo.compare_results(*(omo.solve(replace(network, time_unit=unit)) for unit in ("s", "min")))
