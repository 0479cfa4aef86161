import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from omo_agents._support.errors import InputError
from omo_agents.roads.readers import collection, download_network, read_network
from omo_agents.roads.readers.fixed_costs import Factors

FILES = {
    "toy_net.tntp": b"<NUMBER OF LINKS> 1\n<END OF METADATA>\n1 2 100 3 10 0.15 4 0 50 1;\n",
    "toy_trips.tntp": b"<TOTAL OD FLOW> 5\n<END OF METADATA>\nOrigin 1\n2 : 5;\n",
}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path):
    """Every test downloads from this loopback server, never from the real address."""
    server = HTTPServer(("127.0.0.1", 0), Mirror)
    server.requests, server.files = [], {f"/Toy-Town/{name}": body for name, body in FILES.items()}
    server.address = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    checksums = {name: hashlib.sha256(body).hexdigest() for name, body in FILES.items()}
    monkeypatch.setitem(collection.NETWORKS, "Toy-Town", checksums)
    monkeypatch.setitem(collection.DOCUMENTED_FACTORS, "toy_net.tntp", Factors(0.1, 2))
    monkeypatch.setenv("OMO_TNTP_ADDRESS", server.address)
    monkeypatch.setenv("OMO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


def test_download_is_cached_and_credited(mirror, capsys):
    network = download_network("toytown")
    assert (network.name, network.demand.tolist()) == ("Toy-Town", [5])
    assert "Transportation Networks for Research" in network.notes[0]
    download_network("Toy-Town")
    assert mirror.requests == ["/Toy-Town/toy_net.tntp", "/Toy-Town/toy_trips.tntp"]
    assert not capsys.readouterr().out


def test_documented_factors_apply_unless_others_are_given():
    assert download_network("Toy-Town").costs(0) == pytest.approx([10 + 5 + 6])
    assert download_network("Toy-Town", toll_factor=0).costs(0) == pytest.approx([10 + 6])


def test_arguments_override_environment(mirror, tmp_path):
    mirror.files = {f"/copy{path}": body for path, body in mirror.files.items()}
    download_network("Toy-Town", cache=tmp_path / "mine", address=f"{mirror.address}/copy/")
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_wrong_checksum_raises_and_discards_file(mirror, tmp_path):
    mirror.files["/Toy-Town/toy_net.tntp"] += b"\n"
    with pytest.raises(InputError, match=r"toy_net.tntp does not have the expected checksum"):
        download_network("Toy-Town")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_corrupt_cache_is_downloaded_again(tmp_path):
    download_network("Toy-Town")
    next(tmp_path.rglob("toy_trips.tntp")).write_text("Origin 1\n2 : 9;")
    assert download_network("Toy-Town").demand.tolist() == [5]


def test_missing_file_raises(mirror):
    del mirror.files["/Toy-Town/toy_trips.tntp"]
    with pytest.raises(InputError, match=r"toy_trips.tntp could not be downloaded \(HTTP 404\)"):
        download_network("Toy-Town")


def test_unwritable_cache_raises(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="set OMO_CACHE_DIR"):
        download_network("Toy-Town")


def test_unknown_name_lists_known_names(mirror):
    with pytest.raises(InputError, match=r"'../Atlantis' is not .*Anaheim"):
        download_network("../Atlantis")
    assert not mirror.requests


def test_file_without_checksum_is_downloaded(monkeypatch):
    monkeypatch.setitem(collection.NETWORKS, "Toy-Town", dict.fromkeys(FILES))
    assert download_network("Toy-Town", demand_scale=2).demand.tolist() == [10]


def test_listed_checksums_match_real_files(external_data_directory):
    for name, files in collection.NETWORKS.items():
        for file, checksum in files.items():
            path = external_data_directory / "tntp" / name / file
            if checksum and name != "Toy-Town":
                path = path if path.exists() else zipfile.Path(f"{path}.zip", file)
                assert hashlib.sha256(path.read_bytes()).hexdigest() == checksum


@pytest.mark.parametrize("name", ["Anaheim", "Chicago-Sketch"])
def test_real_network_is_read_with_documented_factors(mirror, external_data_directory, name):
    directory = external_data_directory / "tntp" / name
    mirror.files = {f"/{name}/{file.name}": file.read_bytes() for file in directory.iterdir()}
    network = download_network(name)
    assert (network.name, network.coordinates.shape[1]) == (name, 2)
    assert network.costs(0)[0] == pytest.approx(1.090458 if name == "Anaheim" else 0.04 * 0.86267)


def test_asymmetric_network_gets_documented_junction_options(mirror, external_data_directory):
    directory = external_data_directory / "tntp" / "Winnipeg-Asymmetric"
    mirror.files = {f"/{directory.name}/{f.name}": f.read_bytes() for f in directory.iterdir()}
    expected = read_network(directory, junction_period_hours=7, give_way_capacity=400)
    assert (
        download_network("winnipeg-asymmetric").costs(900).tolist() == expected.costs(900).tolist()
    )
    assert download_network("winnipeg-asymmetric", ignore_junctions=True).costs.is_separable
