"""CSV, GMNS and OMX files, frames and graphs."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from support.road_files import get_links, get_pairs, read_tables

from omo_agents._support.errors import InputError
from omo_agents.roads.readers import network_from_frames, network_from_graph, read_network

LINKS = """from,to,free_flow_time,capacity,b,power,toll,length,background
007,7,10,1000,0.15,4,3,1.5,
7,NA,20.5,2000,0.5,2,,2,2000
NA,007,30,4000,1,1,0,4,0
"""
DEMAND = "origin,destination,demand\n007,NA,1500.5\nNA,7,20\n"
PAIRS = {("007", "NA"): 1500.5, ("NA", "7"): 20}
AT_2000 = [34, 61.5, 45]

GMNS = {
    "link": """\
link_id,from_node_id,to_node_id,directed,length,free_speed,capacity,lanes,allowed_uses
a,1,2,true,10,60,500,2,auto
path,1,3,true,1,5,,,"walk,bike"
b,2,3,FALSE,20,40,1000,,
c,3,4,1,5,30,250,4,all
""",
    "node": "node_id,x_coord,y_coord,zone_id\n1,0,0,4.0\n2,2,0,NaN\n3,4,0,1.0\n4,6,2,1.0\n",
    "demand": "o_zone_id,d_zone_id,volume\n4,1,100\n1,1,8\n",
}


@pytest.fixture
def read_files(tmp_path):
    def read_files(options=None, **files):
        return read_tables(tmp_path, files or {"links": LINKS, "demand": DEMAND}, **(options or {}))

    return read_files


def test_plain_tables_keep_names_and_apply_every_column(read_files):
    network = read_files({"toll_factor": 2, "distance_factor": 10})
    assert get_links(network) == [("007", "7"), ("7", "NA"), ("NA", "007")]
    assert get_pairs(network) == PAIRS
    assert network.costs(2000) == pytest.approx([34 + 6 + 15, 61.5 + 20, 45 + 40])


def to_european(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "Morning peak, 2030\n\n" + text + ",,\n\n",
        lambda text: text.replace("\n", ",,\n"),
        lambda text: text.replace("free_flow_time", "Free Flow Time (min)"),
        lambda text: text.replace("from,to", "A,B"),
        lambda text: text.replace("b,power", "alpha,beta"),
        lambda text: text.replace("1500.5", '"1,500.5"').replace("4000", '"4,000"'),
        lambda text: "sep=;\n" + to_european(text),
        lambda text: to_european(text).replace("1500,5", "1.500,5").replace("4000", "4.000"),
    ],
)
def test_spreadsheet_variants_give_same_network(read_files, change):
    network = read_files(links=change(LINKS), demand=change(DEMAND))
    assert network.costs(2000) == pytest.approx(AT_2000)
    assert get_pairs(network) == PAIRS


@pytest.mark.parametrize(
    "demand",
    [
        ",007,7,NA\n007,0,,1500.5\nNA,0,20,0\n",
        "Trips by car\nzone;NA;7\nNA;;20\n007;1500,5;0\n",
        "O,D,Ton\n007,NA,1000\nNA,7,20\n007,NA,500.5\n7,7,3\n7,nowhere,0\n",
    ],
)
def test_matrices_and_repeated_rows(read_files, demand):
    assert get_pairs(read_files(links=LINKS, demand=demand)) == PAIRS


def test_matrix_with_zones_named_like_columns(read_files):
    network = read_files(links="from,to,a0\nO,D,1\nD,O,1\n", demand=",O,D\nO,0,5\nD,6,0\n")
    assert get_pairs(network) == {("O", "D"): 5, ("D", "O"): 6}


def test_polynomial_columns_and_whole_number_ids(read_files):
    big = 10**20 + 1
    network = read_files(
        net=f"LINK,A,B,a0,a1,a3\n5,{big},2.0,1,2,0.5\n6,2,{big},7,,\n", od=f"O,D,Ton\n{big},2,3\n"
    )
    assert network.nodes.tolist() == [2, big]
    assert network.link_ids.tolist() == [5, 6]
    assert network.costs(2) == pytest.approx([9, 7])


@pytest.mark.parametrize(("header", "flags"), [("directed", ("0", "")), ("two_way", ("yes", "no"))])
def test_two_way_links_get_a_reverse_at_the_end(read_files, header, flags):
    table = f"A,B,time,capacity,b,{header}\n1,2,3,1,1,{flags[0]}\n2,3,4,1,0,{flags[1]}\n"
    network = read_files(links=table, demand="o,d,trips\n2,1,1\n")
    assert get_links(network) == [(1, 2), (2, 3), (2, 1)]
    assert network.costs(1).tolist() == [6, 4, 6]


def test_defaults_and_unknown_columns_are_noted(read_files):
    network = read_files(
        links="from,to,time,capacity,alfa\n1,2,10,5,9\n", demand="o,d,trips\n1,2,1\n"
    )
    assert network.costs(10) == pytest.approx([34])
    assert all(text in " ".join(network.notes) for text in ("b = 0.15", "power = 4", "used: alfa"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("20.5,", ",", r"links.csv, line 3: free_flow_time is empty"),
        ("20.5,", "", r"links.csv, line 3: 8 fields under a header of 9"),
        ("20.5,", "20,5,", r"links.csv, line 3: 10 fields under a header of 9"),
        ("20.5,", '"20.5,', r"links.csv, line 3: .*quotes"),
        ("capacity", "width", r"links.csv has no capacity column.*width"),
        ("toll", "capacity", r"capacity and capacity could each be"),
        ("toll", "a1", r"both a free-flow time and polynomial"),
        (",4,0\n", ",4,0\nTotal,7,60.5,7000,1,1,3,7,0\n", r"line 5: from is 'Total'; a totals row"),
        ("from,to", "x,y", r"links.csv has no header line"),
        ("\n7,NA", "\n1.2E+11,NA", r"line 3: from is '1.2E\+11'; a spreadsheet has rounded"),
        ("NA,007,30", "NA,007,inf", r"demand.csv, line 3: no route from NA to 7"),
        ("NA,7,20", "NA,07,20", r"demand.csv, line 3: destination is '07'"),
        ("1500.5", '"1,500"', r"demand.csv, line 2: .*could be 1500 or 1.5000"),
        (DEMAND, "o;d;trips\n007;NA;1.500\n", r"demand.csv, line 2: .*could be 1500 or 1.5000"),
        (DEMAND, "007,7,1\n7,NA,2\n", r"demand.csv has no header line"),
        (DEMAND, "x,y,z\n7,1,1\n7,2,2\n", r"demand.csv has no origin, destination and demand"),
    ],
)
def test_errors_name_the_file_line_and_cause(read_files, old, new, message):
    with pytest.raises(InputError, match=message):
        read_files(links=LINKS.replace(old, new), demand=DEMAND.replace(old, new))


def test_geojson_coordinates(read_files, tmp_path):
    features = [
        {
            "properties": {"ID": node},
            "geometry": {"type": "Point", "coordinates": [index, -index, 9]},
        }
        for index, node in enumerate(["007", 7, "NA"])
    ]
    (tmp_path / "nodes.geojson").write_text(json.dumps({"features": features}))
    assert read_files().coordinates.tolist() == [[0, 0], [1, -1], [2, -2]]
    (tmp_path / "nodes.geojson").write_text(json.dumps({"features": features[:2]}))
    assert read_files().coordinates is None
    assert "none for node NA" in read_files().notes[-1]


def test_sioux_falls_csv_matches_tntp(external_data_directory):
    network = read_network(external_data_directory / "tntp" / "SiouxFalls-csv")
    original = read_network(external_data_directory / "tntp" / "SiouxFalls")
    assert get_links(network) == get_links(original)
    assert network.costs(1e4) == pytest.approx(original.costs(1e4), rel=1e-6)


@pytest.mark.parametrize("header", ["o_zone_id,d_zone_id,volume", "orig_taz,dest_taz,total"])
def test_gmns_lanes_two_way_links_uses_and_zones(read_files, header):
    network = read_files(**GMNS | {"demand": header + "\n4,1,100\n1,1,8\n"}, link_tod="x")
    roads = [(1, 2), (2, 3), (3, 4), (3, 2)]
    assert get_links(network) == [
        *roads,
        ("zone 1", 3),
        ("zone 1", 4),
        (3, "zone 1"),
        (4, "zone 1"),
    ]
    assert network.link_ids.tolist()[:4] == ["a", "b", "c", "b"]
    assert network.costs(1000) == pytest.approx([11.5, 34.5, 11.5, 34.5, 0, 0, 0, 0])
    assert get_pairs(network) == {(1, "zone 1"): 100}
    assert network.nodes[network.closed].tolist() == ["zone 1"]
    assert network.coordinates[-1].tolist() == [5, 1]
    assert all(text in " ".join(network.notes) for text in ("no cars: 1", "8 intrazonal"))


def test_gmns_units(read_files):
    network = read_files(**GMNS, config="dataset_name,long_length,speed\ntoy,mile,km/h\n")
    assert network.costs(0)[0] == pytest.approx(16.09344)
    with pytest.raises(InputError, match=r"config.csv, line 2: long_length is 'league'"):
        read_files(config="long_length,speed\nleague,mph\n")


def test_vdf_columns_take_precedence_where_filled(read_files):
    link = (
        "from_node_id,to_node_id,length,free_speed,capacity,lanes,"
        "VDF_fftt1,VDF_cap1,VDF_alpha1,VDF_beta1\n1,2,9,9,9,9,2,500,1,2\n2,3,1,30,500,2,,,,\n"
    )
    network = read_files(link=link, demand="o_zone_id,d_zone_id,volume\n1,3,5\n")
    assert network.costs(1000) == pytest.approx([10, 2.3])
    with pytest.raises(InputError, match=r"link.csv, line 3: free_speed is '0'"):
        read_files(link=link.replace(",30,", ",0,"))


def test_centroids_serve_their_zone_and_carry_no_through_traffic(read_files):
    link = "from_node_id,to_node_id,a0\n1,3,1\n2,3,2\n3,4,1\n4,5,1\n"
    node = "node_id,node_type,zone_id\n1,centroid,A\n2,centroid,A\n3,,A\n4,centroid,B\n5,,C\n"
    network = read_files(link=link, node=node, demand="o_zone_id,d_zone_id,volume\nA,B,5\n")
    assert (get_links(network)[:2], get_pairs(network)) == ([(1, 3), (1, 3)], {(1, 4): 5})
    with pytest.raises(InputError, match=r"demand.csv, line 2: no route"):
        read_files(demand="o_zone_id,d_zone_id,volume\nA,C,5\n")


def test_omx_demand(read_files, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "am.omx", "w") as file:
        file["data/cars"] = [[0, 1500.5, -1], [0, 0, 20], [0, 0, 0]]
        file["data/cars"].attrs["NA"] = -1
        file["lookup/NO"] = [b"007", b"NA", b"7"]
    assert get_pairs(read_files(links=LINKS)) == PAIRS
    with h5py.File(tmp_path / "am.omx", "a") as file:
        file["data/vans"] = np.ones((3, 3))
    with pytest.raises(InputError, match=r"omx_matrix must be one of .*cars, vans"):
        read_files(links=LINKS)
    assert get_pairs(read_files({"omx_matrix": "cars"}, links=LINKS)) == PAIRS
    (tmp_path / "am.omx").write_text("text")
    with pytest.raises(InputError, match="not an OMX file"):
        read_files(links=LINKS)


@pytest.mark.parametrize(
    "ids",
    [("007", "NA", "7"), (2**70, 2**70 + 1, -1), ((0, 0), (0, 1), (1, 1)), ("a", 2, (3,))],
    ids=["text", "huge", "tuples", "mixed"],
)
def test_frames_and_graphs_take_any_ids_and_every_form_of_demand(ids):
    a, b, c = ids
    frame = pd.DataFrame({"source": [a, b], "target": [b, c], "time": [1, 2], "capacity": 10})
    graph = nx.from_pandas_edgelist(frame, edge_attr=True, create_using=nx.DiGraph)
    expected = {(a, c): 5, (b, c): 7}
    long = pd.DataFrame({"origin": [a, b], "destination": [c, c], "trips": [5, 7]})
    zones = pd.Index(list(ids), tupleize_cols=False)
    square = pd.DataFrame([[0, 0, 5], [0, None, 7], [0, 0, 0]], zones, zones)
    for demand in (expected, long, square, long.set_index(["origin", "destination"])["trips"]):
        for network in (network_from_frames(frame, demand), network_from_graph(graph, demand)):
            assert get_links(network) == [(a, b), (b, c)]
            assert get_pairs(network) == expected
            assert network.costs(10) == pytest.approx([1.15, 2.3])


def test_mixed_column_dtypes_give_one_node():
    frame = pd.DataFrame({"from": [1.0, 2.0], "to": ["2", "end"], "a0": 1})
    assert get_pairs(network_from_frames(frame, {(1, "end"): 3})) == {(1, "end"): 3}


def test_frames_may_hold_ends_in_their_index_and_nodes_in_a_third_frame():
    frame = pd.DataFrame({"u": [1, 2], "v": [2, 3], "a0": 1}).set_index(["u", "v"])
    nodes = pd.DataFrame({"node": [3, 2, 1], "x": [5, 3, 1], "y": 0})
    network = network_from_frames(frame, {(1, 3): 1}, nodes, closed=[1])
    assert network.coordinates[:, 0].tolist() == [1, 3, 5]
    assert network.closed.tolist() == [True, False, False]


def test_undirected_multigraph():
    graph = nx.MultiGraph([(1, "1", {"a0": 1, "source": "survey"}), (1, "1", {"a0": 2, "a1": 1})])
    nx.set_node_attributes(graph, {1: (0, 1), "1": (2, 3)}, "pos")
    network = network_from_graph(graph, {("1", 1): 4})
    assert get_links(network) == [(1, "1"), (1, "1"), ("1", 1), ("1", 1)]
    assert network.costs(5).tolist() == [1, 7, 1, 7]
    assert network.coordinates.tolist() == [[0, 1], [2, 3]]


ROAD = {"from": [1, 2], "to": [2, 3], "a0": [1, 1]}


@pytest.mark.parametrize(
    ("table", "demand", "options", "message"),
    [
        (ROAD, {(3, 1): 1}, {}, r"demand, key \(3, 1\): no route from 3 to 1"),
        (ROAD, {(1, 4): 1}, {}, r"destination is 4"),
        (ROAD, {1: 2}, {}, r"must be \(origin, destination\)"),
        (ROAD, np.ones((3, 3)), {}, r"demand must be a DataFrame"),
        (ROAD, {}, {}, r"demand has no"),
        (ROAD, {(1, 3): 1}, {"closed": [9]}, r"closed holds 9"),
        (ROAD, {(1, 3): 1}, {"toll_factor": -1}, r"toll_factor must be zero or"),
        (ROAD | {"a0": [1]}, {(1, 3): 1}, {}, r"one length"),
        (ROAD | {"to": [[2], [3]]}, {(1, 3): 1}, {}, r"row 0: to is \[2\].*hashable"),
        (
            pd.DataFrame(ROAD | {"to": [2, pd.NA]}, ["x", "y"]),
            {(1, 2): 1},
            {},
            r"row y: to is empty",
        ),
        (
            pd.DataFrame(ROAD | {"a0": pd.to_timedelta([1, 2], "m")}),
            {(1, 2): 1},
            {},
            r"plain number",
        ),
        ([[1, 2]], {(1, 2): 1}, {}, r"links must be a pandas DataFrame"),
    ],
)
def test_invalid_frames_raise(table, demand, options, message):
    with pytest.raises(InputError, match=message):
        network_from_frames(table, demand, **options)


def test_edge_without_capacity_is_named():
    graph = nx.DiGraph([(1, 2, {"time": 1, "capacity": 1}), (2, 3, {"time": 1})])
    with pytest.raises(InputError, match=r"graph, edge \(2, 3\): capacity is empty"):
        network_from_graph(graph, {(1, 3): 1})


@pytest.mark.parametrize("seed", range(5))
def test_random_frames_round_trip_through_csv(read_files, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(["007", "7", "1.0", "1.10", "NA", "a,b", 'say "x"', "é", "None"])
    frame = pd.DataFrame({"from": names, "to": np.roll(names, 1)})
    frame[["time", "capacity", "b", "power"]] = rng.uniform(0.1, 5, (len(names), 4))
    square = pd.DataFrame(rng.exponential(1000, (len(names),) * 2), names, names)
    style = {"sep": ";", "decimal": ","} if seed % 2 else {}
    saved = read_files(links=frame.to_csv(**style), demand=square.to_csv(**style))
    direct = network_from_frames(frame, square)
    assert (get_links(saved), get_pairs(saved)) == (get_links(direct), get_pairs(direct))
    assert np.array_equal(saved.costs(3), direct.costs(3))
