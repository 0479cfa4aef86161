import gzip
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from omo_agents._support.errors import InputError
from omo_agents.roads.readers import read_network, table, text_files
from omo_agents.roads.readers.tntp_trips import read_trips

HEADER = "~\tinit_node\tterm_node\tcapacity\tlength\tfree_flow_time\tb\tpower\tspeed\ttoll\ttype\t;"
NET = f"""<NUMBER OF ZONES> 2
<FIRST THRU NODE> 3
<NUMBER OF LINKS> 3
<END OF METADATA>

{HEADER}
\t1\t3\t100\t2\t10\t0.15\t4\t50\t30\t2\t;
\t3\t2\t200\t3\t20\t0.5\t2\t50\t0\t1\t;
\t2\t1\t400\t5\t30\t1\t1\t50\t0\t3\t;
"""
TRIPS = """<NUMBER OF ZONES> 2
<TOTAL OD FLOW> 175.5
<END OF METADATA>

Origin 1
  1 : 5.0;  2 : 150.0;
Origin 2
  1 : 20.5;
"""
AT_200 = [34, 30, 45]


@pytest.fixture
def read_files(tmp_path):
    def read_files(net=NET, trips=TRIPS, **options):
        (tmp_path / "toy_net.tntp").write_bytes(net.encode())
        (tmp_path / "toy_trips.tntp").write_bytes(trips.encode())
        return read_network(tmp_path, **options)

    return read_files


def test_reads_links_trips_and_closed_zones(read_files):
    network = read_files()
    assert network.nodes.tolist() == [1, 2, 3]
    assert (network.tail.tolist(), network.head.tolist()) == ([0, 2, 1], [2, 1, 0])
    assert network.closed.tolist() == [True, True, False]
    assert network.costs(200) == pytest.approx(AT_200)
    assert (network.origin.tolist(), network.demand.tolist()) == ([0, 1], [150, 20.5])
    assert "5 intrazonal trips" in " ".join(network.notes)
    assert "tolls are not counted" in " ".join(network.notes)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace("\t;", ""),
        lambda text: text.replace("\t;", ";"),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\t", " \t\t"),
        lambda text: text.replace("\n\t", "\n"),
        lambda text: text.replace("METADATA>", "METADATA> and more"),
        lambda text: text.replace("<END", '<SCENARIO> "Build"\n<ORIGINAL HEADER>~ x\n<END'),
        lambda text: text.replace(";\n", "; ~ 9 : 9\n~ Origin 7\n"),
        lambda text: text.replace("\t100\t", "\t1.0e+002\t").replace("150.0", "1.5E+02"),
        lambda text: text.replace("\t50\t", "\t\t"),
        lambda text: text.replace(" : ", " , "),
        lambda text: text.replace("Origin 2", "Origin 3\n\nOrigin\t2"),
    ],
)
def test_other_spellings_give_the_same_network(read_files, change):
    network = read_files(change(NET), change(TRIPS), toll_factor=0.1)
    assert network.costs(200) == pytest.approx([37, 30, 45])
    assert network.demand.tolist() == [150, 20.5]


def test_factor_tags_apply_unless_overridden(read_files):
    net = "<TOLL FACTOR> 0.1\n<DISTANCE FACTOR> 2\n" + NET
    assert read_files(net).costs(0) == pytest.approx([17, 26, 40])
    assert read_files(net, toll_factor=0).costs(0) == pytest.approx([14, 26, 40])


@pytest.mark.parametrize(("unit", "lanes"), [("(veh/h)", 1), ("(veh/h/lane)", [2, 1, 3])])
def test_critical_speed_is_not_a_toll(read_files, unit, lanes):
    title = f"From\tTo\tCapacity {unit}\tLength\tTime\tB\tPower\tSpeed\tCritical speed\tLanes"
    net = NET.replace("<END", f"<ORIGINAL HEADER>~\t{title}\n<END")
    assert read_files(net).costs(200 * np.array(lanes)) == pytest.approx(AT_200)
    with pytest.raises(InputError, match="no toll column for toll_factor"):
        read_files(net, toll_factor=1)


def test_comment_is_not_read_as_header(read_files):
    net = NET.replace(HEADER, "~ capacity is in vehicles an hour and b differs from link to link")
    assert read_files(net, toll_factor=1).costs(0)[0] == 40


def test_infinite_time_closes_a_link_and_zero_time_needs_no_capacity(read_files):
    rows = "\t1\t2\t9\t0\tinf\t0.15\t4\t0\t0\t1\t;\n\t3\t1\t0\t1\t0\t0.15\t4\t0\t0\t1\t;\n"
    network = read_files(NET.replace("LINKS> 3", "LINKS> 5") + rows)
    assert network.open_links.tolist() == [True, True, True, False, True]
    assert network.costs(200)[4] == 0


def test_junction_networks_raise_without_options(read_files):
    rows = [f"{ends}\t800\t1\t0.75\t0.1\t1.5\t0\t0\t{kind};" for ends, kind in JUNCTION_LINKS]
    net = "<END OF METADATA>\n" + "\n".join(rows)
    with pytest.raises(InputError, match=r"asymmetric-junction.*ignore_junctions"):
        read_files(net)
    assert read_files(net, ignore_junctions=True).costs(800) == pytest.approx([0.825] * 3)


JUNCTION_LINKS = [("1\t3", 1), ("3\t2", 0), ("2\t1", 1)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t20\t", "\t\t", r"net.tntp, line 8: free_flow_time is empty"),
        ("\t20\t", "\t", r"net.tntp, line 8: 9 fields where a link needs 10"),
        ("\t200\t", "\t0\t", r"net.tntp, line 8: capacity is '0'"),
        ("\t0.5\t", "\t-0.5\t", r"net.tntp, line 8: b is '-0.5'"),
        ("\t0.5\t", "\t0,5\t", r"net.tntp, line 8: b is '0,5'"),
        ("\t3\t2\t", "\tC\t2\t", r"net.tntp, line 8: from is 'C'"),
        ("capacity\tlength", "length\tcapacity", r"net.tntp: the header has length, capacity"),
        ("NODE> 3", "NODE> x", r"net.tntp: <FIRST THRU NODE> is 'x'"),
        ("NODE> 3", "NODE> 4", r"trips.tntp, line 6: no route from 1 to 2 .*150 trips"),
        ("1 : 20.5", "9 : 20.5", r"trips.tntp, line 8: destination is 9; no usable link"),
        ("20.5", "20,5", r"trips.tntp, line 8: expected"),
        ("20.5", "", r"trips.tntp, line 8: expected"),
        ("20.5", "-20.5", r"trips.tntp, line 8: demand is -20.5"),
        ("20.5;", "20.5;\n1 : 20.5;", r"trips.tntp, line 9: the trips from 2 to 1 are given twice"),
    ],
)
def test_errors_name_the_file_line_and_cause(read_files, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        read_files(NET.replace(old, new), TRIPS.replace(old, new))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("role", "text"), [("net", NET), ("trips", TRIPS)])
def test_truncated_file_raises_or_is_complete(read_files, role, text):
    accepted = []
    for end in range(len(text)):
        try:
            network = read_files(**{role: text[:end]}, toll_factor=1)
        except InputError as error:
            assert f"toy_{role}.tntp" in str(error)
            continue
        accepted.append(end)
        assert network.costs(200) == pytest.approx([64, 30, 45])
        assert network.demand.tolist() == [150, 20.5]
    assert 0 < len(accepted) < 4


@pytest.mark.parametrize("total", ["25225700", "2.52257e+007", "25225800e-1"])
def test_rounded_or_outdated_total_is_noted(read_files, total):
    network = read_files(trips=f"<TOTAL OD FLOW> {total}\nOrigin 1\n2 : 25225746.76;")
    assert "sum to 25225746.76" in " ".join(network.notes)


@pytest.mark.parametrize("header", ["Node X Y ;\n", "NodeID\tXcoord\tYcoord\n", ""])
def test_node_files(read_files, tmp_path, header):
    (tmp_path / "toy_node.tntp").write_text(header + "3 5 6 ;\n1\t-1.5\t \t2\n2 3 4;\n9 0 0\n")
    assert read_files().coordinates.tolist() == [[-1.5, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("names", [("A_Net.tntp", "A_trips_am.tntp"), ("network_1.txt", "od.txt")])
def test_other_file_names(tmp_path, names):
    for name, text in zip(names, (NET, TRIPS), strict=True):
        (tmp_path / name).write_text(text)
    for path in (tmp_path, *(tmp_path / name for name in names)):
        assert read_network(path).demand.tolist() == [150, 20.5]


def test_several_candidates_must_be_chosen_from(read_files, tmp_path):
    (tmp_path / "toy_trips_pm.tntp").write_text("Origin 1\n2 : 7;")
    with pytest.raises(InputError, match=r"toy_trips.tntp, toy_trips_pm.tntp.*demand="):
        read_files()
    assert read_files(demand="toy_trips_pm.tntp").demand.tolist() == [7]
    assert read_network(tmp_path / "toy_trips_pm.tntp").demand.tolist() == [7]


def test_trips_of_another_network_are_not_used(read_files, tmp_path):
    (tmp_path / "other_net.tntp").write_text(NET)
    with pytest.raises(InputError, match="several links files"):
        read_files()
    assert len(read_network(tmp_path / "toy_net.tntp").demand) == 2
    with pytest.raises(InputError, match="no demand file"):
        read_network(tmp_path / "other_net.tntp")


def test_missing_corrupt_undecodable_and_oversized_files(read_files, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_network(tmp_path / "nowhere")
    (tmp_path / "toy_net.tntp").write_text(NET, "utf-16")
    (tmp_path / "toy_trips.tntp.zip").touch()
    with pytest.raises(InputError, match="zip archive"):
        read_network(tmp_path)
    (tmp_path / "toy_trips.tntp").write_text(TRIPS)
    with pytest.raises(InputError, match="line 1: not UTF-8"):
        read_network(tmp_path)
    monkeypatch.setattr(table, "MAX_LINKS", 2)
    with pytest.raises(InputError, match="3 links, above the limit of 2"):
        read_files()
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 50)
    with pytest.raises(InputError, match="MB a file"):
        read_files()


def test_reading_imports_no_heavy_library(read_files, tmp_path):
    read_files()
    script = (
        "import sys; from omo_agents.roads.readers import read_network; read_network(sys.argv[1]);"
        "print(*{'pandas', 'networkx', 'pooch', 'h5py'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip()


@pytest.mark.parametrize(
    ("name", "factors", "pairs", "objective"),
    [
        ("SiouxFalls", (0, 0), 528, 4231335.28710744),
        ("Anaheim", (0, 0), 1406, 1286032.17109603),
        ("Winnipeg", (0, 0), 4344, 827911.49462996),
        ("Chicago-Sketch", (0.02, 0.04), 93135, 17313018.73874779),
    ],
)
def test_best_known_flows_have_the_published_objective(
    external_data_directory, name, factors, pairs, objective
):
    directory = external_data_directory / "tntp" / name
    network = read_network(directory, toll_factor=factors[0], distance_factor=factors[1])
    tail, head, flow, cost = np.loadtxt(next(directory.glob("*_flow.tntp")), skiprows=1).T
    assert np.array_equal(network.nodes[[network.tail, network.head]], [tail, head])
    assert network.costs(flow) == pytest.approx(cost, rel=1e-12)
    assert network.costs.compute_integral(flow).sum() == pytest.approx(objective, rel=1e-13)
    size = len(network.nodes)
    sent = np.bincount(network.origin, network.demand, size)
    sent -= np.bincount(network.destination, network.demand, size)
    carried = np.bincount(network.tail, flow, size) - np.bincount(network.head, flow, size)
    assert carried == pytest.approx(sent, abs=1e-6)
    assert len(network.demand) == pairs


def test_berlin_keeps_its_parallel_links(external_data_directory):
    network = read_network(external_data_directory / "tntp" / "Berlin-Center")
    assert (len(network.tail), len(network.demand), network.closed.sum()) == (28376, 49688, 865)
    assert len(set(zip(network.tail, network.head, strict=True))) == 28376 - 6


def test_munich_raises_for_empty_field_then_unreachable_trips(external_data_directory, tmp_path):
    source = external_data_directory / "tntp" / "Munich"
    with pytest.raises(InputError, match="line 1418: free_flow_time is empty"):
        read_network(source)
    text = (source / "munich_net.tntp").read_text().replace("0.0\t\t", "0.0\t0\t")
    (tmp_path / "munich_net.tntp").write_text(text)
    shutil.copy(source / "munich_trips.tntp", tmp_path)
    with pytest.raises(InputError, match=r"trips.tntp, line \d+: no route.*12,862.*856,74"):
        read_network(tmp_path)
    (tmp_path / "munich_net.tntp").write_text(text.replace("inf", "0"))
    assert read_network(tmp_path).nodes.max() == 2146237932


@pytest.mark.parametrize("name", ["toy_trips.tntp.zip", "toy_trips.zip", "toy_trips.tntp.gz"])
def test_compressed_trips_are_read(tmp_path, monkeypatch, name):
    (tmp_path / "toy_net.tntp").write_text(NET)
    text = TRIPS + "\n" * 5000
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    else:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("toy_trips.tntp", text)
            archive.writestr("__MACOSX/._toy_trips.tntp", "metadata")
    assert read_network(tmp_path).demand.tolist() == [150, 20.5]
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 2000)
    with pytest.raises(InputError, match="MB a file"):
        read_network(tmp_path)


def test_trip_numbers_are_parsed_like_python_floats(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 12, 400).tolist()
    texts = [f"{x:{spec}}" for x in values for spec in (".2f", ".9f", ".3e", ".15E", "", "+.20g")]
    texts += ["1.", ".5", "9007199254740993", "1e23", "1e-300", "0.00000000000000000000E+00"]
    path = tmp_path / "trips.tntp"
    path.write_text("Origin 1\n" + "".join(f"2 : {text};\n" for text in texts))
    assert read_trips(path).columns[2].cells.tolist() == list(filter(None, map(float, texts)))


def test_trips_file_tags_override_network_tags(read_files):
    trips = "<DISTANCE FACTOR> 2\n<DEMAND MULTIPLIER> 4\n" + TRIPS
    network = read_files("<DISTANCE FACTOR> 9\n" + NET, trips)
    assert network.costs(0) == pytest.approx([14, 26, 40])
    assert network.demand.tolist() == [600, 82]
    assert read_files(NET, trips, distance_factor=0).costs(0) == pytest.approx([10, 20, 30])


def test_tapb_parameters_file_declares_classes(tmp_path):
    files = {
        "toy_net.txt": NET,
        "toy_class1.txt": "<TOLL FACTOR> 1\n" + TRIPS,
        "toy_class2.txt": "<TOLL FACTOR> 3\n" + TRIPS,
        "toy_parameters.txt": "<NETWORK FILE> toy_net.txt\n<TRIPS FILE> toy_class1.txt\n"
        "<TRIPS FILE> toy_class2.txt\n<DEMAND MULTIPLIER> 2\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    network = read_network(tmp_path)
    assert [view.costs(0)[0] for view in network.class_networks] == [40, 100]
    assert network.demand.tolist() == [600, 82]


def test_node_conversion_file_is_not_a_node_file(read_files, tmp_path):
    (tmp_path / "toy_node.tntp").write_text("1 0 0\n2 1 0\n3 2 0\n")
    (tmp_path / "toy_Node-Conversion.txt").write_text("old new\n501 1\n")
    assert read_files().coordinates[:, 0].tolist() == [0, 1, 2]
