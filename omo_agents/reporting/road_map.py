"""Builds the map of a road network from its link and node tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from omo_agents._support.arrays import Floats, Ints
from omo_agents.reporting.chart_specs import COLORS, LinkLayer, RoadMap
from omo_agents.reporting.formatting import (
    Tables,
    as_floats,
    as_text,
    format_count,
    has_columns,
    truncate_text,
)
from omo_agents.reporting.polylines import Polylines, build_polylines

MAX_LINK_COUNT = 60_000
_MAX_LABELLED_NODE_COUNT = 40
_WIDTH_COUNT = 7
_MIN_RELATIVE_CHANGE = 1e-4
_UNUSED_COLOR = "#b4bac2"
_DELAY_THRESHOLDS = (0.1, 0.25, 0.5, 1.0)
_DELAY_COLORS = {
    "unused": _UNUSED_COLOR,
    "under 10%": "#7fb3c8",
    "10–25%": "#e6c142",
    "25–50%": "#ee8a2f",
    "50–100%": "#d6403a",
    "over 100%": "#b0158c",
}
_CONGESTION_CAPTION = (
    "Colour shows how much more a link costs than at free flow, and width shows its flow. "
    "A two-way road shows its more congested direction."
)


class MapStyle(NamedTuple):
    """The text and colours of a map. Categories are drawn in the order of `legend`."""

    title: str
    caption: str
    legend_title: str
    legend: dict[str, str]


def build_congestion_map(tables: Tables) -> RoadMap | None:
    """Return the map of delays and flows, or None if `tables` lacks links or coordinates."""
    if not has_columns(tables.get("links"), "flow", "cost", "free_flow_cost"):
        return None
    links = tables["links"]
    flow = np.nan_to_num(as_floats(links["flow"])).clip(0)
    cost, free_flow_cost = as_floats(links["cost"]), as_floats(links["free_flow_cost"])
    delay_level = sum(cost > free_flow_cost * (1 + delay) for delay in _DELAY_THRESHOLDS)
    # Learners leave a negligible positive flow on every link.
    categories = np.where(flow > 1e-6 * flow.max(initial=0), 1 + delay_level, 0)
    style = MapStyle("Congestion", _CONGESTION_CAPTION, "Delay", _DELAY_COLORS)
    return build_road_map(tables, flow, categories, style)


def build_selection_map(tables: Tables) -> RoadMap | None:
    """Return the map of a select-link analysis, or None if `tables` has none."""
    if not has_columns(tables.get("links"), "selected_flow"):
        return None
    flow = np.nan_to_num(as_floats(tables["links"]["selected_flow"]))
    legend = {"other links": _UNUSED_COLOR, "selected trips": COLORS[0]}
    style = MapStyle(
        "Selected links", "Width shows the flow of the trips that use them.", "", legend
    )
    return build_road_map(tables, flow, (flow > 0).astype(int), style)


def build_road_map(
    tables: Tables, weights: Floats, categories: Ints, style: MapStyle
) -> RoadMap | None:
    """Return a map with each link's width from `weights` and its colour from `categories`."""
    if (polylines := build_polylines(tables)) is None:
        return None
    located = np.flatnonzero(polylines.is_located)
    drawn = located[np.argsort(weights[located], kind="stable")[-MAX_LINK_COUNT:]]
    vertices = polylines.join_links(drawn)
    if not len(drawn) or (np.nanmin(vertices, axis=0) == np.nanmax(vertices, axis=0)).all():
        return None
    origin, scale = _fit_unit_square(vertices)
    polylines = polylines._replace(vertices=(polylines.vertices - origin) * scale)
    caption = style.caption
    if omitted_count := len(weights) - len(located):
        caption += f" Omitted for lack of coordinates: {format_count(omitted_count, 'link')}."
    if len(drawn) < len(located):
        caption += f" Only the {MAX_LINK_COUNT:,} widest links are drawn."
    colors = list(style.legend.values())
    layers = _build_layers(polylines, drawn, weights[drawn], categories[drawn], colors)
    width, height = (np.nanmax(vertices, axis=0) - origin) * scale
    node_labels = _list_node_labels(tables["links"], polylines, drawn)
    return RoadMap(
        style.title, caption, layers, (width, height), style.legend_title, style.legend, node_labels
    )


def _list_node_labels(
    table: DataFrame, polylines: Polylines, links: Ints
) -> list[tuple[str, float, float]]:
    """Return the label and position of each end of `links`, unless there are too many."""
    points: dict[str, int] = {}
    for column, rows in (
        ("from", polylines.offsets[links]),
        ("to", polylines.offsets[links + 1] - 1),
    ):
        points |= dict(zip(as_text(table[column].iloc[links]), rows.tolist(), strict=True))
        if len(points) > _MAX_LABELLED_NODE_COUNT:
            return []
    x, y = polylines.vertices.T
    return [(truncate_text(label, 14), x[row], y[row]) for label, row in points.items()]


def _fit_unit_square(vertices: Floats) -> tuple[Floats, Floats]:
    """Return the origin and scale that map `vertices` into the unit square without distortion."""
    origin = np.nanmin(vertices, axis=0)
    extent = np.nanmax(vertices, axis=0) - origin
    is_in_degrees = (np.abs(origin) < (180, 85)).all() and extent.max() < 3
    aspect = np.array([np.cos(np.radians(origin[1])) if is_in_degrees else 1, 1])
    return origin, aspect / (extent * aspect).max()


def _build_layers(
    polylines: Polylines, links: Ints, weights: Floats, categories: Ints, colors: Sequence[str]
) -> list[LinkLayer]:
    max_width = float(np.clip(90 / len(links) ** 0.35, 2.5, 8)) / 700
    relative_weights = weights / (weights.max() or 1)
    levels = np.ceil(_WIDTH_COUNT * relative_weights**0.7).clip(1, _WIDTH_COUNT).astype(int)
    keys, layers = categories * (_WIDTH_COUNT + 1) + levels, []
    for key in np.unique(keys).tolist():
        category, level = divmod(key, _WIDTH_COUNT + 1)
        vertices = polylines.join_links(links[keys == key])
        layers.append(LinkLayer(colors[category], max_width * level / _WIDTH_COUNT, vertices))
    return layers


def build_difference_map(tables: Tables) -> RoadMap | None:
    """Return the map of a comparison's flow differences, or None if it has no such map."""
    if not has_columns(tables.get("links"), "flow_a", "flow_difference"):
        return None
    difference = np.nan_to_num(as_floats(tables["links"]["flow_difference"]))
    # Smaller differences are within the tolerance of two solves of one network.
    threshold = _MIN_RELATIVE_CHANGE * np.nanmax(as_floats(tables["links"]["flow_a"]), initial=0)
    categories = (difference < -threshold) + 2 * (difference > threshold)
    legend = {"unchanged": _UNUSED_COLOR, "less flow in B": COLORS[2], "more flow in B": COLORS[1]}
    caption = "Width shows the size of the change. A two-way road shows an increase on top."
    style = MapStyle("Change in flow", caption, "", legend)
    return build_road_map(tables, abs(difference) * (categories > 0), categories, style)
