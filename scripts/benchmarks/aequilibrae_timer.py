"""Times AequilibraE 2.0's biconjugate Frank-Wolfe, the peer of the road benchmarks."""

import logging
import os
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import omo_agents as omo
from omo_agents._support.arrays import Floats
from omo_agents.roads.cost_terms import PowerTerm

_MIN_FREE_FLOW_TIME = 1e-12  # AequilibraE refuses a free-flow time of zero.


def time_assignment(network: omo.Network, gap: float, threads: int) -> float:
    """Return the seconds to build the graph and assign, excluding imports and conversion."""
    return run_assignment(network, gap, threads)[0]


def run_assignment(network: omo.Network, gap: float, threads: int) -> tuple[float, Floats]:
    """The seconds taken, and the link flows."""
    os.environ["AEQ_SHOW_PROGRESS"] = "FALSE"
    from aequilibrae import matrix, routing, traffic
    from aequilibrae.traffic.vdf import bpr
    from threadpoolctl import threadpool_limits

    links, (zones, trips) = build_link_table(network), build_trip_table(network)
    logging.getLogger("aequilibrae").disabled = True
    # Idle BLAS threads would compete with its own.
    with threadpool_limits(1, "blas"):
        start_time = perf_counter()
        demand: Any = matrix.AequilibraeMatrix(index=zones)
        demand["trips"] = trips
        options = {"block_centroid_flows": bool(network.closed.any())}
        drivers = traffic.TrafficClass(mode="c", cost="time", demand=demand, graph_options=options)
        assignment = traffic.TrafficAssignment(
            network=routing.Network(links, centroids=zones),
            classes=[drivers],
            algorithm="bfw",
            vdf=bpr,
            time_field="time",
            capacity_field="capacity",
            name_mapping={"alpha": "b", "beta": "power"},
        )
        flows = assignment.execute(max_iterations=20_000, rgap=gap, cores=threads)["PCE_tot"]
        seconds = perf_counter() - start_time
    return seconds, flows.reindex(links["link_id"]).fillna(0).to_numpy()


def build_link_table(network: omo.Network) -> pd.DataFrame:
    """Tolls and distance costs are folded into the free-flow time, which changes no cost."""
    delay, *others = network.costs.terms
    if others or not isinstance(delay, PowerTerm) or delay.background.any():
        raise ValueError(f"{network.name} does not have plain BPR costs")
    time = np.maximum(network.costs.constant, _MIN_FREE_FLOW_TIME)
    columns = {
        "link_id": 1 + np.arange(len(time)),
        "a_node": 1 + network.tail,
        "b_node": 1 + network.head,
        "direction": 1,
        "modes": "c",
        "time": time,
        "b": delay.weight / time,
        "capacity": delay.capacity,
        "power": delay.power,
    }
    return pd.DataFrame(columns)


def build_trip_table(network: omo.Network) -> tuple[Any, Floats]:
    """The zones, numbered from 1 like the nodes, and the trips between them."""
    zones = np.unique(np.r_[network.origin, network.destination, np.flatnonzero(network.closed)])
    trips = np.zeros((len(zones), len(zones)))
    trips[zones.searchsorted(network.origin), zones.searchsorted(network.destination)] = (
        network.demand
    )
    return 1 + zones, trips
