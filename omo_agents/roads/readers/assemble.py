"""The one path from tables of links, trips, nodes and turns to a Network."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.network import Network
from omo_agents.roads.network_checks import UnreachableDemandError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers import zones as zone_tables
from omo_agents.roads.readers.demand import Demand, build_demand, select_trips
from omo_agents.roads.readers.nodes import to_label_array
from omo_agents.roads.readers.road_links import RoadLinks
from omo_agents.roads.readers.sources import Sources
from omo_agents.roads.readers.turn_tables import TurnTable

type Demands = dict[TrafficClass | None, Demand]


# An input near 1e308 overflows to infinity, which the checks then treat like the input "inf".
@np.errstate(over="ignore")
def build_network(sources: Sources, closed: Iterable[Hashable]) -> Network:
    """Build the network that `sources` describe. `closed` has the ids of more nodes to close."""
    links, options = RoadLinks(sources), sources.options
    nodes, zones = links.nodes, None
    nodes.close_nodes(closed)
    if sources.nodes:
        sources.nodes.drop_columns(options.ignored_names)
        zones = zone_tables.read_node_zones(sources.nodes, nodes.apply_node_table(sources.nodes))
    zone_tables.mark_centroids(links.columns, nodes, zones)
    if sources.zones:
        zones = zone_tables.read_zone_table(sources.zones, nodes)
    fields = links.read_fields()
    demands = _read_demands(sources, links, zones)
    fields = links.append_connectors(fields) | {
        "nodes": to_label_array(nodes.labels),
        "tail": nodes.tail,
        "head": nodes.head,
        "closed": nodes.closed,
        "coordinates": nodes.coordinates,
        "zones": np.flatnonzero(nodes.is_centroid | nodes.find_nodes_below(sources.zone_limit)),
        "name": sources.name,
    }
    turns = None
    if sources.turns and sources.turns.row_count:
        groups, uses = sources.config.use_groups or {}, links.class_uses
        turns = TurnTable(sources.turns, options, fields["time_unit"], groups, uses)

    def create_network() -> Network:
        network = _create_road_network(sources, links, fields, demands)
        if turns:
            return turns.apply_turns(network, links.dropped_links)
        return network.with_turns({}, False) if options.allow_u_turns is False else network

    return _handle_unreachable_pairs(create_network, sources, links, demands)


def _read_demands(sources: Sources, links: RoadLinks, zones: zone_tables.Zones | None) -> Demands:
    options = sources.options
    has_periods = any(
        table.has_column(*headers.PERIOD)
        for table in (*sources.trips.values(), sources.turns)
        if table
    )
    if options.period is not None and not (has_periods or sources.links.has_periods):
        raise InputError(
            f"period is {options.period!r}, but neither the demand nor the links of {sources.name} "
            "have such a period; remove it, or choose the period's file with demand="
        )
    names = {spec.name.lower() for spec in sources.trips if spec}
    rows = {
        spec: select_trips(table, options, spec, names) for spec, table in sources.trips.items()
    }
    ends = [end for class_rows in rows.values() for end in class_rows.ends]
    demand_ends = zone_tables.locate_demand_ends(links.columns, links.nodes, zones, ends)
    skips = bool(options.skip_unreachable)
    demands = {spec: build_demand(rows[spec], demand_ends, skips) for spec in rows}
    for demand in demands.values() if options.close_centroids else ():
        links.nodes.closed[demand.pairs.origin] = links.nodes.closed[demand.pairs.destination] = (
            True
        )
    return demands


def _create_road_network(
    sources: Sources, links: RoadLinks, fields: dict[str, Any], demands: Demands
) -> Network:
    unassigned, notes = _list_unassigned_trips(demands), sources.collect_notes()
    if unassigned:
        trips = unassigned["demand"]
        notes += (
            f"{trips.sum():,.10g} trips in {len(trips):,} O/D pairs have no route and are not "
            "assigned; the table named unassigned lists them",
        )
    pairs = next(iter(demands.values())).pairs._asdict()
    try:
        network = Network(**fields, **pairs, notes=notes, unassigned=unassigned)
    except UnreachableDemandError:
        raise
    except InputError as error:
        raise InputError(f"{sources.links.name}: {error}") from None
    if None in demands:
        return network
    reader_fields: dict[str, Any] = dict.fromkeys(("uses", "demand_column", "demand_filter"))
    return network.with_classes(
        replace(links.resolve_class(spec, network), demand=demand.pairs, **reader_fields)
        for spec, demand in demands.items()
        if spec
    )


def _list_unassigned_trips(demands: Demands) -> dict[str, Any] | None:
    rows = [
        (
            origin,
            destination,
            trips * (spec.demand_scale if spec else 1),
            reason,
            spec and spec.name,
        )
        for spec, demand in demands.items()
        for origin, destination, trips, reason in demand.skipped
    ]
    if not rows:
        return None
    origins, destinations, trips, reasons, classes = zip(*rows, strict=True)
    return ({} if None in demands else {"class": np.array(classes)}) | {
        "origin": to_label_array(origins),
        "destination": to_label_array(destinations),
        "demand": np.array(trips),
        "reason": np.array(reasons),
    }


def _handle_unreachable_pairs(
    create_network: Callable[[], Network], sources: Sources, links: RoadLinks, demands: Demands
) -> Network:
    """Create the network. Skip the pairs that have no route, or name the first one's row."""
    labels = links.nodes.labels
    while True:
        try:
            return create_network()
        except UnreachableDemandError as error:
            keys = error.origin * len(labels) + error.destination
            for spec, demand in demands.items():
                pairs = demand.pairs
                is_unreachable = np.isin(pairs.origin * len(labels) + pairs.destination, keys)
                if error.class_name not in (None, spec and spec.name) or not is_unreachable.any():
                    continue
                if not sources.options.skip_unreachable or is_unreachable.all():
                    location = demand.format_location(demand.rows[is_unreachable.argmax()])
                    message = str(error).removeprefix(sources.name).lstrip(":, ")
                    raise InputError(
                        f"{location}: {message}{_suggest_options(sources, links)}"
                    ) from None
                demand.skip_pairs(is_unreachable, labels)


def _suggest_options(sources: Sources, links: RoadLinks) -> str:
    options, nodes = sources.options, links.nodes
    suggestions = {
        "skip_unreachable=true to assign the other trips": not options.skip_unreachable,
        "uses to admit more links": links.dropped_links,
        'unlisted_turns="allow"': sources.turns and "ib_link_id" in sources.turns.headers,
        "close_centroids=false": (nodes.closed & nodes.is_centroid).any(),
    }
    return "".join(f", or set {text}" for text, applies in suggestions.items() if applies)
