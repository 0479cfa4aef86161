"""Matplotlib charts as SVG elements that can be embedded in a page or a notebook."""

import re
import warnings
from io import StringIO
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

from omo_agents.reporting.chart_specs import LineChart, RoadMap
from omo_agents.reporting.drawing import draw_curves, draw_road_map

_POINTS_PER_INCH = 72
_LINE_CHART_POINTS = (510, 286)
_MAP_SIDE_POINTS = 700
# Text stays text, so that it takes the page's font and colour.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.family": "DejaVu Sans",
    "path.simplify_threshold": 0.2,
}


def render_svg(chart: LineChart | RoadMap) -> Markup:
    """Return `chart` as an `<svg>` element, without its title and legend."""
    document = StringIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font|.*does not support")
        figure = _draw_line_chart(chart) if isinstance(chart, LineChart) else _draw_map(chart)
        figure.savefig(document, format="svg", transparent=True)
    # The prologue has a global style rule, and ids would be duplicated between charts.
    body = document.getvalue().partition("</defs>")[2]
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(r'<path d="[^"]*"', _shorten_path, body)
    width, height = figure.get_size_inches() * _POINTS_PER_INCH
    start_tag = Markup('<svg role="img" aria-label="{}" viewBox="0 0 {:.0f} {:.0f}">')
    return start_tag.format(chart.title, width, height) + Markup(re.sub(r">\s+<", "><", body))


def _draw_line_chart(chart: LineChart) -> Figure:
    width, height = _LINE_CHART_POINTS
    figure = Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
    draw_curves(figure.add_axes((0.11, 0.145, 0.85, 0.825)), chart, font_size=12)
    return figure


def _draw_map(chart: RoadMap) -> Figure:
    # Node labels extend beyond the links.
    margins = (0.25, 0.1) if chart.node_labels else (0.04, 0.04)
    width, height = (side + margin for side, margin in zip(chart.size, margins, strict=True))
    inches = _MAP_SIDE_POINTS / _POINTS_PER_INCH
    figure = Figure((width * inches, height * inches))
    draw_road_map(figure.add_axes((0, 0, 1, 1)), chart, _MAP_SIDE_POINTS, font_size=21)
    return figure


def _shorten_path(match: re.Match[str]) -> str:
    """Truncate coordinates to one decimal, which makes a large map a third of the size."""
    return re.sub(r"(?<=\.\d)\d+", "", match[0]).replace(" \n", "").replace("L ", "L")
