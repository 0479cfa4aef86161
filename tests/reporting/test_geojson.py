"""Link geometry in the GeoJSON file and on the map."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.reports import SPECIAL_NAMES, make_named_road

import omo_agents as omo
from omo_agents.reporting.results import write_results
from omo_agents.reporting.road_map import build_congestion_map
from omo_agents.roads.geometry import LinkGeometry

CURVE = [[1000, 1000], [9000, 2000], [2000, 4000]]


@pytest.fixture
def report():
    network = make_named_road()
    coordinates = network.coordinates.copy()
    coordinates[-1] = np.nan
    geometry = LinkGeometry(np.array(CURVE, float), np.array([0, 0, 3, 3, 3, 3, 3, 3]))
    options = {"lengths": [0, 1, 1, 1, 1, 1, 1], "crs": "3735"}
    return omo.report(
        omo.solve(replace(network, coordinates=coordinates, geometry=geometry, **options))
    )


def test_geojson_has_each_link_with_its_shape_and_row(report, tmp_path, without_report):
    report.tables["links"].loc[6, ["cost", "speed"]] = [np.inf, np.nan]
    write_results(tmp_path, report.summary, report.tables)
    text = (tmp_path / "links.geojson").read_text(encoding="utf-8")
    collection = json.loads(text, parse_constant=pytest.fail)
    assert collection["crs"]["properties"]["name"] == "EPSG:3735"
    features = collection["features"]
    assert [feature["properties"]["from"] for feature in features] == SPECIAL_NAMES[:-1]
    assert features[0]["geometry"] == {"type": "LineString", "coordinates": [[0, 0], [1000, 1000]]}
    assert features[1]["geometry"]["coordinates"] == CURVE
    assert features[1]["properties"]["cost"] == pytest.approx(0.4)
    assert (features[-1]["geometry"], features[-1]["properties"]["speed"]) == (None, None)


def test_map_follows_link_geometry(report):
    chart = build_congestion_map(report.tables)
    assert chart.size == pytest.approx((9 / 36, 1))
    (layer,) = (layer for layer in chart.layers if layer.color == chart.legend["10–25%"])
    assert np.allclose(layer.vertices[:-1] * 36_000, CURVE)
