"""Designs tolls for a scenario, as `omo design` does."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents._support.timer import get_compute_time
from omo_agents.equilibrium.sensitivity.tolls import optimize_tolls
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.experiments.solving import list_notes, prepare_output
from omo_agents.reporting.contents import build_design_tables
from omo_agents.roads.labels import LinkIndex
from omo_agents.roads.lookup import get_network

if TYPE_CHECKING:
    from pandas import DataFrame


def design_experiment(
    loader: ExperimentLoader,
    links: Sequence[str | tuple[str, ...]],
    max_toll: float | None,
    output_directory: Path | None,
    overwrite: bool,
    progress: Callable[[int, float], object],
) -> tuple[dict[str, Any], DataFrame]:
    """Optimize tolls on `links`, each an id or a pair of nodes. Return a summary and the tolls."""
    start_time, problem = get_compute_time(), loader.load_problem()
    if (network := get_network(problem)) is None:
        raise InputError(
            f"omo design needs a road network, and {problem.name} is not one; "
            "use omo.optimize_parameters in Python"
        )
    if loader.experiment.nature or getattr(problem, "nature", None):
        raise InputError("omo design takes fixed link costs; remove the scenario's nature")
    mask = LinkIndex(network).to_mask("--link", links)[: network.road_link_count] if links else None
    manifest = {"kind": "design", "scenario": problem.name, "links": links, "max_toll": max_toll}
    save_result = prepare_output(loader, manifest, output_directory, overwrite)
    design = optimize_tolls(
        network, mask, max_toll=np.inf if max_toll is None else max_toll, progress=progress
    )
    summary = design.summary()
    summary["seconds"] = get_compute_time() - start_time
    summary["notes"] = [*summary["notes"], *list_notes(problem, loader)]
    save_result(summary, lambda: build_design_tables(design))
    return summary, design.toll_table()
