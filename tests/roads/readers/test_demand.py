import numpy as np
import pytest
from support.road_files import get_pairs, read_tables

import omo_agents as omo
from omo_agents import InputError
from omo_agents.roads.classes import TrafficClass

LINKS = "from,to,a0\n1,2,10\n2,1,10\n3,2,1\n"
BY_PERIOD = "o,d,period,mode,trips\n1,2,AM,car,1\n1,2,PM,car,2\n1,2,PM,van,4\n"


@pytest.fixture
def read_demand(tmp_path):
    return lambda text, **options: read_tables(
        tmp_path, {"links": LINKS, "demand": text}, **options
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (BY_PERIOD, {"period": "am"}, 1),
        (BY_PERIOD, {"period": "PM", "demand_filter": {"mode": "van"}}, 4),
        (BY_PERIOD, {"period": "PM", "demand_filter": {"mode": ["van", "car"]}}, 6),
        (BY_PERIOD, {"ignore": ["period", "mode"], "demand_scale": 2}, 14),
        ("o,d,cars,vans\n1,2,3,4\n", {"demand_column": "vans"}, 4),
        ("o_zone_id,d_zone_id,volume\n1,2,3\n2,1,\n", {}, 3),
        ("agent_id,o,d,trips\n1,1,2,1\n2,1,2,1\n", {}, 2),
        ("zone,1,2,Total\n1,0,9,9\n2,0,0,0\nTotal,0,9,9\n", {}, 9),
    ],
)
def test_rows_and_columns_are_selected(read_demand, text, options, expected):
    assert get_pairs(read_demand(text, **options)) == {(1, 2): expected}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BY_PERIOD, {}, r"line 3: period is 'PM'.*choose one with period"),
        (BY_PERIOD, {"period": "PM"}, r"line 4: mode is 'van'.*demand_filter.mode"),
        ("o,d,trips\n1,2,5\n", {"period": "AM"}, "have such a period"),
        (BY_PERIOD, {"period": "night"}, "choose from am, pm"),
        ("o,d,year,trips\n1,2,2030,1\n1,2,2040,2\n", {}, "demand_filter.year"),
        ("o,d,cars,vans\n1,2,3,4\n", {}, "set demand_column"),
        ("zone,1,2\n1,0,90\n2,0,0\nTotal,0,7\n", {}, "row 'Total' seems to hold totals"),
        ("o,d,trips\n1,2,5\n1,3,1\n", {}, "line 3: no route.*skip_unreachable"),
        ("o,d,trips\n1,3,1\n", {"skip_unreachable": True}, "line 2: no route"),
    ],
)
def test_ambiguous_demand_raises(read_demand, text, options, message):
    with pytest.raises(InputError, match=message):
        read_demand(text, **options)


def test_skip_unreachable_lists_trips(read_demand):
    network = read_demand("o,d,trips\n1,2,5\n1,3,1\n9,2,2\n", skip_unreachable=True)
    assert get_pairs(network) == {(1, 2): 5}
    rows = set(zip(*(column.tolist() for column in network.unassigned.values()), strict=True))
    assert rows == {(1, 3, 1, "no route"), (9, 2, 2, "unknown id")}
    assert "3 trips in 2 O/D pairs" in network.notes[-1]


def test_skip_unreachable_applies_by_class(read_demand):
    classes = [TrafficClass("car"), TrafficClass("van", banned_links=[(3, 2)], demand_scale=0.5)]
    text = "o,d,trips\n1,2,6\n3,2,4\n"
    with pytest.raises(InputError, match="line 3: class van: no route from 3 to 2"):
        read_demand(text, classes=classes)
    network = read_demand(text, classes=classes, skip_unreachable=True)
    assert get_pairs(network) == {(1, 2): 9, (3, 2): 4}
    assert (network.unassigned["class"], network.unassigned["demand"]) == (["van"], [2])


def test_class_names_select_rows(read_demand):
    network = read_demand(BY_PERIOD, period="PM", classes=map(TrafficClass, ("van", "car")))
    assert [entry.demand[0] for entry in network.classes] == [4, 2]


def test_omx_matrices_by_class_with_nan_cells(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "trips.omx", "w") as file:
        file["data/a"], file["data/b"] = [[np.nan, 7], [3, np.nan]], [[0, 1], [0, 0]]
    classes = [TrafficClass("car", demand_column="a"), TrafficClass("van", demand_column="b")]
    network = read_tables(tmp_path, {"links": LINKS}, classes=classes)
    assert [entry.demand.tolist() for entry in network.classes] == [[7, 3], [1]]


ONE_LINK = {"links": "from,to,a0,a1\na,b,1,1\n", "demand": "o,d,trips\na,b,4\n"}
LINKS_BY_PERIOD = {"links": "from,to,a0,period\na,b,5,am\na,b,2,pm\n"}
CAR_AND_TRUCK = {"classes": [omo.TrafficClass("car"), omo.TrafficClass("truck")]}


@pytest.mark.parametrize(
    ("files", "options", "total_cost"),
    [
        (LINKS_BY_PERIOD, {"period": "am"}, 20),
        ({"links": "from,to,a0,mode\na,b,5,car\na,b,2,walk\n"}, {}, 20),
        ({"links": "from,to,a0,closed\na,b,5,no\na,b,2,yes\n"}, {}, 20),
        ({}, {"period_hours": 2}, 12),
        ({"demand": "o,d,car,truck,total\na,b,3,1,4\n"}, CAR_AND_TRUCK, 20),
        (
            {"links": "from,to,a0\na,c,1\nc,b,1\na,b,5\n", "nodes": "node,closed\nc,1\n"},
            {"ignore": "closed"},
            8,
        ),
    ],
)
def test_columns_and_options_that_change_costs_apply(tmp_path, files, options, total_cost):
    network = read_tables(tmp_path, ONE_LINK | files, **options)
    assert omo.solve(network).total_cost == pytest.approx(total_cost)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (LINKS_BY_PERIOD, {}, "periods am, pm"),
        ({"links": "from,to,a0,direction\na,b,5,both\n"}, {}, "two_way"),
        ({"demand": "o,d,mode_id,trips\na,b,1,3\na,b,2,1\n"}, {}, "several values of mode_id"),
        ({"demand": "o,d,mode,trips\na,b,car,3\n"}, CAR_AND_TRUCK, "no row whose mode is 'truck'"),
    ],
)
def test_ambiguous_columns_raise(tmp_path, files, options, message):
    with pytest.raises(omo.InputError, match=message):
        read_tables(tmp_path, ONE_LINK | files, **options)
