import runpy
import sys
from io import BytesIO
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from support.reports import (
    SPECIAL_NAMES,
    Page,
    make_named_game,
    make_named_road,
    make_named_sweep,
    make_sweep,
    make_trial_result,
)

import omo_agents as omo
from omo_agents.experiments.report import Report
from omo_agents.reporting.chart_specs import Curve, LineChart
from omo_agents.reporting.charts import MAX_SWEEP_CHART_COUNT, build_charts
from omo_agents.reporting.drawing import draw_curves
from omo_agents.reporting.road_map import build_congestion_map

_SCRIPT = Path(__file__).parents[2] / "scripts" / "paper_figures.py"

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def get_drawn_texts(figure):
    figure.savefig(BytesIO(), format="png", dpi=30)
    return {text.get_text() for text in figure.findobj(Text)}


def test_plot_matches_run_table_and_page_titles():
    run = omo.play(omo.load("mln-paper"), rounds=400)
    figure, table = run.plot(), run.table
    regret, error, players = figure.axes
    assert run.regret < 0 and regret.get_yscale() == "linear"
    for line, column in zip(
        regret.lines[::2], ["joint_regret", "worst_case_regret", "bound"], strict=True
    ):
        assert np.array_equal(line.get_xydata(), table[["round", column]])
    assert (error.get_xscale(), error.get_yscale()) == ("log", "log")
    assert np.array_equal(error.lines[0].get_ydata(), table["residual"])
    assert [bar.get_width() for bar in players.patches] == pytest.approx([*run.own_regret.values()])
    titles = {axes.get_title("left") for axes in figure.axes}
    assert titles <= set(Page(run._repr_html_()).texts["b"])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_plot_does_not_parse_names_as_mathtext():
    assert set(SPECIAL_NAMES) - {SPECIAL_NAMES[3]} <= get_drawn_texts(
        omo.play(make_named_game(), rounds=5).plot()
    )
    assert set(SPECIAL_NAMES[:-1]) <= get_drawn_texts(Report(*make_named_sweep()).plot())
    assert {"007", SPECIAL_NAMES[5]} <= get_drawn_texts(
        omo.report(omo.solve(make_named_road())).plot()
    )


@pytest.mark.parametrize(("offset", "rounds"), [(1, 1), (1, 50), (-100, 200)])
def test_zero_residual_is_drawn_at_zero_tick(offset, rounds):
    players = {"a": omo.Orthant(1) if offset > 0 else omo.Box(0, 1)}
    run = omo.play(omo.AffineGame([[1]], offset, players), rounds=rounds)
    figure = run.plot()
    get_drawn_texts(figure)
    error = figure.axes[1]
    ticks = {label.get_text(): label.get_position()[1] for label in error.get_yticklabels()}
    assert run.residual == 0
    assert error.lines[0].get_ydata()[-1] == ticks["0"]


@pytest.mark.parametrize("is_log", [False, True])
def test_axis_contains_every_value(is_log):
    rng = np.random.default_rng(0)
    for _ in range(30):
        spread = rng.choice([0, 1, 30])
        values = 10.0 ** (rng.uniform(-150, 150) + spread * rng.uniform(-1, 1, 4))
        values *= rng.choice([0, 1, 1, 1] if is_log else [-1, 0, 1], 4)
        axes = Figure().add_subplot()
        draw_curves(axes, LineChart("", "", [Curve("", "k", np.arange(1.0, 5), values)], is_log))
        expected = values.clip(axes.get_ylim()[0] * (values == 0).any()) if is_log else values
        assert axes.lines[0].get_ydata() == pytest.approx(expected, rel=1e-9, abs=0)
        labels = [label.get_text() for label in axes.get_yticklabels()]
        assert 2 <= len(set(labels)) == len(labels) <= 10
        heights = axes.transData.transform([(1, tick) for tick in axes.get_yticks()])[:, 1]
        assert np.diff(heights).min() > axes.bbox.height / 12


def test_band_is_student_t_interval():
    error, regret = build_charts(*make_named_sweep())
    assert [curve.label for curve in error.curves] == SPECIAL_NAMES[:-1]
    curve, margin = error.curves[0], 4.302653 / np.sqrt(3)
    assert curve.y.tolist() == [10, 6, 4]
    assert np.allclose(curve.band, [curve.y - margin, curve.y + margin])
    assert error.is_log and not regret.is_log


def test_mean_curve_covers_rounds_of_all_seeds():
    cells = [
        ({}, 0, make_trial_result([4.0, 2.0, 0.1], (1, 10, 13))),
        ({}, 1, make_trial_result([6.0, 4.0, 0.1])),
    ]
    (curve,) = build_charts(*make_sweep([], cells))[0].curves
    assert (curve.rounds.tolist(), curve.y.tolist()) == ([1, 10], [5, 3])


def test_learner_color_is_stable_across_failures():
    results = [make_trial_result([3.0, 2.0, 1.0])] * 2 + [{"status": "failed", "message": "no"}]
    grid = [("p", "a"), ("p", "b"), ("q", "a"), ("q", "b")]
    cells = [
        ({"scenario": scenario, "learner": learner}, 0, result)
        for (scenario, learner), result in zip(grid, cycle(results))
    ]
    first, _, second, _ = build_charts(*make_sweep(["scenario", "learner"], cells))
    assert [curve.color for curve in second.curves] == [first.curves[1].color]


def test_sweep_chart_count_is_limited():
    cells = [
        ({"noise": noise, "learner": learner}, 0, make_trial_result([3.0, 2.0, 1.0]))
        for noise in range(20)
        for learner in ("a", "b")
    ]
    report = Report(*make_sweep(["noise", "learner"], cells))
    charts = build_charts(report.summary, report.tables)
    assert len(charts) == MAX_SWEEP_CHART_COUNT
    assert charts[3].title == "Joint regret: noise 1"
    assert [curve.label for curve in charts[3].curves] == ["a", "b"]
    assert "24 charts at most" in report._repr_html_()


def test_map_color_follows_delay():
    chart = build_congestion_map(omo.report(omo.solve(make_named_road())).tables)
    labels = {color: label for label, color in chart.legend.items()}
    west_to_east = sorted(
        (x, labels[layer.color]) for layer in chart.layers for x in layer.vertices[::3, 0]
    )
    delays = [label for _, label in west_to_east]
    assert delays[:5] == ["under 10%", "10–25%", "25–50%", "50–100%", "50–100%"]
    assert delays[6:] == ["over 100%"]
    assert chart.size == pytest.approx((1 / 7, 1))
    assert chart.node_labels[2] == ("=1+1", pytest.approx(2 / 49), pytest.approx(4 / 49))


def test_map_caption_counts_omitted_links():
    coordinates = make_named_road().coordinates.copy()
    coordinates[3] = np.nan
    chart = build_congestion_map(omo.report(omo.solve(make_named_road(coordinates))).tables)
    assert sum(np.isnan(layer.vertices[:, 0]).sum() for layer in chart.layers) == 5
    assert "for lack of coordinates: 2 links" in chart.caption
    for degenerate_value in (0.0, np.nan):
        network = make_named_road(np.full_like(coordinates, degenerate_value))
        assert build_congestion_map(omo.report(omo.solve(network)).tables) is None


@pytest.mark.parametrize(
    ("scenario", "first", "mean_n", "mean_s", "last"),
    [
        ("mln-paper", 4959.756, -4042.747, -4505.741, -8.193),
        ("supply-chain", 17542.825, 702.60, 706.15, -2.43),
    ],
)
def test_paper_figures_match_independent_implementation(scenario, first, mean_n, mean_s, last):
    script = runpy.run_path(str(_SCRIPT))
    figure = script["draw_figure"](
        "", script["compute_regrets"](script["run_experiment"](scenario, 1000))
    )
    published, means = ([line.get_ydata() for line in axes.lines] for axes in figure.axes)
    actual = [published[0][0], means[0][-1], means[1][-1], published[0][-1]]
    assert actual == pytest.approx([first, mean_n, mean_s, last], abs=0.01)


def test_paper_figures_script_writes_both_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [_SCRIPT.name, str(tmp_path), "--rounds", "2"])
    runpy.run_path(str(_SCRIPT), run_name="__main__")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["figure_4.png", "figure_6.png"]
