"""Each tool's columns and side files are applied, or rejected with an option to set."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from support.road_files import get_links, get_pairs, read_tables

import omo_agents as omo
from omo_agents import InputError

TRIPS = "o_zone_id,d_zone_id,volume\n1,2,100\n"
GMNS = "link_id,from_node_id,to_node_id,"
# Two nodes 1,000 m apart.
NODES = "node_id,x_coord,y_coord\n1,11.5,48.1\n2,11.5,48.108993\n"


@pytest.fixture
def read_files(tmp_path):
    return lambda files, **options: read_tables(tmp_path, {"demand": TRIPS} | files, **options)


def make_length_table(length, speed, headers="length,free_speed"):
    return f"{GMNS}{headers},capacity\n1,1,2,{length},{speed},900\n"


@pytest.mark.parametrize(
    ("files", "options", "minutes"),
    [
        ({"link": make_length_table(1, 30), "node": NODES}, {}, 2),
        ({"link": make_length_table(1000, 30), "node": NODES}, {}, 2),
        ({"link": make_length_table(1000, 30)}, {"length_unit": "m"}, 2),
        ({"link": make_length_table(1000, 10)}, {"length_unit": "m", "speed_unit": "m/s"}, 5 / 3),
        ({"link": make_length_table(2640, 30, "length (ft),speed_mph")}, {}, 1),
        ({"link": make_length_table(2, 30, "vdf_length_mi,vdf_free_speed_mph")}, {}, 4),
        ({"link": make_length_table(500, 30)}, {"check_units": False}, 1000),
        ({"link": make_length_table(1, "")}, {"default_speed": 20}, 3),
        ({"link": make_length_table(1, 30)}, {"time_unit": "s"}, 120),
        (
            {"link": make_length_table(2640, 30), "config": "long_length,speed\nmile,mph\n"},
            {"length_unit": "ft"},
            1,
        ),
    ],
)
def test_time_follows_units(read_files, files, options, minutes):
    assert read_files(files, **options).costs(0) == pytest.approx([minutes])


MILES = {"config": "long_length,speed\nmile,mph\n"}
PROJECTED = {"node": "node_id,x_coord,y_coord\n1,1500000,1000000\n2,1500020,1000000\n"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"link": make_length_table(500, 30)}, "1,000 minutes; set length_unit"),
        ({"link": make_length_table(3281, 30), "node": NODES} | MILES, 'length_unit="ft"'),
        ({"link": make_length_table(1, 30), "node": NODES} | MILES, 'length_unit="km"'),
        ({"link": make_length_table(20, 30), "node": NODES}, "times as long.*length_unit"),
        ({"link": make_length_table(20, 30)} | PROJECTED, "projected coordinates"),
        (
            {"link": f"{GMNS}VDF_fftt,capacity\n1,1,2,72,900\n", "node": NODES},
            "0.833 km/h.*time_unit",
        ),
        ({"link": make_length_table(1, "")}, "free_speed is empty.*default_speed"),
    ],
)
def test_implausible_units_raise(read_files, files, message):
    with pytest.raises(InputError, match=message):
        read_files(files)


def test_implausible_lengths_that_no_cost_needs_are_dropped(read_files):
    files = {"link": f"{GMNS}VDF_fftt,length,capacity\n1,1,2,1,3281,900\n", "node": NODES} | MILES
    assert read_files(files).lengths is None
    with pytest.raises(InputError, match='length_unit="ft"'):
        read_files(files, distance_factor=1)


def test_osm2gmns_has_metres_and_total_capacity(read_files):
    link = (
        f"{GMNS}osm_way_id,directed,length,facility_type,free_speed,lanes,capacity,allowed_uses\n"
        "1,1,2,7,1,500,secondary,60,2,3200,auto\n"
    )
    network = read_files({"link": link})
    assert (network.costs(0)[0], network.costs.capacity[0]) == (0.5, 3200)


def test_defaults_by_link_type(read_files):
    link = (
        f"{GMNS}facility_type,length,free_speed,lanes,capacity\n"
        "1,1,2,primary,1,,2,\n2,1,2,lane,1,,,\n3,1,2,lane,1,60,1,50\n4,1,2,rail,1,,,\n"
    )
    speeds, capacities = {"primary": 30, "other": 20}, {"primary": 900, "lane": 400}
    network = read_files({"link": link}, default_speed=speeds, default_capacity=capacities)
    assert network.costs(0).tolist() == [2, 3, 1]
    assert network.costs.capacity.tolist() == [1800, 400, 50]
    with pytest.raises(InputError, match=r"line 3: facility_type is 'lane'.*default_capacity"):
        read_files({}, default_speed=speeds, default_capacity={"primary": 900})


def test_capacity_header_may_say_per_lane(read_files):
    network = read_files({"links": "from,to,time,Capacity (veh/h/lane),lanes\n1,2,1,900,3\n"})
    assert network.costs.capacity == [2700]


def test_class_toll_column_falls_back_to_general_toll(read_files):
    files = {"links": "from,to,a0,toll,toll_truck\n1,2,1,2,5\n1,2,1,3,\n"}
    network = read_files(files, toll_factor=1, classes=map(omo.TrafficClass, ("car", "truck")))
    assert [member.costs(0).tolist() for member in network.class_networks] == [[3, 4], [6, 4]]


def test_zero_lanes_close_a_link(read_files):
    link = f"{GMNS}VDF_fftt,lanes,capacity,VDF_cap\n1,1,2,9,1,900,\n2,1,2,1,0,900,\n3,1,2,5,0,,70\n"
    assert read_files({"link": link}).open_links.tolist() == [True, False, True]


def test_dtalite_period_preload_peak_load_factor_and_toll(read_files):
    link = f"{GMNS}vdf_fftt,lanes,capacity,vdf_alpha,vdf_beta,VDF_preload1,vdf_plf,toll_sov\n"
    files = {
        "link": link + "1,1,2,10,2,100,1,1,200,0.5,3\n",
        "settings": "demand_period_starting_hours,demand_period_ending_hours\n7,10\n",
        "mode_type": "mode_type,vot,pce,demand_file\nsov,30,1,demand.csv\n",
    }
    assert read_files(files).costs(100) == pytest.approx([10 * (1 + 300 / 300) + 2 * 3])
    assert read_files({}, period_hours=1, toll_factor=0).costs(100) == pytest.approx([40])


def test_dtalite_mode_types_become_classes(read_files):
    files = {
        "link": f"{GMNS}a0,allowed_use,toll_trk\n1,1,2,1,sov,\n2,1,2,5,sov;trk,2\n",
        "demand_trk": "o_zone_id,d_zone_id,volume\n1,2,10\n",
        "mode_type": "mode_type,vot,pce,demand_file\nsov,10,1,demand.csv\n"
        "trk,60,2,demand_trk.csv\n",
    }
    cars, trucks = read_files(files).class_networks
    assert (cars.costs(0).tolist(), cars.demand[0]) == ([1, 5], 100)
    assert (trucks.open_links.tolist(), trucks.costs(0)[1], trucks.demand[0]) == ([0, 1], 7, 20)


@pytest.mark.parametrize(
    ("files", "message", "options", "cost"),
    [
        (
            {"link": f"{GMNS}VDF_fftt1,VDF_fftt2,capacity\n1,1,2,3,4,900\n"},
            "periods 1, 2; set period",
            {"period": 2},
            4,
        ),
        (
            {"link": f"{GMNS}a0,vdf_type\n1,1,2,3,7\n"},
            r'ignore=\["vdf_type"\]',
            {"ignore": "vdf_type"},
            3,
        ),
        (
            {"link": f"{GMNS}a0,allowed_uses\n1,1,2,3,lov\n"},
            "whether that includes cars",
            {"uses": "lov"},
            3,
        ),
        (
            {
                "link": make_length_table(1, 30),
                "link_tod": "link_id,timeday_id,free_speed\n1,AM,10\n1,PM,20\n",
            },
            "set period to one of am, pm",
            {"period": "PM"},
            3,
        ),
        (
            {"link": f"{GMNS}a0\n1,1,2,3\n", "movement_tod": "mvmt_id,penalty\n1,5\n"},
            "time of day",
            {"ignore": ["movement_tod.csv"]},
            3,
        ),
        (
            {
                "link": f"{GMNS}a0\n1,1,2,3\n",
                "settings.yml": "special_event:\n  name: a\n  enable: true\n",
            },
            "special_event",
            {"ignore": ["settings.yml"]},
            3,
        ),
        (
            {"link": f"{GMNS}a0,dir_flag\n1,2,1,3,0\n"},
            "add_reverse_links",
            {"add_reverse_links": True},
            3,
        ),
        (
            {"link": "from,to,a0,dir\n2,1,3,0\n"},
            'format="aequilibrae"',
            {"format": "aequilibrae"},
            3,
        ),
        (
            {"link": "from,to,a0,oneway\n1,2,3,no\n2,1,3,no\n2,3,3,no\n"},
            "line 4: oneway",
            {"add_reverse_links": False},
            3,
        ),
    ],
)
def test_ambiguous_links_raise_until_named_option_is_set(read_files, files, message, options, cost):
    with pytest.raises(InputError, match=message):
        read_files(files)
    assert read_files(files, **options).costs(0)[0] == cost


def test_aequilibrae_directions_modes_and_directional_columns(read_files):
    link = (
        "link_id,a_node,b_node,direction,modes,"
        "travel_time_ab,travel_time_ba,capacity_ab,capacity_ba\n"
        "1,2,1,0,ct,3,4,10,20\n2,1,2,-1,c,,5,,30\n3,1,2,1,wb,1,,40,\n4,1,2,1,cw,6,,50,\n"
    )
    network = read_files({"links": link})
    assert get_links(network) == [(2, 1), (2, 1), (1, 2), (1, 2)]
    assert network.costs(0).tolist() == [3, 5, 6, 4]
    assert network.costs.capacity.tolist() == [10, 30, 50, 20]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("2,1,no\n1,2,yes\n", [(2, 1), (1, 2), (1, 2)]),
        ("2,1,False\n1,2,False\n", [(2, 1), (1, 2)]),
        ("2,1,-1\n", [(1, 2)]),
    ],
)
def test_oneway_column(read_files, rows, expected):
    link = "from,to,oneway,a0\n" + rows.replace("\n", ",1\n")
    assert get_links(read_files({"links": link})) == expected


def test_aequilibrae_mode_letters_are_case_sensitive(read_files):
    files = {
        "links": "link_id,a_node,b_node,modes,a0\n1,1,2,cT,1\n2,1,2,tc,1\n3,1,2,M,1\n",
        "nodes": "node_id,osm_id,is_centroid\n1,77,1\n2,78,0\n",
    }
    assert read_files(files).link_ids.tolist() == [1, 2]
    assert read_files(files, uses="T").link_ids.tolist() == [1]


def test_osm_id_column_does_not_imply_osmnx(read_files):
    network = read_files({"links": "from,to,osm_id,length,oneway,a0\n2,1,77,5,no,1\n"})
    assert get_links(network) == [(2, 1), (1, 2)]


def test_uses_expand_groups_and_exclude_other_modes(read_files):
    uses = ["auto", "pedestrian", "bicycle", "motor", "", '"bus,hov2"', "active"]
    files = {
        "link": f"{GMNS}a0,allowed_uses\n"
        + "".join(f"{i},1,2,1,{u}\n" for i, u in enumerate(uses)),
        "use_group": 'use_group,uses\nmotor,"private_cars,bus"\nprivate_cars,sov\nactive,walk\n',
    }
    assert read_files(files).link_ids.tolist() == [0, 3, 4]
    assert read_files({}, uses=["bus"]).link_ids.tolist() == [3, 4, 5]


def make_osmnx_graph():
    graph = nx.MultiDiGraph(crs="epsg:4326")
    graph.add_nodes_from([(1, {"x": 11.5, "y": 48.1}), (2, {"x": 11.5, "y": 48.108993})])
    street = {"osmid": 5, "length": 1000.0, "oneway": False, "highway": "primary"}
    graph.add_edges_from([(1, 2), (2, 1)], **street, lanes=["4", "6"], maxspeed=["40", "60"])
    graph.add_edge(1, 2, **street | {"highway": ["footway", "steps"]})
    graph.add_edge(1, 2, **street, access="private")
    graph.add_edge(1, 2, **street | {"oneway": True}, lanes="3", maxspeed="25 mph")
    return graph


def test_osmnx_graph_and_frames():
    graph = make_osmnx_graph()
    edges = nx.to_pandas_edgelist(graph, "u", "v", edge_key="key").set_index(["u", "v", "key"])
    nodes = pd.DataFrame.from_dict(dict(graph.nodes.data()), "index").rename_axis("osmid")
    from_frames = omo.network_from_frames(edges, {(1, 2): 5}, nodes, default_capacity=100)
    for network in (omo.network_from_graph(graph, {(1, 2): 5}, default_capacity=100), from_frames):
        assert get_links(network) == [(1, 2), (1, 2), (2, 1)]
        assert network.costs(0) == pytest.approx([72, 3600 / 25 / 1.609344, 72])
        assert network.costs.capacity.tolist() == [200, 300, 200]
        assert (network.length_unit, network.time_unit, network.is_geographic) == ("m", "s", True)
    assert from_frames.link_ids.tolist() == ["1-2-0", "1-2-3", "2-1-0"]


def test_geometry_follows_each_link_and_supplies_coordinates(read_files):
    link = f"{GMNS}a0,directed,dir_flag,geometry_id\n1,1,2,1,0,1,a\n2,1,2,1,1,-1,b\n3,1,2,1,,,\n"
    shapes = 'geometry_id,geometry\na,"LINESTRING (0 0,1 5,2 0)"\nb,"LINESTRING Z(2 0 9,0 0 9)"\n'
    network = read_files({"link": link, "geometry": shapes})
    lines = np.split(network.geometry.vertices[:, 0], network.geometry.offsets[1:-1])
    assert [line.tolist() for line in lines] == [[0, 1, 2], [0, 2], [], [2, 1, 0]]
    assert network.coordinates.tolist() == [[0, 0], [2, 0]]


SHORTCUT_THROUGH_ZONE = {
    "link": f"{GMNS}a0\n1,1,4,0\n2,4,5,10\n3,5,2,0\n4,4,3,0\n5,3,5,0.5\n",
    "node": "node_id,zone_id\n1,1\n2,2\n3,3\n4,\n5,0\n",
}


@pytest.mark.parametrize(
    ("changes", "options", "cost"),
    [
        ({}, {}, 10),
        ({}, {"close_centroids": False}, 0.5),
        ({}, {"first_through_node": 3}, 0.5),
        ({"node": "node_id,zone_id\n1,1\n2,2\n3,3\n4,4\n5,5\n"}, {}, 0.5),
    ],
)
def test_numbered_centroids_are_closed(read_files, changes, options, cost):
    assert (
        omo.solve(read_files(SHORTCUT_THROUGH_ZONE | changes, **options)).total_cost == 100 * cost
    )


def test_zone_table_lists_activity_nodes(read_files):
    files = {
        "link": f"{GMNS}a0\n1,1,2,1\n2,2,3,4\n3,3,4,7\n",
        "zone": "zone_id,activity_nodes\n1,2;3\n2,4\n",
    }
    assert omo.solve(read_files(files)).total_cost == 700
    assert get_pairs(read_files({"zone": "zone_id,boundary\n1,POLYGON\n"})) == {(1, 2): 100}


def test_demand_ids_that_are_nodes_need_the_option(read_files):
    files = {
        "link": f"{GMNS}a0\n1,1,2,1\n2,3,2,1\n",
        "node": "node_id,zone_id\n1,2\n2,1\n3,1\n",
        "demand": TRIPS + "3,2,5\n",
    }
    with pytest.raises(InputError, match=r'line 3: o_zone_id is \'3\'.*demand_ids="node"'):
        read_files(files)
    assert get_pairs(read_files(files, demand_ids="node")) == {(1, 2): 100, (3, 2): 5}


def test_result_files_of_other_tools_are_skipped(read_files):
    results = dict.fromkeys(("inaccessible_od", "od_performance", "zone_accessibility"), "o,d\n")
    assert get_pairs(read_files({"net.dat": "origin\tdest\ta0\n1\t2\t1\n"} | results)) == {
        (1, 2): 100
    }


def test_negative_toll_is_a_subsidy(read_files):
    files = {"links": "from,to,a0,toll\n1,2,10,-1\n"}
    assert read_files(files, toll_factor=1).costs(0) == [9]
    with pytest.raises(InputError, match=r"links.csv: the link from 1 to 2 costs -10"):
        read_files(files, toll_factor=20)


def test_unknown_option_suggests_a_name(read_files):
    with pytest.raises(InputError, match="did you mean 'length_unit'"):
        read_files({}, length_units="m")


def test_gmns_plus_anaheim_has_reference_flows(external_data_directory):
    directory = external_data_directory / "gmns" / "gmns_plus_anaheim"
    equilibrium = omo.solve(omo.read_network(directory), 1e-11)
    assert equilibrium.objective == pytest.approx(1_286_032.171, abs=1e-3)
    assert equilibrium.x == pytest.approx(pd.read_csv(directory / "link.csv").ref_volume, abs=0.1)


def test_lima_loads_with_the_options_that_errors_name(external_data_directory):
    directory = external_data_directory / "gmns" / "lima"
    with pytest.raises(InputError, match='length_unit="ft"'):
        omo.read_network(directory)
    with pytest.raises(InputError, match='demand_ids="node"'):
        omo.read_network(directory, length_unit="ft")
    network = omo.read_network(directory, length_unit="ft", demand_ids="node")
    assert network.costs(0)[0] == pytest.approx(277 / 5280 / 25 * 60)


@pytest.mark.parametrize(
    ("name", "trip", "first_time", "link_count"),
    [
        ("west_oakland_osm2gmns", "1,2", 0.279, 60),
        ("west_oakland_osmnx", "53055512,53027353", None, 94 - 28 - 2 - 2),
        ("path4gmns_asu", "1,2", 60 * 0.0473 / 29, None),
    ],
)
def test_openstreetmap_exports_load(
    external_data_directory, tmp_path, name, trip, first_time, link_count
):
    (demand := tmp_path / "demand.csv").write_text(f"origin,destination,demand\n{trip},10\n")
    network = omo.read_network(
        external_data_directory / "gmns" / name, demand=demand, default_capacity=900
    )
    assert first_time is None or network.costs(0)[0] == pytest.approx(first_time, rel=1e-3)
    assert link_count in (None, len(network.tail))
    assert network.is_geographic and network.geometry is not None
