"""Link, O/D and route flows as pandas frames, with the user's labels."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.games.tables import build_dataframe
from omo_agents.roads.class_tables import summarize_classes
from omo_agents.roads.classes import ClassDemand, get_class_network
from omo_agents.roads.hierarchy.shortest import compute_shortest_costs
from omo_agents.roads.network import Network
from omo_agents.roads.routes.pool import Routes

if TYPE_CHECKING:
    from pandas import DataFrame

# UTF-8 never uses these two bytes.
_PADDING, _END = b"\xfe", b"\xff"
_BLOCK_BYTES = 2**24
_TIME_UNITS_PER_HOUR = {"s": 3600, "min": 60, "h": 1}
#: For each length unit, the column of speeds per hour, and the unit's size in km or miles.
_SPEED_COLUMNS = {
    "m": ("speed_kph", 1e-3),
    "km": ("speed_kph", 1),
    "ft": ("speed_mph", 1 / 5280),
    "mi": ("speed_mph", 1),
}


def build_link_table(network: Network, x: Floats) -> DataFrame:
    """Return a row for each road link at the point `x`, in input order. A closed link costs inf."""
    flow = network.compute_total_flow(x)
    columns = {
        "from": network.nodes[network.tail],
        "to": network.nodes[network.head],
        "flow": flow,
        "cost": np.where(network.open_links, network.costs(flow), np.inf),
        "link_id": network.link_ids,
        "free_flow_cost": np.where(network.open_links, network.costs(np.zeros_like(flow)), np.inf),
    }
    for entry, vehicles in zip(network.classes, network.compute_class_flows(x), strict=False):
        columns[f"flow_{entry.name}"] = vehicles
    columns |= _compute_performance_columns(network, flow)
    rows = slice(network.road_link_count)
    return build_dataframe({k: values[rows] for k, values in columns.items() if values is not None})


def _compute_performance_columns(network: Network, flow: Floats) -> dict[str, Floats | None]:
    time = np.where(network.open_links, network.costs.compute_travel_time(flow), np.inf)
    columns = {"travel_time": time, "toll": network.tolls, "length": network.lengths}
    if network.costs.capacity is not None:
        columns["volume_over_capacity"] = _divide_or_nan(flow, network.costs.capacity)
    if network.lengths is not None:
        speed = columns["speed"] = _divide_or_nan(network.lengths, time)
        if network.length_unit and network.time_unit:
            name, length_factor = _SPEED_COLUMNS[network.length_unit]
            columns[name] = speed * length_factor * _TIME_UNITS_PER_HOUR[network.time_unit]
    return columns


def _divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    is_defined = (denominator > 0) & (denominator < np.inf)
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), np.nan)


def compute_travel_metrics(network: Network, x: Floats) -> dict[str, Any]:
    """Return the total time, distance and toll revenue of all vehicles at the point `x`.

    The time includes turn penalties and excludes toll and distance costs. A quantity or unit that
    the network lacks is omitted. Any results by class and unassigned trips are included.
    """
    class_flows = network.compute_class_flows(x)
    vehicles = class_flows.sum(axis=0)
    time = network.costs.compute_travel_time(network.compute_total_flow(x))
    metrics: dict[str, Any] = {"vehicle_time": float((vehicles * time).sum())}
    if network.lengths is not None:
        metrics["vehicle_distance"] = float((vehicles * network.lengths).sum())
    class_tolls = [entry.tolls for entry in network.classes] or [network.tolls]
    pairs = zip(class_flows, class_tolls, strict=True)
    if revenues := [(flow * tolls).sum() for flow, tolls in pairs if tolls is not None]:
        metrics["revenue"] = float(sum(revenues))
    if network.classes:
        metrics["classes"] = summarize_classes(network, x)
    if network.unassigned:
        metrics["unassigned_trips"] = float(network.unassigned["demand"].sum())
    units = {"time_unit": network.time_unit, "length_unit": network.length_unit}
    if network.crs and not network.is_geographic:
        units["crs"] = f"EPSG:{network.crs}" if network.crs.isdigit() else network.crs
    return metrics | {name: unit for name, unit in units.items() if unit}


def build_od_table(network: Network, x: Floats) -> DataFrame:
    """Return origin, destination, demand, and the cost of the pair's shortest route.

    With classes there is a row for each pair of each class, whose demand is in vehicles.
    """
    flow = network.compute_total_flow(x)
    if not network.classes:
        costs = compute_shortest_costs(network, network.costs(flow))
        columns = {"demand": network.demand, "cost": costs}
        return build_dataframe(_get_pair_columns(network, slice(None)) | columns)
    tables = [
        build_od_table(get_class_network(network, entry), flow).assign(demand=entry.demand)
        for entry in network.classes
    ]
    return _concatenate_classes(network, tables)


def build_class_route_table(
    network: Network, x: Floats, class_routes: Sequence[Routes]
) -> DataFrame:
    """Return `build_route_table` for all classes, given the routes of each routed class."""
    flow = network.compute_total_flow(x)
    tables = []
    for entry, routes in iterate_class_routes(network, class_routes):
        if entry is None:
            return build_route_table(network, flow, routes)
        routes = routes._replace(flow=routes.flow / entry.pce)
        tables.append(build_route_table(get_class_network(network, entry), flow, routes))
    return _concatenate_classes(network, tables)


def compute_mean_costs(network: Network, x: Floats, class_routes: Sequence[Routes]) -> Floats:
    """Return the mean cost of the used routes for each row of `build_od_table`."""
    costs, means = network.costs(network.compute_total_flow(x)), []
    for entry, routes in iterate_class_routes(network, class_routes):
        totals = routes.flow * routes.compute_costs(costs + entry.fixed_cost if entry else costs)
        means.append(np.bincount(routes.pair, totals) / np.bincount(routes.pair, routes.flow))
    return np.concatenate(means)


def compute_toll_columns(network: Network, x: Floats) -> dict[str, Floats]:
    """Return what to add to each link's cost to make the system optimum `x` an equilibrium.

    The keys are column names. Classes whose existing tolls cost them differently have one each.
    """

    def compute_toll_cost(payer: Network | ClassDemand) -> Floats | float:
        return 0.0 if payer.tolls is None else payer.toll_factor * payer.tolls

    flow = network.compute_total_flow(x)
    common = flow * network.costs.compute_derivative(flow) - compute_toll_cost(network)
    by_class = {entry.name: common - compute_toll_cost(entry) for entry in network.routed_classes}
    first = next(iter(by_class.values()), common)
    if all(np.array_equal(tolls, first) for tolls in by_class.values()):
        return {"marginal_cost_toll": first}
    return {f"marginal_cost_toll_{name}": tolls for name, tolls in by_class.items()}


def compute_marginal_cost_tolls(network: Network, x: Floats) -> Floats:
    """Return the one column of `compute_toll_columns`, or raise `InputError` if it has several."""
    if len(columns := compute_toll_columns(network, x)) > 1:
        raise InputError(
            f"the tolls of {network.name} cost its classes differently, so each class needs its "
            'own; they are in report(solve(network, objective="system")).tables["links"]'
        )
    return columns["marginal_cost_toll"]


def iterate_class_routes(
    network: Network, class_routes: Sequence[Routes]
) -> Iterator[tuple[ClassDemand | None, Routes]]:
    """Yield each class with its fixed routes, or else with the next of `class_routes`.

    A network without classes has the single class None.
    """
    if not network.classes:
        yield None, class_routes[0]
    chosen_routes = iter(class_routes)
    for entry in network.classes:
        yield entry, next(chosen_routes) if entry.routes is None else entry.routes


def _concatenate_classes(network: Network, tables: Sequence[DataFrame]) -> DataFrame:
    from pandas import concat

    pairs = zip(network.classes, tables, strict=True)
    return concat([table.assign(**{"class": c.name}) for c, table in pairs], ignore_index=True)


def build_map_tables(network: Network) -> dict[str, DataFrame]:
    """Return the tables "nodes" and "link_geometry", each only if `network` has its points."""
    tables, nodes = {}, slice(network.road_node_count)
    if network.coordinates is not None:
        x, y = network.coordinates[nodes].T
        tables["nodes"] = build_dataframe({"node": network.nodes[nodes], "x": x, "y": y})
    if network.geometry is not None and len(network.geometry.vertices):
        (x, y), counts = network.geometry.vertices.T, np.diff(network.geometry.offsets)
        links = np.arange(len(counts)).repeat(counts)
        tables["link_geometry"] = build_dataframe({"link": links, "x": x, "y": y})
    return tables


def build_route_table(network: Network, flow: Floats, routes: Routes) -> DataFrame:
    """Return origin, destination, flow, cost, and the nodes and links joined by " > ".

    A link is identified by its link_id, or else by its zero-based row in the link table.
    """
    costs = routes.compute_costs(network.costs(flow))
    if network.turns is not None:
        is_road = routes.links < network.road_link_count
        starts = np.r_[0, is_road.cumsum()][routes.starts]
        routes = routes._replace(starts=starts, links=routes.links[is_road])
    nodes = np.insert(
        network.head.astype(np.int32)[routes.links], routes.starts[:-1], network.origin[routes.pair]
    )
    link_ids = np.arange(len(flow)) if network.link_ids is None else network.link_ids
    columns = {
        "flow": routes.flow,
        "cost": costs,
        "nodes": _join_labels(network.nodes, nodes, routes.starts + np.arange(len(routes.starts))),
        "links": _join_labels(link_ids, routes.links, routes.starts),
    }
    return build_dataframe(_get_pair_columns(network, routes.pair) | columns)


def _get_pair_columns(network: Network, pairs: Ints | slice) -> dict[str, Any]:
    return {
        "origin": network.nodes[network.origin[pairs]],
        "destination": network.nodes[network.destination[pairs]],
    }


def _join_labels(labels: NDArray[Any], items: Ints, starts: Ints) -> list[str]:
    """Join the labels of each slice of `items`. Gathering padded bytes avoids a Python loop."""
    tokens = [str(label).encode() for label in labels.tolist()]
    tokens = [token + suffix for suffix in (b" > ", _END) for token in tokens]
    width = max(map(len, tokens))
    padded = np.frombuffer(b"".join(token.ljust(width, _PADDING) for token in tokens), f"V{width}")
    token_indices = items.copy()
    token_indices[starts[1:] - 1] += len(labels)
    block_size = max(_BLOCK_BYTES // width, 1)
    text = b"".join(
        padded[token_indices[offset : offset + block_size]].tobytes().translate(None, _PADDING)
        for offset in range(0, len(token_indices), block_size)
    )
    return [line.decode() for line in text.split(_END)[:-1]]
