"""The link table as GeoJSON, for a geographic information system."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from pandas import DataFrame
from pydantic_core import to_json

from omo_agents._support.files import open_atomic
from omo_agents.reporting.polylines import Polylines


def write_geojson(path: Path, links: DataFrame, polylines: Polylines, crs: str | None) -> None:
    """Write a LineString feature for each row of `links`, with the row as its properties.

    A link without coordinates has a null geometry, and a number that is not finite is null.
    `crs` names the coordinate system unless the coordinates are longitude and latitude.
    """
    vertices, names = polylines.vertices.tolist(), list(map(str, links.columns))
    geometries = (
        {"type": "LineString", "coordinates": vertices[start:end]} if is_located else None
        for (start, end), is_located in zip(
            pairwise(polylines.offsets.tolist()), polylines.is_located.tolist(), strict=True
        )
    )
    rows = zip(*(column.tolist() for _, column in links.items()), strict=True)
    collection: dict[str, Any] = {"type": "FeatureCollection"}
    if crs:
        # This member is from the 2008 specification. GDAL, and so QGIS, still reads it.
        collection["crs"] = {"type": "name", "properties": {"name": crs}}
    collection["features"] = [
        {"type": "Feature", "geometry": geometry, "properties": dict(zip(names, row, strict=True))}
        for geometry, row in zip(geometries, rows, strict=True)
    ]
    with open_atomic(path) as file:
        file.write(to_json(collection, inf_nan_mode="null", fallback=str) + b"\n")
