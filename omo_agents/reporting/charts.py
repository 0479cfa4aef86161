"""Selects the charts of each kind of result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, groupby, islice, product, starmap

import numpy as np
from pandas import DataFrame

from omo_agents.regret.verdict import is_worst_case_distinct
from omo_agents.reporting.chart_specs import COLORS, GRAY, BarChart, Chart, Curve, LineChart
from omo_agents.reporting.formatting import (
    Summary,
    Tables,
    as_floats,
    as_text,
    find_changed_column,
    format_number,
    format_table_title,
    format_title,
    get_error_name,
    has_columns,
    sort_by_difference,
)
from omo_agents.reporting.road_map import (
    build_congestion_map,
    build_difference_map,
    build_selection_map,
)

MAX_SWEEP_CHART_COUNT = 24
_MAX_BAR_COUNT = 10
_REGRET_METRICS = ("joint_regret", "worst_case_regret")
# Above this ratio, the lower of two curves is indistinguishable from 0 on a linear axis.
_LOG_SCALE_RATIO = 30
_ERROR_CAPTIONS = {
    "gap": "The cost of the trips in excess of their shortest routes, as a fraction.",
    "residual": "The distance from equilibrium. It need not reach 0 if the game keeps changing.",
}
_REGRET_CAPTION = (
    "The players' total loss against the best fixed strategy in hindsight. "
    "Below zero, they did better than that strategy."
)
_OWN_REGRET_CAPTION = (
    "What each player would have gained by its best fixed strategy, the others unchanged."
)
_OWN_REGRET_NOTES = {
    "upper bound": " These are upper bounds.",
    "local": " These may be understated.",
}


def build_charts(summary: Summary, tables: Tables) -> list[Chart]:
    """Return the charts of a result. A sweep has at most `MAX_SWEEP_CHART_COUNT`."""
    charts: list[Chart | None] = []
    match summary["kind"]:
        case "sweep":
            charts += _iterate_sweep_charts(summary["axes"], tables["curves"])
        case "batch":
            charts += _iterate_batch_charts(summary, tables["curves"])
        case "run":
            charts = [
                _build_regret_chart(tables["regret"], summary["bound_kind"]),
                _build_error_chart(tables["regret"], get_error_name(summary)),
                _build_own_regret_chart(tables["own_regret"]),
                build_congestion_map(tables),
            ]
        case "solve" | "design":
            charts = [build_congestion_map(tables), build_selection_map(tables)]
            charts += starmap(_build_table_chart, islice(tables.items(), 1))
        case "comparison":
            charts = [*_iterate_comparison_curves(tables), build_difference_map(tables)]
            charts += islice(filter(None, starmap(_build_difference_chart, tables.items())), 2)
    return [chart for chart in charts if chart]


def _build_regret_chart(table: DataFrame, bound_kind: str) -> LineChart:
    rounds = as_floats(table["round"])
    bound_label = "bound" if bound_kind == "theorem" else "reference bound"
    curves = [
        Curve("joint regret", COLORS[0], rounds, as_floats(table["joint_regret"])),
        Curve(bound_label, GRAY, rounds, as_floats(table["bound"]), is_dashed=True),
    ]
    if "worst_case_regret" in table:
        worst_case = as_floats(table["worst_case_regret"])
        if is_worst_case_distinct(curves[0].y[-1], worst_case[-1]):
            curves.insert(1, Curve("worst case", COLORS[1], rounds, worst_case))
    title = f"Joint regret and its {bound_label}"
    return LineChart(title, _REGRET_CAPTION, curves, _needs_log_scale(curves))


def _build_error_chart(table: DataFrame, error_name: str) -> LineChart:
    rounds = as_floats(table["round"])
    curves = [
        Curve("last play", COLORS[0], rounds, as_floats(table[error_name])),
        Curve("average play", COLORS[1], rounds, as_floats(table[f"average_{error_name}"])),
    ]
    return LineChart(format_title(error_name), _ERROR_CAPTIONS[error_name], curves, is_log=True)


def _build_own_regret_chart(table: DataFrame) -> BarChart | None:
    if len(table) < 2:
        return None
    caption = _OWN_REGRET_CAPTION + _OWN_REGRET_NOTES.get(table["kind"].iloc[0], "")
    return build_bar_chart("Players' own regrets", caption, table, ["player"], "own_regret")


def _build_table_chart(name: str, table: DataFrame) -> BarChart | None:
    """Chart the table's first float column, labelled by the columns before it."""
    columns = list(table.columns)
    index = next((index for index, dtype in enumerate(table.dtypes) if dtype.kind == "f"), 0)
    if not index or table.empty:
        return None
    title = f"{format_title(name)}: {str(columns[index]).replace('_', ' ')}"
    return build_bar_chart(title, "", table, columns[:index], columns[index])


def _iterate_comparison_curves(tables: Tables) -> Iterator[LineChart]:
    """Yield charts with a curve for each of two runs."""
    for metric in ("joint_regret", "gap", "residual"):
        if has_columns(tables.get("regret"), "round", f"{metric}_a"):
            curves = []
            for side, color in zip("ab", COLORS, strict=False):
                rows = tables["regret"].dropna(subset=f"{metric}_{side}").sort_values("round")
                rounds, y = as_floats(rows["round"]), as_floats(rows[f"{metric}_{side}"])
                curves.append(Curve(side.upper(), color, rounds, y))
            is_log = metric != "joint_regret" or _needs_log_scale(curves)
            yield LineChart(format_title(metric), "", curves, is_log)


def _build_difference_chart(name: str, table: DataFrame) -> BarChart | None:
    """Chart the largest changes in the first quantity of `table` that changed."""
    if (column := find_changed_column(table)) is None or name == "regret":
        return None
    quantity = column.removesuffix("_difference")
    labels = [key for key, dtype in table.dtypes.items() if dtype.kind != "f" and key != "link_id"]
    rows = sort_by_difference(table).iloc[:_MAX_BAR_COUNT]
    title = f"{format_table_title(name)}: change in {quantity.replace('_', ' ')}"
    return build_bar_chart(title, "B minus A, largest first.", rows, labels, column)


def build_bar_chart(
    title: str,
    caption: str,
    table: DataFrame,
    label_columns: list[str],
    value_column: str,
    max_count: int = _MAX_BAR_COUNT,
) -> BarChart:
    """Return a chart of the highest values in `value_column`, labelled by `label_columns`."""
    values, footnote = as_floats(table[value_column]), ""
    if len(values) > max_count:
        footnote = f"The {max_count} highest of {len(values):,}"
        if not np.isnan(values).all():
            footnote += f"; the median is {format_number(float(np.nanmedian(values)), 3)}"
        footnote += "."
        rows = np.argsort(-values, kind="stable")[:max_count]
        table, values = table.iloc[rows], values[rows]
    separator = " → " if label_columns in (["from", "to"], ["origin", "destination"]) else " · "
    labels = zip(*(as_text(table[column]) for column in label_columns), strict=True)
    return BarChart(title, caption, list(map(separator.join, labels)), values, footnote)


def _iterate_sweep_charts(axes: Sequence[str], table: DataFrame) -> Iterator[LineChart]:
    """Yield charts that compare the learners, for each combination of the other settings."""
    curve_axes = [axis for axis in axes if axis.startswith("learner")]
    curve_axes = curve_axes or [axis for axis in axes if axis != "scenario"]
    # A learner has one colour in all charts, even in those where another learner failed.
    labels = [label for label, _ in _group_rows(table, curve_axes)]
    colors = dict(zip(labels, cycle(COLORS)))
    chart_groups = (
        (setting, list(entries))
        for setting, rows in _group_rows(table, [axis for axis in axes if axis not in curve_axes])
        for _, entries in groupby(
            _group_rows(rows, curve_axes), lambda entry: labels.index(entry[0]) // len(COLORS)
        )
    )
    titles = {"error": "Distance from equilibrium", "joint_regret": "Joint regret"}
    means = [as_floats(table["mean"][table["metric"] == name]) for name in _REGRET_METRICS]
    if any(map(is_worst_case_distinct, *means, strict=False)):
        titles["worst_case_regret"] = "Worst-case regret"
    for setting, entries in islice(chart_groups, MAX_SWEEP_CHART_COUNT // len(titles)):
        for metric, name in titles.items():
            curves = [
                _build_mean_curve(label or "mean", colors[label], rows[rows["metric"] == metric])
                for label, rows in entries
            ]
            title = f"{name}: {setting}" if setting else name
            yield LineChart(title, "", curves, metric == "error" or _needs_log_scale(curves))


def _iterate_batch_charts(summary: Summary, table: DataFrame) -> Iterator[LineChart]:
    """Yield the charts of a run with bands, or for several settings one chart for each metric."""
    error_name = "gap" if "mean_gap" in summary else "residual"
    settings = list(dict.fromkeys(as_text(table["setting"])))
    regret_metrics: tuple[str, ...] = _REGRET_METRICS[:1]
    # summary.json has null for a mean that is not finite.
    if is_worst_case_distinct(*(summary[f"mean_{name}"] or 0.0 for name in _REGRET_METRICS)):
        regret_metrics = _REGRET_METRICS
    metric_groups: list[tuple[str, ...]] = [
        (*regret_metrics, "bound"),
        (error_name, f"average_{error_name}"),
    ]
    metric_groups += [("dynamic_regret",), ("equilibrium_distance",)]
    if len(settings) > 1:
        metric_groups = [(name,) for name in (*regret_metrics, error_name, "dynamic_regret")]
    shown = settings[:: -(-len(settings) // len(COLORS))]
    caption = "" if shown == settings else f"{len(shown)} of the {len(settings):,} settings."
    bound_label = "bound" if summary["bound_kind"] == "theorem" else "reference bound"
    for metrics in metric_groups:
        curves = []
        for (setting, metric), color in zip(product(shown, metrics), COLORS, strict=False):
            rows = table[(table["setting"] == setting) & (table["metric"] == metric)]
            label = setting if len(settings) > 1 else metric.replace("_", " ")
            curve = _build_mean_curve(label, color, rows)
            if metric == "bound":
                curve = replace(curve, label=bound_label, color=GRAY, is_dashed=True)
            curves.append(curve)
        if any(np.isfinite(curve.y).any() for curve in curves):
            is_log = metrics[0] in (error_name, "equilibrium_distance") or _needs_log_scale(curves)
            yield LineChart(format_title(metrics[0]), caption, curves, is_log)


def _group_rows(table: DataFrame, axes: Sequence[str]) -> Iterator[tuple[str, DataFrame]]:
    """Yield a label and the rows for each combination of values of `axes`."""
    groups: dict[tuple[str, ...], list[int]] = {}
    columns = [as_text(table[axis]) for axis in axes]
    for row in range(len(table)):
        groups.setdefault(tuple(column[row] for column in columns), []).append(row)
    for values, rows in groups.items():
        settings = zip(axes, values, strict=True)
        label = ", ".join(_format_setting(axis, value) for axis, value in settings if value)
        yield label, table.iloc[rows]


def _format_setting(axis: str, value: str) -> str:
    return value if axis in ("scenario", "learner") else f"{axis.removeprefix('learner.')} {value}"


def _build_mean_curve(label: str, color: str, rows: DataFrame) -> Curve:
    # With `until_gap`, seeds stop in different rounds, and a mean over the slow ones is biased.
    rows = rows[rows["runs"] == rows["runs"].max()].sort_values("round")
    rounds, mean, low, high = (as_floats(rows[name]) for name in ("round", "mean", "low", "high"))
    return Curve(label, color, rounds, mean, (low, high))


def _needs_log_scale(curves: Sequence[Curve]) -> bool:
    """Return whether no value is negative and the final values differ by `_LOG_SCALE_RATIO`."""
    final_values = [curve.y[-1] for curve in curves if len(curve.y) and not np.isnan(curve.y[-1])]
    if not final_values or any((curve.y < 0).any() for curve in curves):
        return False
    return bool(0 < _LOG_SCALE_RATIO * min(final_values) < max(final_values))
