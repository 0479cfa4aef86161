"""Prints results on standard output."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import typer
from rich.table import Table

from omo_agents._support.files import to_json
from omo_agents._support.formatting import escape_controls, format_number
from omo_agents.cli.console import print_line, print_message, results
from omo_agents.roads.lookup import get_network

if TYPE_CHECKING:
    from pandas import DataFrame

    from omo_agents.experiments.report import Report
    from omo_agents.experiments.sweep import Sweep
    from omo_agents.runtime.batch.result import Batch
    from omo_agents.runtime.run import Run

_MAX_ROW_COUNT = 12
_MAX_COORDINATE_COUNT = 40
_SOLUTION_METRICS = (
    *("objective", "total_cost", "vehicle_time", "vehicle_distance", "revenue"),
    *("price_of_anarchy", "unassigned_trips"),
)
_VERDICT_HEADLINES = {
    "holds": "holds. Learning in parallel had no regret.",
    "violated": "violated. Regret is linear or above its bound.",
    "not-monotone": "not-monotone. The no-regret theorem does not cover this game.",
    "inconclusive": "inconclusive.",
}
_OWN_REGRET_SUFFIXES = {"exact": "", "local": " (local optimum)", "upper bound": " (at most)"}


def print_result(
    summary: Mapping[str, Any],
    is_json: bool,
    output_directory: Path | None,
    print_details: Callable[[], None],
) -> None:
    """Print a command's result, and exit with status 1 if it fell short of its target."""
    for note in summary.get("notes", ()):
        print_message(note)
    if is_json:
        print_line(to_json(summary))
    else:
        print_details()
        if output_directory is not None:
            print_line()
            print_line(f"Report and tables: {output_directory / 'report.html'}")
    if summary.get("reached") is False and summary["kind"] in ("run", "batch"):
        print_message(f"The requested gap was not reached in {summary['rounds']:,} rounds.")
    if summary.get("reached") is False or summary.get("failed"):
        raise typer.Exit(1)


def print_grid(*rows: tuple[str, ...]) -> None:
    table = Table.grid(padding=(0, 2), pad_edge=True)
    for row in rows:
        table.add_row(*map(escape_controls, row))
    results.print(table)


def print_table(name: str, table: DataFrame, max_row_count: int = _MAX_ROW_COUNT) -> None:
    suffix = f" (the first {max_row_count} of {len(table):,} rows)" * (len(table) > max_row_count)
    shown = table.head(max_row_count).rename(columns=escape_controls)
    shown = shown.map(lambda cell: escape_controls(cell) if isinstance(cell, str) else cell)
    text = shown.to_string(index=False, float_format="{:.6g}".format, na_rep="")
    for line in ("", f"{name}{suffix}:", *text.split("\n")):
        print_line(line)


def _format_error_row(summary: Mapping[str, Any], qualifier: str = "") -> tuple[str, str, str]:
    key, label = ("gap", "Relative gap") if "gap" in summary else ("residual", "Residual")
    return label, f"{summary[key]:.3g}", f"0 at an equilibrium{qualifier}"


def print_play(result: Any) -> None:
    """Print a run or a batch."""
    (_print_batch if result.summary()["kind"] == "batch" else _print_run)(result)


def _print_batch(batch: Batch) -> None:
    summary = batch.summary()
    print_line(
        f"{summary['scenario']}: {summary['replicas']:,} replicas of {summary['learner']} for "
        f"{summary['rounds']:,} rounds in {summary['seconds']:.2f} s"
    )
    print_table("Means and 95% intervals", batch.means, 4 * _MAX_ROW_COUNT)
    print_line()
    print_line("Verdicts:", "bold")
    print_grid(*((verdict, f"{count:,}") for verdict, count in summary["verdicts"].items()))


def _print_run(run: Run) -> None:
    summary, network = run.summary(), get_network(run.game)
    players = f"{len(network.demand):,} O/D pairs" if network else f"{summary['players']:,} players"
    print_line(
        f"{summary['scenario']}: {players} learned by {summary['learner']} for {run.rounds:,} "
        f"rounds ({run.queries:,} queries) in {summary['seconds']:.2f} s"
    )
    print_line()
    print_grid(*_list_regret_rows(run))
    _print_classes(summary)
    _print_own_regrets(run)
    print_line()
    print_line(f"Verdict: {_VERDICT_HEADLINES[run.verdict]}", "bold")
    print_grid(*(("-", reason) for reason in run.verdict.reasons))


def _list_regret_rows(run: Run) -> list[tuple[str, str, str]]:
    from omo_agents.regret.verdict import is_worst_case_distinct

    has_pool = len(run.nature.get_game_pool(run.game)) > 1
    uses_mean_game = has_pool and run.nature.get_mean_game(run.game) is not None
    rows = [
        ("Joint regret", run.regret, "lost against the best fixed strategy in hindsight"),
        ("  per round", run.regret / run.rounds, "no regret means this tends to 0 or below"),
        ("Bound", run.bound, "what the theorem allows, with this run's constants")
        if run.analysis.has_theorem
        else ("Reference bound", run.bound, "what gradient descent would have guaranteed"),
    ]
    if is_worst_case_distinct(run.regret, run.worst_case_regret):
        rows.append(("Worst case", run.worst_case_regret, "lost against the worst-case strategy"))
    error_row = _format_error_row(run.summary(), " of nature's mean game" * uses_mean_game)
    return [error_row, *((label, format_number(value), text) for label, value, text in rows)]


def _print_own_regrets(run: Run) -> None:
    names = list(run.own_regret)
    regret = run.analysis.own_regret._replace(values=np.array(list(run.own_regret.values())))
    is_truncated = len(regret.values) > _MAX_ROW_COUNT
    players = np.argsort(-regret.values) if is_truncated else np.arange(len(regret.values))
    radius = f", within {regret.radius:.3g} of the start" if regret.radius else ""
    title = "The largest own regrets" if is_truncated else "Each player's own regret"
    print_line()
    print_line(f"{title}{_OWN_REGRET_SUFFIXES[regret.kind]}{radius}:")
    shown = players[:_MAX_ROW_COUNT]
    print_grid(*((names[i], format_number(regret.values[i])) for i in shown))


def print_solution(summary: Mapping[str, Any], tables: Mapping[str, DataFrame]) -> None:
    outcome = "solved" if summary["reached"] else "not solved"
    print_line(
        f"{summary['scenario']}: {outcome} by {summary['method']} in {summary['seconds']:.3f} s"
    )
    print_line()
    keys = [key for key in _SOLUTION_METRICS if key in summary]
    print_grid(
        _format_error_row(summary),
        *((key.replace("_", " ").capitalize(), f"{summary[key]:,.12g}", "") for key in keys),
    )
    _print_classes(summary)
    for name, table in tables.items():
        print_table(name, table)


def _print_classes(summary: Mapping[str, Any]) -> None:
    if classes := summary.get("classes"):
        is_run = summary["kind"] == "run"
        keys = ("vehicles", "experienced_cost" if is_run else "mean_cost", "gap")
        print_line()
        print_grid(
            ("Class", "Routes", "Vehicles", "Mean cost" + " over all rounds" * is_run, "Own gap"),
            *(
                (name, row["routes"], *(format_number(row[key]) for key in keys))
                for name, row in classes.items()
            ),
        )


def print_comparison(comparison: Report) -> None:
    summary, metrics = comparison.summary, comparison.tables["metrics"]
    print_line(f"A is {summary['a']}, and B is {summary['b']}.")
    for line in (summary["conclusion"], *summary["warnings"]):
        print_line(line)
    print_table("metrics", metrics, len(metrics))


def print_design(summary: Mapping[str, Any], tolls: DataFrame) -> None:
    from omo_agents.reporting.header import build_header

    header = build_header(summary, {})
    print_line(f"{summary['scenario']}: {header.conclusion}")
    print_line()
    print_grid(*header.metrics.items())
    print_table("tolls", tolls.sort_values("toll", ascending=False, kind="stable"))


def print_check(summary: Mapping[str, Any]) -> None:
    games = summary["games"]
    finding = "monotone" if summary["proved"] else "no counterexample found, which is no proof"
    finding = finding if summary["monotone"] else "NOT monotone"
    mismatch = "" if summary["derivatives_agree"] else "; F DISAGREES with the utilities"
    print_line(f"{summary['scenario']}: {finding}{mismatch}", "bold")
    for index, game in enumerate(games):
        print_line()
        if len(games) > 1:
            print_line(f"Game {index} of nature's pool:")
        print_grid(*(("-", reason) for reason in game["reasons"]))
        for name, point in zip("xy", game["witness"] or (), strict=False):
            is_short = len(point) <= _MAX_COORDINATE_COUNT
            print_line(f"  {name} = {point if is_short else 'see --json'}")


def print_sweep(sweep: Sweep) -> None:
    summary, cells, table = sweep.summary, sweep.tables["cells"], sweep.tables["sweep"]
    print_line(
        f"{summary['scenario']}: {summary['cells']:,} cells, {summary['skipped']:,} already done, "
        f"{summary['failed']:,} failed, in {summary['seconds']:.1f} s"
    )
    if len(table):
        shown = table[table["metric"].isin(["error", "joint_regret", "worst_case_regret"])]
        print_table("Means and 95% intervals", shown, 4 * _MAX_ROW_COUNT)
    for message in cells["message"][cells["status"] == "failed"].unique()[:_MAX_ROW_COUNT]:
        print_message(f"Failed: {message.partition('\n')[0]}")


def print_names() -> None:
    from omo_agents.experiments.builtin_scenarios import list_builtin_scenarios
    from omo_agents.learners.registry import LEARNER_ALIASES

    print_line("Scenarios", "bold")
    print_grid(*((name, s.description) for name, s in list_builtin_scenarios().items()))
    print_line()
    print_line("Learners", "bold")
    rows = []
    for rule, (name, *aliases) in LEARNER_ALIASES.items():
        suffix = f" Also: {', '.join(aliases)}." if aliases else ""
        rows.append((name, (rule.__doc__ or "").partition("\n")[0] + suffix))
    print_grid(*rows)
