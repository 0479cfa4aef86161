"""The header of a report: a result's conclusion and its main metrics."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from omo_agents.reporting.formatting import (
    Summary,
    Tables,
    as_text,
    format_count,
    format_number,
    format_title,
    get_error_name,
)

type Severity = Literal["success", "warning", "error"]

_VERDICTS: dict[str, tuple[Severity, str]] = {
    "holds": ("success", "The no-regret property holds: joint regret per round tends to zero."),
    "inconclusive": ("warning", "Inconclusive: this run cannot show whether regret is sublinear."),
    "violated": (
        "error",
        "The no-regret property is violated: regret is linear or above its bound.",
    ),
    "not-monotone": ("warning", "The game is not monotone, so nothing is guaranteed."),
}
#: The significant digits of each metric that the summary of a solve can have.
_SOLVE_METRIC_DIGITS = {
    "objective": 8,
    "total_cost": 8,
    "vehicle_time": 6,
    "vehicle_distance": 6,
    "revenue": 6,
    "price_of_anarchy": 5,
    "iterations": 8,
    "seconds": 2,
}
_COMPARISON_METRICS = ("total_cost", "vehicle_time", "revenue", "joint_regret", "gap", "residual")
_UNIT_KEYS = {"vehicle_time": "time_unit", "vehicle_distance": "length_unit"}


@dataclass(frozen=True)
class ReportHeader:
    """The text above a report's charts. `metrics` maps labels to formatted values."""

    subtitle: str
    severity: Severity
    conclusion: str
    reasons: Sequence[str]
    metrics: dict[str, str]


def build_header(summary: Summary, tables: Tables) -> ReportHeader:
    match summary["kind"]:
        case "run":
            return _build_run_header(summary, tables)
        case "batch":
            return _build_batch_header(summary)
        case "sweep":
            return _build_sweep_header(summary, tables)
        case "comparison":
            return _build_comparison_header(summary)
        case "design":
            return _build_design_header(summary)
        case "check":
            return _build_check_header(summary)
    return _build_solve_header(summary)


def _build_run_header(summary: Summary, tables: Tables) -> ReportHeader:
    error_name, reasons = get_error_name(summary), list(summary["reasons"])
    players = format_count(summary["players"], "player")
    if error_name == "gap" and "od" in tables:
        # The table has a row for each class of a pair.
        pairs = tables["od"][["origin", "destination"]].drop_duplicates()
        players = format_count(len(pairs), "O/D pair")
    rounds = format_count(summary["rounds"], "round")
    if summary["queries"] != summary["rounds"]:
        rounds += f" ({summary['queries']:,} queries)"
    if summary.get("reached") is not None:
        reasons.append(
            f"The target {error_name} was {'' if summary['reached'] else 'not '}reached."
        )
    bound_label = "Bound" if summary["bound_kind"] == "theorem" else "Reference bound"
    metrics = {
        "Joint regret": _format_metric(summary["joint_regret"]),
        bound_label: _format_metric(summary["bound"]),
        f"Last {error_name}": _format_metric(summary[error_name], 3),
        "Seconds": _format_metric(summary["seconds"], 2),
    }
    subtitle = f"{players} · {summary['learner']} · {rounds} · seed {summary['seed']}"
    return ReportHeader(subtitle, *_VERDICTS[summary["verdict"]], reasons, metrics)


def _build_batch_header(summary: Summary) -> ReportHeader:
    counts, count = summary["verdicts"], summary["replicas"]
    error_name = "gap" if "mean_gap" in summary else "residual"
    metrics = {
        "Mean joint regret": _format_metric(summary["mean_joint_regret"]),
        f"Mean last {error_name}": _format_metric(summary[f"mean_{error_name}"], 3),
        **{f"Verdict: {name}": _format_metric(value) for name, value in counts.items()},
        "Seconds": _format_metric(summary["seconds"], 2),
    }
    replicas, severity = format_count(count, "replica"), _VERDICTS["holds"][0]
    conclusion = f"The no-regret property holds in {count:,} of {replicas}."
    if counts.get("holds") != count:
        listing = ", ".join(f"{value:,} {name}" for name, value in counts.items())
        severity = "error" if "violated" in counts else "warning"
        conclusion = f"Verdicts of {replicas}: {listing}."
    reasons = ["Lines are means over the seeds, and bands their 95% confidence intervals."]
    if summary.get("reached") is not None:
        quantifier = "Every replica" if summary["reached"] else "Not every replica"
        reasons.append(f"{quantifier} reached the target {error_name}.")
    players, rounds = (format_count(summary[f"{name}s"], name) for name in ("player", "round"))
    subtitle = f"{players} · {summary['learner']} · {rounds} · {replicas}"
    return ReportHeader(subtitle, severity, conclusion, reasons, metrics)


def _build_solve_header(summary: Summary) -> ReportHeader:
    error_name = get_error_name(summary)
    error = _format_metric(summary[error_name], 3)
    metrics = {format_title(error_name): error}
    for name, digits in _SOLVE_METRIC_DIGITS.items():
        if name in summary:
            unit = summary.get(_UNIT_KEYS.get(name, ""))
            label = format_title(name) + (f" ({unit})" if unit else "")
            metrics[label] = _format_metric(summary[name], digits)
    problem = "System optimum" if summary.get("objective_kind") == "system" else "Equilibrium"
    subtitle = f"{problem} · {summary['method']}"
    if summary.get("reached", True):
        conclusion = f"Solved, to a measured {error_name} of {error}."
        return ReportHeader(subtitle, "success", conclusion, [], metrics)
    conclusion = f"The solver stopped at a {error_name} of {error}, above the requested tolerance."
    return ReportHeader(subtitle, "error", conclusion, ["This is its last iterate."], metrics)


def _build_design_header(summary: Summary) -> ReportHeader:
    before, after, bound = (
        summary[f"{prefix}travel_time"] for prefix in ("initial_", "", "system_")
    )
    conclusion = f"The tolls reduce total travel time by {1 - after / before if before else 0:.2%}."
    if bound is not None and before > (1 + 1e-9) * bound:
        conclusion += f" That is {(before - after) / (before - bound):.1%} of the possible saving."
    metrics = {
        "Travel time before": _format_metric(before, 8),
        "With the tolls": _format_metric(after, 8),
        "System optimum": _format_metric(bound, 8),
        "Toll revenue": _format_metric(summary["revenue"]),
        "Gap": _format_metric(summary["gap"], 3),
    }
    links = format_count(summary["tollable_links"], "tollable link")
    subtitle = f"Toll design · {links} · {format_count(summary['solves'], 'solve')}"
    if summary["converged"]:
        return ReportHeader(subtitle, "success", conclusion, [], metrics)
    reason = "The optimizer stopped at its limit on solves, so slightly better tolls may be near."
    return ReportHeader(subtitle, "warning", conclusion, [reason], metrics)


def _build_check_header(summary: Summary) -> ReportHeader:
    severity: Severity
    if not summary["monotone"]:
        severity, conclusion = "error", "The game is not monotone."
    elif summary["proved"]:
        severity, conclusion = "success", "The game is monotone."
    else:
        severity, conclusion = "warning", "A search found no counterexample, which is no proof."
    if not summary["derivatives_agree"]:
        severity, conclusion = "error", f"{conclusion} F does not match the payoffs."
    metrics = {
        format_title(name): _format_metric(summary[name], 3)
        for name in ("modulus", "derivative_error")
        if summary[name] is not None
    }
    subtitle = "Monotonicity, and F against the payoffs"
    return ReportHeader(subtitle, severity, conclusion, summary["reasons"], metrics)


def _build_sweep_header(summary: Summary, tables: Tables) -> ReportHeader:
    runs, failure_count = format_count(summary["cells"], "run"), summary["failed"]
    verdicts = Counter(filter(None, as_text(tables["cells"]["verdict"])))
    metrics = {
        "Runs": _format_metric(summary["cells"]),
        **{f"Verdict: {name}": _format_metric(count) for name, count in verdicts.most_common()},
        "Seconds": _format_metric(summary["seconds"], 2),
    }
    reasons = []
    if (tables["curves"]["runs"] > 1).any():
        reasons.append("Lines are means over the seeds, and bands their 95% confidence intervals.")
    elif len(tables["curves"]):
        reasons.append("Each line is one run. Sweep two seeds or more for confidence bands.")
    subtitle = f"A sweep over {', '.join(summary['axes']) or 'seeds'}"
    if not failure_count:
        conclusion = f"{runs} finished, and none failed."
        return ReportHeader(subtitle, "success", conclusion, reasons, metrics)
    reasons.append("Failed runs are excluded from the means. Their messages are listed below.")
    return ReportHeader(subtitle, "error", f"{failure_count:,} of {runs} failed.", reasons, metrics)


def _build_comparison_header(summary: Summary) -> ReportHeader:
    metrics = {
        format_title(name): f"{_format_metric(values['a'])} → {_format_metric(values['b'])}"
        for name, values in summary["metrics"].items()
        if name in _COMPARISON_METRICS
    }
    warnings = summary["warnings"]
    severity: Severity = "warning" if warnings else "success"
    subtitle = f"A is {summary['a']} · B is {summary['b']}"
    return ReportHeader(subtitle, severity, summary["conclusion"], warnings, metrics)


def _format_metric(value: float | None, digits: int = 5) -> str:
    # summary.json has null for a number that is not finite, and must give the same page.
    return format_number(value if value is not None and math.isfinite(value) else None, digits)
