"""Results by class and by turn, and the trips that were not assigned."""

from typing import TYPE_CHECKING, Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.tables import build_dataframe
from omo_agents.roads.classes import get_class_network
from omo_agents.roads.hierarchy.shortest import divide_excess_cost, get_shortest_routes
from omo_agents.roads.network import Network

if TYPE_CHECKING:
    from pandas import DataFrame

    from omo_agents.roads.game import TrafficGame


def build_optional_tables(network: Network, x: Floats) -> dict[str, DataFrame]:
    """Return the tables "classes", "turns" and "unassigned", each only if `network` has any."""
    tables = {}
    if network.classes:
        rows = summarize_classes(network, x)
        columns = {key: [row[key] for row in rows.values()] for key in next(iter(rows.values()))}
        tables["classes"] = build_dataframe({"class": list(rows)} | columns)
    if network.turns:
        tables["turns"] = _build_turn_table(network, x)
    if network.unassigned:
        tables["unassigned"] = build_dataframe(dict(network.unassigned))
    return tables


def summarize_classes(network: Network, x: Floats) -> dict[str, dict[str, Any]]:
    """Return each class's vehicles, costs and gap at the point `x`, by name."""
    total_flow = network.compute_total_flow(x)
    costs, times = network.costs(total_flow), network.costs.compute_travel_time(total_flow)
    has_tolls, rows = any(entry.tolls is not None for entry in network.classes), {}
    for entry, flow in zip(network.classes, network.compute_class_flows(x), strict=True):
        class_costs = (costs + entry.fixed_cost) * (network.open_links & entry.allowed)
        routes = get_shortest_routes(get_class_network(network, entry))
        shortest = routes.compute_total_cost(class_costs) / entry.pce
        vehicles, total = float(entry.demand.sum()), float(flow @ class_costs)
        row = rows[entry.name] = {
            "routes": "chosen" if entry.routes is None else "fixed",
            "vehicles": vehicles,
            "pce": entry.pce,
            "total_cost": total,
            "mean_cost": total / vehicles,
            "mean_travel_time": float(flow @ times) / vehicles,
            "gap": max(divide_excess_cost(total - shortest, shortest), 0.0),
        }
        if network.lengths is not None:
            row["mean_distance"] = float(flow @ network.lengths) / vehicles
        if has_tolls:
            row["revenue"] = 0.0 if entry.tolls is None else float(flow @ entry.tolls)
    return rows


def compute_experienced_costs(
    game: TrafficGame, player_costs: Floats, mean_gradient: Floats
) -> list[float]:
    """Return each class's mean cost per vehicle over the rounds of a run.

    Args:
        game: The game that was played.
        player_costs: Each player's mean cost per round, for all its car equivalents.
        mean_gradient: The mean of the rounds' link costs, in the layout of `x`.
    """
    network, routed_totals = game.network, np.bincount(game.player_classes, player_costs)
    shared_costs = mean_gradient[: len(network.tail)] - network.class_offsets[0]
    totals = iter(routed_totals)
    return [
        float(next(totals) if c.link_flow is None else c.link_flow @ (shared_costs + c.fixed_cost))
        / float(c.pce * c.demand.sum())
        for c in network.classes
    ]


def _build_turn_table(network: Network, x: Floats) -> DataFrame:
    """Return a row for each permitted turn at the junctions that have a penalty or ban."""
    assert network.turns is not None
    _, in_link, out_link = network.turns
    is_turn = (in_link >= 0) & (out_link >= 0)
    in_link, out_link = in_link[is_turn], out_link[is_turn]
    links, flow = network.road_link_count + np.flatnonzero(is_turn), network.compute_total_flow(x)
    ids = np.arange(len(flow)) if network.link_ids is None else network.link_ids
    columns = {
        "from_node": network.nodes[network.tail[in_link]],
        "via_node": network.nodes[network.head[in_link]],
        "to_node": network.nodes[network.head[out_link]],
        "from_link": ids[in_link],
        "to_link": ids[out_link],
        "penalty": network.costs(flow)[links],
        "flow": flow[links],
    }
    class_flows = zip(network.classes, network.compute_class_flows(x), strict=False)
    return build_dataframe(columns | {f"flow_{c.name}": row[links] for c, row in class_flows})
