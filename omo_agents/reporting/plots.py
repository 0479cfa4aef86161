"""The report's charts as one Matplotlib figure."""

from io import BytesIO

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from omo_agents.reporting.charts import build_charts
from omo_agents.reporting.drawing import PLAIN_TEXT, draw_chart
from omo_agents.reporting.formatting import Summary, Tables, truncate_text
from omo_agents.reporting.header import build_header

_PANEL_INCHES = (4.0, 3.3)


class ReportFigure(Figure):
    """A figure that a notebook displays although pyplot does not manage it."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_report(summary: Summary, tables: Tables) -> Figure:
    """Return a figure with the page's charts, titled with its conclusion."""
    charts = build_charts(summary, tables)
    column_count = 3 if len(charts) == 3 else 2
    row_count = max(-(-len(charts) // column_count), 1)
    width, height = _PANEL_INCHES
    scale = 1.0 if column_count == 3 else 1.3
    layout = ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1)
    figure = ReportFigure((scale * width * column_count, scale * height * row_count), layout=layout)
    title = f"{truncate_text(summary['scenario'], 40)}. {build_header(summary, tables).conclusion}"
    figure.suptitle(title, fontsize=12, **PLAIN_TEXT)
    for index, chart in enumerate(charts, start=1):
        draw_chart(figure.add_subplot(row_count, min(column_count, len(charts)), index), chart)
    return figure
