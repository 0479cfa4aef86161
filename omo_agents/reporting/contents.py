"""Converts an equilibrium or a check to the summary and tables of a report."""

from typing import TYPE_CHECKING, Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.tables import build_dataframe
from omo_agents.roads.lookup import get_network

if TYPE_CHECKING:
    from pandas import DataFrame

    from omo_agents.equilibrium.monotonicity.check import CheckResult
    from omo_agents.equilibrium.result import Equilibrium
    from omo_agents.equilibrium.sensitivity.tolls import TollDesign


def add_map_tables(tables: dict[str, DataFrame], problem: object) -> dict[str, DataFrame]:
    """Return `tables` with the data for a map, if `problem` is a network or a game on one."""
    if (network := get_network(problem)) is None:
        return tables
    # Imported here, so that other games do not load the routing kernels.
    from omo_agents.roads.tables import build_map_tables

    return tables | build_map_tables(network)


def build_travel_metrics(problem: object, x: Floats) -> dict[str, Any]:
    """Return the vehicle time, distance and revenue at `x`, if `problem` has a road network."""
    if (network := get_network(problem)) is None:
        return {}
    from omo_agents.roads.tables import compute_travel_metrics

    return compute_travel_metrics(network, x)


def build_equilibrium_tables(result: Equilibrium) -> dict[str, DataFrame]:
    """Return the tables of `result`, with a road network's map data and tolls."""
    tables = add_map_tables(result.tables(), result.problem)
    if getattr(result, "kind", None) == "system":
        from omo_agents.roads.tables import compute_toll_columns

        for name, tolls in compute_toll_columns(result.problem, result.x).items():
            tables["links"][name] = tolls[: result.problem.road_link_count]
    return tables


def build_design_tables(design: TollDesign) -> dict[str, DataFrame]:
    """Return the tolls of `design`, and the link and map tables of its equilibrium."""
    links = add_map_tables({"links": design.equilibrium.link_table()}, design.network)
    return {"tolls": design.toll_table()} | links


def build_check_contents(check: CheckResult) -> tuple[dict[str, Any], dict[str, DataFrame]]:
    """Return the summary of `check`, and a table of its witness if it has one."""
    summary = {"kind": "check", "scenario": "Check", "derivatives_agree": check.derivatives_agree}
    summary |= check.summary()
    if check.witness is None:
        return summary, {}
    x, y = check.witness
    return summary, {"witness": build_dataframe({"variable": np.arange(len(x)), "x": x, "y": y})}
