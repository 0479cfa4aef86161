"""Times three vehicle classes against one, and compares their flows with AequilibraE's."""

import logging
import os
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from aequilibrae_timer import build_link_table, build_trip_table
from instances import copy_without_caches
from timing import Row, measure_min_seconds

import omo_agents as omo
from omo_agents._support.arrays import Floats

_PEER_GAP = 1e-5
_MODES = "cvt"


def build_classes(network: omo.Network) -> omo.Network:
    """Return `network` with cars, vans and trucks, whose total in car equivalents is its demand.

    Trucks may not use one in ten of the roads whose capacity is below 1,500.
    """
    assert network.costs.capacity is not None
    is_banned = (network.costs.capacity < 1500) & (np.arange(len(network.tail)) % 10 == 0)
    return network.with_classes(
        [
            omo.TrafficClass("car", demand_scale=0.6),
            omo.TrafficClass("van", demand_scale=0.2, distance_factor=0.25),
            omo.TrafficClass(
                "truck", demand_scale=0.1, pce=2, distance_factor=0.5, banned_links=is_banned
            ),
        ]
    )


def run_peer_assignment(network: omo.Network, gap: float) -> tuple[float, Floats]:
    """Return the seconds and the total link flows of AequilibraE's multi-class assignment."""
    os.environ["AEQ_SHOW_PROGRESS"] = "FALSE"
    from aequilibrae import matrix, routing, traffic
    from aequilibrae.traffic.vdf import bpr

    logging.getLogger("aequilibrae").disabled = True
    links, classes = build_link_table(network), []
    is_allowed = np.column_stack([entry.allowed for entry in network.classes])
    links["modes"] = ["".join(np.array(list(_MODES))[row]) for row in is_allowed]
    for mode, entry, member in zip(_MODES, network.classes, network.class_networks, strict=True):
        zones, trips = build_trip_table(member)
        demand: Any = matrix.AequilibraeMatrix(index=zones)
        demand[entry.name], links[mode] = trips / entry.pce, entry.fixed_cost
        options = {"block_centroid_flows": bool(network.closed.any())}
        classes.append(
            traffic.TrafficClass(
                mode=mode, cost="time", demand=demand, pce=entry.pce, fixed_cost_field=mode,
                graph_options=options,
            )
        )  # fmt: skip
    start_time = perf_counter()
    assignment = traffic.TrafficAssignment(
        network=routing.Network(links, centroids=zones),
        classes=classes,
        algorithm="bfw",
        vdf=bpr,
        time_field="time",
        capacity_field="capacity",
        name_mapping={"alpha": "b", "beta": "power"},
    )
    flows = assignment.execute(max_iterations=20_000, rgap=gap, cores=1)["PCE_tot"]
    return perf_counter() - start_time, flows.reindex(links["link_id"]).fillna(0).to_numpy()


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    if not (directory := networks / "Chicago-Sketch").is_dir():
        return []
    plain = omo.read_network(directory, toll_factor=0.02, distance_factor=0.04)
    network = build_classes(plain)
    # Each copy builds its hierarchies, but the classes' validation is not part of a solve.
    copies = [[copy_without_caches(original) for _ in range(4)] for original in (plain, network)]
    one, three = measure_min_seconds([lambda c=c: omo.solve(c.pop(), 1e-8) for c in copies], 3)  # type: ignore[misc]
    name = "Chicago-Sketch"
    rows = [(f"{name}: three classes ({three:.3g} s) over one, to 1e-8", three / one, "<=", 4.0)]
    if not quick:
        peer_seconds, peer_flow = run_peer_assignment(network, _PEER_GAP)
        flow = network.compute_total_flow(omo.solve(network, 1e-10).x)
        difference = np.abs(flow - peer_flow).sum() / flow.sum()
        peer = f"AequilibraE's at a gap of {_PEER_GAP:g}"
        rows += [
            (
                f"{name}: relative ℓ₁ distance of the total flows from {peer}",
                difference,
                "<=",
                2e-3,
            ),
            (
                f"{name}: three classes' time over {peer} ({peer_seconds:.3g} s)",
                three / peer_seconds,
                "<=",
                0.14,
            ),
        ]
    return rows
