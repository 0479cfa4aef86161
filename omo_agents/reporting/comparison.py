"""The differences between two results, as the summary and tables of a report."""

import re
from typing import Any

import numpy as np
from pandas import DataFrame, concat

from omo_agents._support.errors import InputError
from omo_agents.reporting.formatting import Summary, Tables, format_count, format_number

type Result = tuple[Summary, Tables]

_MAP_TABLES = ("nodes", "link_geometry")
#: Columns of text or integers that describe a row without identifying it.
_DESCRIPTIVE_COLUMNS = ("learner", "kind")
#: A row that one result lacks has the value 0 in these columns.
_ADDITIVE_COLUMNS = re.compile("flow(_.+)?|demand|volume|selected_.+")
#: A summary omits these metrics if they are 0.
_OPTIONAL_METRICS = ("revenue", "unassigned_trips")
_OCCURRENCE = " occurrence"


def build_comparison(names: tuple[str, str], a: Result, b: Result) -> Result:
    """Return the comparison of the results `a` and `b`. Every difference is B minus A."""
    (summary_a, tables_a), (summary_b, tables_b) = a, b
    for name, summary in zip(names, (summary_a, summary_b), strict=True):
        if summary["kind"] not in ("run", "solve"):
            raise InputError(f"{name} is the result of a {summary['kind']}; compare runs or solves")
    if ("gap" in summary_a) != ("gap" in summary_b):
        raise InputError(f"only one of {names[0]} and {names[1]} is a result on a road network")
    metrics = _compare_metrics(summary_a, summary_b)
    tables = {"metrics": DataFrame([{"metric": name} | row for name, row in metrics.items()])}
    # A network's route flows are not unique, so their differences mean nothing.
    skipped = (*_MAP_TABLES, "routes") if "gap" in summary_a else _MAP_TABLES
    warnings = _list_summary_warnings(summary_a, summary_b)
    for name in tables_a:
        if name in tables_b and name not in skipped:
            table, unmatched_count = _compare_tables(
                tables_a[name], tables_b[name], name == "regret"
            )
            if table is not None:
                tables[name] = table
            if unmatched_count and name != "regret":
                rows = format_count(unmatched_count, "row")
                warnings.append(f"The table {name} has {rows} that only one result has.")
    if "nodes" in tables_a and "nodes" in tables_b:
        nodes = concat([tables_b["nodes"], tables_a["nodes"]], ignore_index=True)
        tables["nodes"] = nodes[~nodes["node"].astype(str).duplicated()]
    if "link_geometry" in tables_b:
        tables["link_geometry"] = tables_b["link_geometry"]
    summary = {"kind": "comparison", "scenario": "Comparison", "a": names[0], "b": names[1]}
    summary |= {"conclusion": _format_conclusion(metrics), "warnings": warnings, "metrics": metrics}
    return summary | ({"crs": summary_b["crs"]} if "crs" in summary_b else {}), tables


def _compare_metrics(a: Summary, b: Summary) -> dict[str, dict[str, float]]:
    def is_number(value: Any) -> bool:
        return isinstance(value, int | float) and not isinstance(value, bool)

    zeros = {name: 0 for name in _OPTIONAL_METRICS if name in a or name in b}
    a, b = ({**summary, **{name: summary.get(name, 0) for name in zeros}} for summary in (a, b))
    # A user equilibrium and a system optimum have different objective functions.
    excluded = (
        ("seed", "objective") if a.get("objective_kind") != b.get("objective_kind") else ("seed",)
    )
    return {
        name: {
            "a": float(a[name]),
            "b": float(b[name]),
            "difference": float(b[name] - a[name]),
            "percent_change": 100 * (b[name] - a[name]) / abs(a[name]) if a[name] else np.nan,
        }
        for name in a
        if name not in excluded and is_number(a[name]) and is_number(b.get(name))
    }


def _list_summary_warnings(a: Summary, b: Summary) -> list[str]:
    warnings = [
        f"{side} did not reach its target accuracy."
        for side, summary in (("A", a), ("B", b))
        if summary.get("reached") is False
    ]
    warnings += [
        f"{side} leaves {format_number(trips)} trips unassigned, which its totals exclude."
        for side, summary in (("A", a), ("B", b))
        if (trips := summary.get("unassigned_trips"))
    ]
    for key in ("time_unit", "length_unit"):
        if key in a and key in b and a[key] != b[key]:
            raise InputError(
                f"A has {key}={a[key]!r} and B has {key}={b[key]!r}; solve both in the same units"
            )
    return warnings


def _format_conclusion(metrics: dict[str, dict[str, float]]) -> str:
    for name in ("vehicle_time", "total_cost", "joint_regret"):
        if name in metrics:
            label, difference = name.replace("_", " ").capitalize(), metrics[name]["difference"]
            if not difference:
                return f"{label} is the same in A and B."
            percentage = abs(metrics[name]["percent_change"])
            change = format_number(abs(difference))
            change += "" if np.isnan(percentage) else f" ({format_number(percentage, 3)}%)"
            return f"{label} is {change} {'higher' if difference > 0 else 'lower'} in B than in A."
    return "Every difference is B minus A."


def _compare_tables(
    a: DataFrame, b: DataFrame, keeps_equal_columns: bool
) -> tuple[DataFrame | None, int]:
    """Return the joined table, and the number of rows that are in only one of `a` and `b`.

    Rows match on the columns that are not floats, and in order where those repeat, as for parallel
    links. B's rows come first, in their order, so that its link geometry stays valid.
    """
    if "class" in a or "class" in b:
        a, b = (table if "class" in table else table.assign(**{"class": ""}) for table in (a, b))
    if "selected_demand" in a:  # A pair without selected trips has no row, but it has demand.
        a = a.drop(columns="demand")
    shared = [name for name in a.columns if name in b and name not in _DESCRIPTIVE_COLUMNS]
    quantities = [name for name in shared if a[name].dtype.kind == b[name].dtype.kind == "f"]
    keys = [name for name in shared if name not in quantities]
    if not keys or not quantities:
        return None, 0
    as_strings = {key: str for key in keys if a[key].dtype.kind != b[key].dtype.kind}
    a, b = (table[shared].astype(as_strings) for table in (a, b))
    for table in (a, b):
        table[_OCCURRENCE] = table.groupby(keys, dropna=False).cumcount()
    b[" row"] = np.arange(len(b))
    joined = a.merge(b, "outer", [*keys, _OCCURRENCE], suffixes=("_a", "_b"), indicator=" side")
    joined = joined.sort_values(" row", kind="stable", ignore_index=True)
    columns = {key: joined[key] for key in keys}
    for name in quantities:
        before, after = joined[f"{name}_a"], joined[f"{name}_b"]
        if _ADDITIVE_COLUMNS.fullmatch(name):
            before, after = before.fillna(0), after.fillna(0)
        is_unchanged = ((before == after) | before.isna() | after.isna()).all()
        if keeps_equal_columns or name == quantities[0] or not is_unchanged:
            difference = (after - before).mask(before == after, 0.0)
            columns |= {f"{name}_a": before, f"{name}_b": after, f"{name}_difference": difference}
    return DataFrame(columns), int((joined[" side"] != "both").sum())
