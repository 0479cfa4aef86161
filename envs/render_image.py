"""Renders an episode as an image, with the report's charts. It needs no display."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray
from pandas import DataFrame

from omo_agents.envs.episode import Episode
from omo_agents.envs.render_text import format_title
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.reporting.chart_specs import COLORS, BarChart, Chart, Curve, LineChart
from omo_agents.reporting.charts import build_bar_chart
from omo_agents.reporting.contents import add_map_tables
from omo_agents.reporting.drawing import PLAIN_TEXT, draw_chart
from omo_agents.reporting.road_map import build_congestion_map


def render_rgb_array(episode: Episode) -> NDArray[np.uint8]:
    """Return a 480 × 960 image of the last play, the rewards and the errors so far."""
    figure = Figure((9.6, 4.8), dpi=100, layout="constrained")
    canvas: Any = FigureCanvasAgg(figure)
    figure.suptitle(format_title(episode), fontsize=12, **PLAIN_TEXT)
    if episode.step_count:
        axes = figure.subplot_mosaic("AB;AC", width_ratios=(3, 2))
        draw_chart(axes["A"], _build_play_chart(episode))
        draw_chart(axes["B"], _build_bar_chart("Rewards", episode.names, episode.rewards, 6))
        draw_chart(axes["C"], _build_error_chart(episode))
    canvas.draw()
    return np.array(canvas.buffer_rgba())[:, :, :3].copy()


def _build_play_chart(episode: Episode) -> Chart:
    game, evaluator = episode.game, episode.evaluator
    if isinstance(game, AggregativeGame):
        round_game = evaluator.round_game.game
        tables = add_map_tables(round_game.tables(evaluator.x), round_game)
        if road_map := build_congestion_map(tables):
            return road_map
    sizes = zip(game.names, game.space.block_sizes, strict=True)
    labels = [f"{name}[{index}]" for name, size in sizes for index in range(size)]
    return _build_bar_chart("Last play", labels, evaluator.strategies, 20)


def _build_bar_chart(title: str, labels: Sequence[str], values: Any, max_count: int) -> BarChart:
    table = DataFrame({"label": labels, "value": values})
    return build_bar_chart(title, "", table, ["label"], "value", max_count)


def _build_error_chart(episode: Episode) -> LineChart:
    evaluator, snapshots = episode.evaluator, []
    if evaluator.round:
        is_probe = episode.is_mid_round
        snapshots = evaluator.regret_tracker.snapshots if is_probe else evaluator.get_snapshots()
    rounds = np.array([snapshot.sums.round_count for snapshot in snapshots], dtype=float)
    errors = np.array([snapshot.error for snapshot in snapshots], dtype=float)
    curve = Curve("last play", COLORS[0], rounds, errors)
    return LineChart(episode.game.error_name.capitalize(), "", [curve], is_log=True)
