"""Solves and checks a scenario, as `omo solve` and `omo check` do."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omo_agents._support.errors import AccuracyError, InputError
from omo_agents._support.timer import get_compute_time
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.equilibrium.solve import solve
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.games.base import Game
from omo_agents.games.nature import Fixed
from omo_agents.games.tables import select_table_game
from omo_agents.roads.lookup import get_network
from omo_agents.roads.network import Network

if TYPE_CHECKING:
    from omo_agents.experiments.road_analysis import RoadOutputs

type Tables = dict[str, Any]


def solve_experiment(
    loader: ExperimentLoader,
    gap: float | None,
    method: str,
    objective: str,
    output_directory: Path | None,
    overwrite: bool,
    progress: Callable[[int, float], object] | None = None,
    road_outputs: RoadOutputs | None = None,
) -> tuple[dict[str, Any], Callable[[], Tables]]:
    """Solve nature's mean game, and return its summary and a function that returns its tables."""
    start_time = get_compute_time()
    problem = loader.build_game() if loader.experiment.nature else loader.load_problem()
    mean_game = problem
    if isinstance(problem, Game):
        mean_game = (problem.nature or Fixed()).get_mean_game(problem) or problem
    is_network = get_network(mean_game) is not None
    if objective != "user" and not is_network:
        raise InputError(f"--objective is for road networks, and {problem.name} is not one")
    if road_outputs:
        road_outputs.check_options(get_network(mean_game), output_directory)
    manifest = {"kind": "solve", "scenario": problem.name, "gap": gap, "method": method}
    save_result = prepare_output(
        loader, manifest | {"objective": objective}, output_directory, overwrite
    )
    options: dict[str, Any] = {"objective": objective, "progress": progress} if is_network else {}
    notes = [*problem.notes, *list_notes(problem, loader)]
    try:
        result = solve(mean_game, gap, method=method, **options)
    except AccuracyError as error:
        result = cast(Equilibrium, error.best)
        notes.append(f"Not solved: {error}.")
    summary = result.summary() | {"scenario": problem.name, "notes": notes}
    summary["seconds"] = get_compute_time() - start_time
    build_tables = cache(lambda: _build_tables(result, problem, mean_game))
    is_requested = road_outputs and road_outputs.has_route_table
    if is_network and output_directory and not is_requested and "routes" not in build_tables():
        notes.append("routes.csv would be very large, and is written only with --route-table.")
    if road_outputs:
        tables = road_outputs.add_tables(result, build_tables())
        save_result(summary, lambda: tables, road_outputs.list_attachments(result))
    else:
        save_result(summary, build_tables)
    return summary, build_tables


def prepare_output(
    loader: ExperimentLoader, manifest: dict[str, Any], path: Path | None, overwrite: bool
) -> Callable[..., None]:
    """Check the output directory and hash the inputs, before the work starts.

    Returns:
        A function that writes a summary, the tables that a function returns, and any attachments.
        It does nothing if `path` is None.
    """
    if path is None:
        return lambda *_: None
    from omo_agents.experiments.provenance import build_provenance
    from omo_agents.runtime.storage.run_directory import RunDirectory

    directory = RunDirectory(path)
    directory.check_directory_unused(overwrite, loader.inputs)
    manifest = manifest | build_provenance(loader, path)
    return lambda summary, build_tables, attachments=None: directory.save_result(
        manifest, summary, build_tables(), overwrite, loader.inputs, attachments
    )


def _build_tables(result: Equilibrium, problem: Game | Network, mean_game: Any) -> Tables:
    from omo_agents.reporting.contents import build_equilibrium_tables

    if isinstance(problem, Game) and get_network(mean_game) is None:
        return select_table_game(problem, mean_game, result.x).tables(result.x)
    return build_equilibrium_tables(result)


def list_notes(problem: Game | Network, loader: ExperimentLoader) -> list[str]:
    notes = []
    if loader.experiment.routes is not None or loader.experiment.track is not None:
        notes.append("This is the equilibrium over all routes; routes and track apply to runs.")
    if isinstance(problem, Game) and problem.nature is not None:
        notes.append(
            "Nature keeps changing this game; this is the equilibrium of the scenario's own."
            if problem.nature.get_mean_game(problem) is None
            else "This is the equilibrium of the mean of the games that nature plays."
        )
    return notes


def check_experiment(loader: ExperimentLoader) -> dict[str, Any]:
    """Return the result of `check` for each game in nature's pool, as one summary."""
    from omo_agents.equilibrium.check import summarize_checks

    start_time = get_compute_time()
    return summarize_checks(loader.build_game()) | {"seconds": get_compute_time() - start_time}
