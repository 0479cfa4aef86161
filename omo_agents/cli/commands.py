"""The subcommands. Each imports what it needs when it runs, so that `--help` is instant."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from omo_agents._support.errors import InputError
from omo_agents.cli import options as o

if TYPE_CHECKING:
    from omo_agents.cli.console import ProgressDisplay
    from omo_agents.experiments.scenario import ExperimentLoader

app = typer.Typer(
    help="Independent learners, joint regret and certified equilibria. Try: omo run mln",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        from omo_agents.cli.console import print_line

        print_line(f"omo-agents {version('omo-agents')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
@o.expand_option_groups
def run(
    *,
    source: o.ScenarioOptions,
    learner: o.Learner = None,
    step: o.Step = None,
    rounds: o.Rounds = None,
    until_gap: o.UntilGap = None,
    seed: o.Seed = None,
    seeds: o.Seeds = None,
    noise: o.Noise = None,
    routes: o.Routes = None,
    track: o.Track = None,
    threads: o.Threads = None,
    cluster: o.RayOptions,
    asynchronous: o.Asynchronous = False,
    max_staleness: o.MaxStaleness = None,
    schedule: o.Schedule = None,
    target: o.OutputOptions,
) -> None:
    """Let the players learn, and measure their joint regret."""
    run_settings = {
        "learner.name": learner,
        "learner.step": step and _parse_value(step),
        "rounds": rounds,
        "until_gap": until_gap,
        "seed": seed,
        "noise": noise,
        "routes": routes and _parse_value(routes),
        "track": _parse_track(track or []),
    }
    out, overwrite, json = target
    with _start_work(json, out) as display:
        from omo_agents.cli import output
        from omo_agents.experiments.launch import run_experiment
        from omo_agents.runtime.executor_config import ExecutorConfig

        loader = _create_loader(source, threads, run_settings)
        config = ExecutorConfig(
            **_parse_ray_options(cluster),
            asynchronous=asynchronous,
            max_staleness=max_staleness,
            schedule=schedule,
        )
        result = run_experiment(loader, config, out, overwrite, display.report_round, seeds)
        summary = _analyze_run(result, json)
    output.print_result(summary, json, out, lambda: output.print_play(result))


@app.command()
@o.expand_option_groups
def solve(
    *,
    source: o.ScenarioOptions,
    gap: o.Gap = None,
    method: o.Method = "auto",
    objective: o.Objective = "user",
    skim_format: o.SkimFormat = None,
    selected_links: o.SelectedLinks = None,
    route_table: o.RouteTable = False,
    threads: o.Threads = None,
    target: o.OutputOptions,
) -> None:
    """Find the equilibrium, and measure its gap."""
    out, overwrite, json = target
    with _start_work(json) as display:
        from omo_agents.cli import output
        from omo_agents.experiments.solving import solve_experiment

        loader, road_outputs = _create_loader(source, threads), None
        if skim_format is not None or selected_links or route_table:
            from omo_agents.experiments.road_analysis import RoadOutputs

            links = list(map(_parse_link, selected_links or ()))
            road_outputs = RoadOutputs(skim_format, links, route_table)
        display.report_phase("solving")
        summary, build_tables = solve_experiment(
            loader, gap, method, objective, out, overwrite, display.report_iteration, road_outputs
        )
        tables = build_tables() if "residual" in summary and not json else {}
    output.print_result(summary, json, out, lambda: output.print_solution(summary, tables))


@app.command()
@o.expand_option_groups
def design(
    *,
    source: o.ScenarioOptions,
    links: o.TollableLinks = None,
    max_toll: o.MaxToll = None,
    threads: o.Threads = None,
    target: o.OutputOptions,
) -> None:
    """Find tolls on a road network that locally minimize total travel time."""
    out, overwrite, json = target
    with _start_work(json) as display:
        from omo_agents.cli import output
        from omo_agents.experiments.toll_design import design_experiment

        def report_solve(solve_count: int, travel_time: float) -> None:
            display.report_phase(f"solve {solve_count}, travel time {travel_time:,.8g}")

        loader = _create_loader(source, threads)
        display.report_phase("solving")
        keys = list(map(_parse_link, links or ()))
        summary, tolls = design_experiment(loader, keys, max_toll, out, overwrite, report_solve)
    output.print_result(summary, json, out, lambda: output.print_design(summary, tolls))


@app.command()
@o.expand_option_groups
def check(source: o.ScenarioOptions, json: o.Json = False) -> None:
    """Prove or refute that the game is monotone, and compare F with the utilities."""
    with _start_work(json) as display:
        from omo_agents.cli import output
        from omo_agents.experiments.solving import check_experiment

        loader = _create_loader(source)
        display.report_phase("checking")
        summary = check_experiment(loader)
    output.print_result(summary, json, None, lambda: output.print_check(summary))


@app.command()
@o.expand_option_groups
def resume(
    directory: o.Directory,
    *,
    rounds: o.Rounds = None,
    until_gap: o.UntilGap = None,
    allow_code: o.AllowCode = False,
    cluster: o.RayOptions,
    json: o.Json = False,
) -> None:
    """Continue an interrupted run, or extend a finished one."""
    with _start_work(json, directory) as display:
        from omo_agents.cli import output
        from omo_agents.experiments import launch

        result = launch.resume(
            directory,
            rounds=rounds,
            until_gap=until_gap,
            **_parse_ray_options(cluster),
            progress=display.report_round,
            allow_code=allow_code,
        )
        summary = _analyze_run(result, json)
    output.print_result(summary, json, directory, lambda: output.print_play(result))


@app.command()
@o.expand_option_groups
def compare(a: o.FirstResult, b: o.SecondResult, target: o.OutputOptions) -> None:
    """Show the differences between two results. With --out, write them as a page."""
    out, overwrite, json = target
    with _start_work(json) as display:
        from omo_agents.cli import output
        from omo_agents.experiments.compare import compare_results

        display.report_phase("comparing")
        result = compare_results(a, b, out, overwrite)
    output.print_result(result.summary, json, out, lambda: output.print_comparison(result))


@app.command()
def report(directory: o.Directory) -> None:
    """Write the directory's HTML report again, from its tables."""
    with _start_work() as display:
        from omo_agents.cli.console import print_line
        from omo_agents.reporting.results import rebuild_report

        display.report_phase("writing the report")
        path = rebuild_report(directory)
    print_line(path)


@app.command()
def sweep(
    file: o.SweepFile,
    workers: o.Workers = None,
    address: o.Address = None,
    queue_timeout: o.QueueTimeout = None,
    ray: o.SweepRay = True,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Run a grid of scenarios, learners, parameters and seeds."""
    with _start_work(json) as display:
        from omo_agents.cli import output
        from omo_agents.experiments.sweep import sweep as run_sweep

        options = _parse_ray_options(o.RayOptions(ray, workers, address, None, queue_timeout))
        result = run_sweep(file, out, **options, progress=display.report_trial)
    output.print_result(result.summary, json, result.folder, lambda: output.print_sweep(result))


@app.command("list")
def list_names() -> None:
    """Show the built-in scenarios and the learners."""
    from omo_agents.cli import output

    output.print_names()


@contextmanager
def _start_work(
    is_json: bool = False, run_directory: Path | None = None
) -> Iterator[ProgressDisplay]:
    """Show progress during the block, locate errors in users' code, and exit 130 on Ctrl-C."""
    from omo_agents.cli.console import capture_progress, print_message

    try:
        with capture_progress(is_json) as display:
            from omo_agents.experiments.user_code import translate_user_errors

            with translate_user_errors():
                yield display
    except KeyboardInterrupt:
        is_resumable = run_directory is not None and (run_directory / "run.json").exists()
        hint = f" Continue with: omo resume {run_directory}" if is_resumable else ""
        print_message(f"Interrupted.{hint}")
        raise typer.Exit(130) from None


def _analyze_run(result: Any, is_json: bool) -> dict[str, Any]:
    """Return the summary, and compute all that will be printed while progress is still shown."""
    summary: dict[str, Any] = result.summary()
    if not is_json and summary["kind"] == "run":
        _ = result.analysis.own_regret
    return summary


def _create_loader(
    source: o.ScenarioOptions,
    thread_count: int | None = None,
    run_settings: dict[str, Any] | None = None,
) -> ExperimentLoader:
    """Return the loader of `source`. Only `omo run` has `run_settings`, which its options give."""
    from omo_agents._support.threads import set_threads
    from omo_agents.experiments.scenario import ExperimentLoader
    from omo_agents.experiments.settings import RUN_SETTINGS, resolve_path
    from omo_agents.experiments.user_code import is_reference

    set_threads(thread_count)
    factors = {"toll_factor": source.toll_factor, "distance_factor": source.distance_factor}
    options = (run_settings or {}) | factors
    settings = {key: value for key, value in options.items() if value is not None}
    for assignment in source.settings or ():
        key, value = _parse_assignment("--set", assignment, "learner.delay=3")
        if options.get(key) is not None:
            raise InputError(f"{key} is given both by its option and by --set; remove one")
        if run_settings is None and key.partition(".")[0] in RUN_SETTINGS:
            raise InputError(f"--set {key} applies only to `omo run`; remove it")
        settings[key] = value
    # A path in an option starts at the working directory, and not at the experiment file.
    if is_reference(learner := str(settings.get("learner.name"))):
        settings["learner.name"] = str(resolve_path(Path.cwd(), learner))
    return ExperimentLoader.from_scenario(source.scenario, settings)


def _parse_ray_options(cluster: o.RayOptions) -> dict[str, Any]:
    """Return the keyword arguments for the options in `cluster` that are given."""
    from omo_agents.experiments.settings import with_setting

    options = {name: value for name, value in cluster._asdict().items() if value is not None}
    for assignment in options.pop("actor_options", ()):
        key, value = _parse_assignment("--actor-option", assignment, "num_gpus=1")
        options = with_setting(options, f"actor_options.{key}", value)
    return options


def _parse_assignment(option: str, assignment: str, example: str) -> tuple[str, Any]:
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not separator:
        raise InputError(f"{option} takes KEY=VALUE, such as {example}; got {assignment!r}")
    return key, _parse_value(text)


def _parse_link(text: str) -> str | tuple[str, ...]:
    """Return a link id, or the pair of node labels in "FROM,TO"."""
    return tuple(map(str.strip, text.split(","))) if "," in text else text.strip()


def _parse_track(pairs: list[str]) -> object:
    if "all" in pairs:
        return "all"
    return [list(map(_parse_value, pair.split(","))) for pair in pairs] or None


def _parse_value(text: str) -> Any:
    """Return `text` as a TOML value, or else as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except RecursionError, ValueError:
        return text.strip()
