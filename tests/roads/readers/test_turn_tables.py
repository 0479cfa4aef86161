import pytest
from support.road_files import read_tables

import omo_agents as omo
from omo_agents import InputError
from omo_agents.roads.classes import TrafficClass

# From 1 to 2: directly through 3 at cost 2, or through 3 and 4 at cost 5.
FILES = {
    "link": "link_id,from_node_id,to_node_id,a0,allowed_uses\n"
    "a,1,3,1,\nb,3,2,1,\nc,3,4,2,\nd,4,2,2,\ne,3,2,1,walk\n",
    "demand": "o,d,trips\n1,2,1\n",
}
MOVEMENT = "mvmt_id,node_id,ib_link_id,ob_link_id,type,penalty\n1,3,a,c,thru,\n"
UNTYPED = "mvmt_id,ib_link_id,ob_link_id,penalty\n1,a,b,60\n"


@pytest.mark.parametrize(
    ("files", "options", "cost"),
    [
        ({"movement": MOVEMENT + "2,3,a,b,left,90\n"}, {}, 3.5),
        ({"movement": MOVEMENT + "2,3,a,b,left,90\n3,3,a,b,left,30\n"}, {}, 2.5),
        ({"movement": MOVEMENT + "2,3,a,e,left,0\n"}, {}, 5),
        ({"movement": MOVEMENT}, {"unlisted_turns": "allow"}, 2),
        ({"movement": MOVEMENT}, {"ignore": "movement.csv"}, 2),
        ({"movement": UNTYPED}, {"unlisted_turns": "allow"}, 3),
        ({"turns": "from_link,to_link,penalty\na,b,1.25\n"}, {}, 3.25),
        ({"turns": "from_link,to_link,penalty (s)\na,b,30\n"}, {}, 2.5),
        ({"turns": "from_node,via_node,to_node,penalty\n1,3,2,banned\n"}, {}, 5),
        ({"turns": "from,via,to,penalty,banned\n1,3,2,,yes\n1,3,4,,\n"}, {}, 5),
        ({"turn_bans": "from,via,to\n1,3,2\n"}, {}, 5),
        ({"turn_restrictions": "from_node,via_node,to_node,penalty,modes\n1,3,2,,ct\n"}, {}, 5),
        ({"turn_restrictions": "from_node,via_node,to_node,penalty,modes\n1,3,2,,t\n"}, {}, 2),
        ({"turn_restrictions": "from,via,to,modes\n1,3,2,truck\n"}, {}, 2),
        ({"turn_bans": "from,via,to,class\n1,3,2,truck\n"}, {}, 2),
        (
            {"turn_bans": "from,via,to,class\n1,3,2,truck\n"},
            {"classes": [TrafficClass("car"), TrafficClass("truck")]},
            7,
        ),
        ({"turns": "from,via,to,penalty,period\n1,3,2,1,am\n1,3,2,2,pm\n"}, {"period": "am"}, 3),
    ],
)
def test_turn_tables_change_route_cost(tmp_path, files, options, cost):
    network = read_tables(tmp_path, FILES | files, **options)
    assert omo.solve(network).total_cost == pytest.approx(cost)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"movement": UNTYPED}, "omits the turn .* set unlisted_turns"),
        (
            {"turns": "from_link,to_link,penalty\na,d,1\n"},
            "line 2: to_link is 'd'; the links have no such turn",
        ),
        ({"turns": "from,via,to,penalty\n1,3,2,-1\n"}, "line 2: penalty is '-1'"),
        ({"turns": "from,via,to,penalty\n1,3,2,\n"}, "write a time, or inf"),
        ({"turn_counts": "from,via,to,count\n1,3,2,9\n"}, "no penalty or banned column"),
        ({"turn_bans": "from,via,to\n1,3,2\n1,3,4\n"}, "demand.csv, line 2: no route from 1 to 2"),
        ({"turns": "x,y\n1,2\n"}, "turns.csv has no header line"),
        ({"link": "id,from,to,a0\na,1,3,1\nb,3,2,1\n", "movement": UNTYPED}, "set time_unit"),
    ],
)
def test_invalid_turn_tables_raise(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_tables(tmp_path, FILES | files)


def test_turn_restrictions_apply_by_class(tmp_path):
    turns = {"turns": "from,via,to,penalty,allowed_uses\n1,3,2,inf,truck\n1,3,2,0.5,auto\n"}
    classes = [TrafficClass("car"), TrafficClass("truck", uses="truck")]
    network = read_tables(tmp_path, FILES | turns, classes=classes)
    assert [omo.solve(view).total_cost for view in network.class_networks] == [2.5, 5]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"turn_restrictions": "from,via,to,restriction\n1,3,2,only_left_turn\n"}, "mandatory"),
        ({"bangkok_turns": "from,via,to,penalty\n1,3,2,\n"}, "write a time"),
        ({"turns": "from,via,to,penalty,period\n1,3,2,1,am\n1,3,2,2,pm\n"}, "periods am, pm"),
    ],
)
def test_turn_rows_with_another_meaning_raise(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_tables(tmp_path, FILES | files)
