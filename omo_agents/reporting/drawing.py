"""Draws chart specifications on Matplotlib axes, for figures, pages and environments alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from omo_agents._support.arrays import Floats
from omo_agents.reporting.chart_specs import COLORS, GRAY, BarChart, Chart, LineChart, RoadMap
from omo_agents.reporting.formatting import format_number, truncate_text

#: Names come from users' files, so they are neither mathtext nor TeX.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_MAX_TICK_COUNT = 7
_MAX_BAND_POINT_COUNT = 1000
# A logarithmic axis treats smaller values as zero, which keeps its transform from overflowing.
_MIN_LOG_VALUE = 1e-200
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LINE_STYLE: dict[str, Any] = {"solid_capstyle": "round", "clip_on": False}


def draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw `chart` with its title and legend."""
    axes.set_title(truncate_text(chart.title, 56), loc="left", size=10, weight="bold", **PLAIN_TEXT)
    if isinstance(chart, LineChart):
        draw_curves(axes, chart)
        _draw_legend(axes, [(curve.label, curve.color, curve.is_dashed) for curve in chart.curves])
    elif isinstance(chart, BarChart):
        _draw_bars(axes, chart)
    else:
        draw_road_map(axes, chart, side_points=350)
        entries = [(label, color, False) for label, color in chart.legend.items()]
        _draw_legend(
            axes, entries, title=chart.legend_title, loc="center left", bbox_to_anchor=(1.04, 0.5)
        )


def draw_curves(axes: Axes, chart: LineChart, font_size: float = 9) -> None:
    """Draw the curves, bands, grid and ticks of `chart`. Line widths scale with `font_size`."""
    _remove_frame(axes, font_size)
    rounds = np.concatenate([curve.rounds for curve in chart.curves])
    values = np.concatenate([curve.y for curve in chart.curves])
    bands = [curve.band for curve in chart.curves if curve.band]
    if chart.is_log:
        # The lower edge of a band can be negative, so it does not set the limits.
        values = np.concatenate([values, *(high[high > 0] for _, high in bands)])
    else:
        values = np.concatenate([values, *(edge for band in bands for edge in band)])
    _set_round_axis(axes, rounds, chart.is_log)
    if chart.is_log and (values > _MIN_LOG_VALUE).any():
        _set_log_axis(axes, values)
    else:
        _set_linear_axis(axes, values)
    axes.set_xlabel("round", size=font_size)
    axes.grid(color=GRAY, alpha=0.2, clip_on=False)
    for gridline, label in zip(axes.get_ygridlines(), axes.get_yticklabels(), strict=True):
        gridline.set_alpha(0.8 if label.get_text() == "0" else 0.2)
    low, high = axes.get_ylim()
    for index, curve in enumerate(chart.curves):
        # The first curve is the main one, so it is drawn on top.
        style: Any = dict(_LINE_STYLE, color=curve.color, zorder=3 - index / len(chart.curves))
        y = curve.y.clip(low, high)
        axes.plot(curve.rounds, y, "--" if curve.is_dashed else "-", lw=font_size / 6, **style)
        # A very short line with round caps marks the last point. A marker needs an SVG id.
        for row in np.flatnonzero(~np.isnan(y))[-1:]:
            x = curve.rounds[row] * np.array([1 - 1e-4, 1])
            axes.plot(x, y[[row, row]], lw=font_size * 0.6, snap=False, **style)
        if curve.band:
            _draw_band(axes, curve.rounds, np.clip(curve.band, low, high), curve.color)


def draw_road_map(axes: Axes, chart: RoadMap, side_points: float, font_size: float = 7) -> None:
    """Draw the links and node labels of `chart`, whose longer side spans about `side_points`."""
    axes.set_axis_off()
    for layer in chart.layers:
        x, y = layer.vertices.T
        line_width = layer.width * side_points
        axes.add_line(Line2D(x, y, color=layer.color, lw=line_width, snap=False, **_LINE_STYLE))
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
    style: dict[str, Any] = {"size": font_size, "color": "#1d232b", "ha": "center", "va": "center"}
    for label, node_x, node_y in chart.node_labels:
        axes.text(node_x, node_y, label, bbox=box, **style, **PLAIN_TEXT)
    width, height = chart.size
    axes.set(xlim=(-0.02, width + 0.02), ylim=(-0.02, height + 0.02), aspect="equal")


def _draw_bars(axes: Axes, chart: BarChart) -> None:
    _remove_frame(axes, 9)
    rows, widths = np.arange(len(chart.values)), np.nan_to_num(chart.values)
    axes.barh(rows, widths, 0.6, color=[COLORS[2 if width < 0 else 0] for width in widths])
    axes.set_yticks(rows, [truncate_text(label, 24) for label in chart.labels], **PLAIN_TEXT)
    axes.set(xticks=[], ylim=(max(len(rows), 5) - 0.5, -0.5))
    value_axis = axes.secondary_yaxis("right")
    value_axis.set_yticks(rows, [format_number(value) for value in chart.values])
    value_axis.tick_params(length=0, labelsize=9)
    value_axis.spines[:].set_visible(False)
    axes.set_xlabel(chart.footnote, size=9)


def _draw_legend(axes: Axes, entries: Sequence[tuple[str, str, bool]], **options: Any) -> None:
    """Draw a legend whose `entries` are (label, colour, is_dashed)."""
    handles = [
        Line2D([], [], color=color, lw=2, ls="--" if is_dashed else "-")
        for _, color, is_dashed in entries
    ]
    # The labels are set afterwards, because Matplotlib drops one that starts with an underscore.
    legend = axes.legend(handles, [" "] * len(handles), frameon=False, fontsize=9, **options)
    for text, (label, _, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=truncate_text(label, 44), **PLAIN_TEXT)


def _remove_frame(axes: Axes, font_size: float) -> None:
    axes.tick_params(bottom=False, left=False, length=0, pad=0.65 * font_size, labelsize=font_size)
    axes.spines[:].set_visible(False)


def _set_round_axis(axes: Axes, rounds: Floats, is_log: bool) -> None:
    last_round = float(np.nanmax(rounds, initial=2))
    if is_log:
        axes.set(xscale="log", xlim=(1, max(last_round, 10)))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xlim(0, last_round)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(_format_log_tick if is_log else _format_linear_tick)


def _set_linear_axis(axes: Axes, values: Floats) -> None:
    """Set a y axis that includes 0 and every value."""
    low, high = float(np.nanmin(values, initial=0)), float(np.nanmax(values, initial=0))
    high = high if high - low > _MIN_LOG_VALUE else 1.0
    # The locator treats any range below 1e-13 as empty, so it works in units of `decade`.
    decade = 10.0 ** math.floor(math.log10(high - low))
    locator = MaxNLocator(_MAX_TICK_COUNT - 1, steps=[1, 2, 5, 10])
    ticks = decade * np.array(locator.tick_values(low / decade, high / decade))
    # A slightly negative minimum does not extend the axis by a whole tick interval.
    low = np.clip(ticks[0], 1.5 * low, low)
    axes.set_yticks(ticks[ticks >= low])
    axes.set_ylim(low, max(ticks[-1], high))
    axes.yaxis.set_major_formatter(_format_linear_tick)


def _set_log_axis(axes: Axes, values: Floats) -> None:
    """Set a y axis of whole decades. If a value is not positive, the lowest tick represents 0."""
    exponents = np.log10(values[values > _MIN_LOG_VALUE])
    first = math.floor(exponents.min())
    last = max(math.ceil(exponents.max()), first + 1)
    locator = MaxNLocator(_MAX_TICK_COUNT, steps=[1, 2, 3, 5, 10], integer=True)
    powers = np.array(locator.tick_values(first, last))
    stride, powers = powers[1] - powers[0], powers[(first <= powers) & (powers <= last)]
    ticks = {10.0**power: _format_log_tick(10.0**power) for power in powers}
    if (values <= _MIN_LOG_VALUE).any():
        first -= stride
        ticks = {10.0**first: "0"} | ticks
    axes.set_yscale("log")
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(10.0**first, 10.0**last)
    axes.yaxis.set_minor_locator(NullLocator())


def _format_linear_tick(value: float, _index: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if unit <= abs(value) < 1000 * unit:
            return format_number(value / unit) + suffix
    return format_number(value)


def _format_log_tick(value: float, _index: float = 0) -> str:
    exponent = round(math.log10(value))
    if -2 <= exponent <= 3:
        return format_number(value)
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def _draw_band(axes: Axes, rounds: Floats, edges: Floats, color: str) -> None:
    """Fill between the two rows of `edges`, omitting the rounds in which they are NaN."""
    rows = np.flatnonzero(~np.isnan(edges).any(axis=0))
    if len(rows) > _MAX_BAND_POINT_COUNT:
        # Matplotlib simplifies only lines. This sample is dense on linear and on log axes.
        count = _MAX_BAND_POINT_COUNT // 2
        sample = [grid(1, len(rows), count) for grid in (np.linspace, np.geomspace)]
        rows = rows[np.unique(np.rint(sample).astype(int)) - 1]
    if len(rows):
        x, y = np.r_[rounds[rows], rounds[rows[::-1]]], np.r_[edges[0, rows], edges[1, rows[::-1]]]
        axes.fill(x, y, facecolor=color, alpha=0.2, clip_on=False)
