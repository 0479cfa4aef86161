import re

import matplotlib
import numpy as np
import pytest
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
from omo_agents.models.classics import linear_cournot
from omo_agents.reporting.chart_specs import COLORS

_RESULTS = {
    "run": lambda: omo.report(omo.play(make_named_game(), rounds=40)),
    "road run": lambda: omo.report(omo.play(omo.RoadGame(make_named_road()), rounds=40)),
    "equilibrium": lambda: omo.report(omo.solve(make_named_game())),
    "road equilibrium": lambda: omo.report(omo.solve(make_named_road())),
    "sweep": lambda: Report(*make_named_sweep()),
}


def parse_path(attributes):
    return np.array(re.findall(r"-?[\d.]+", attributes["d"]), dtype=float).reshape(-1, 2)


def find_first_curve(page):
    paths = page.find_all("path")
    return parse_path(next(path for path in paths if f"stroke: {COLORS[0]}" in path["style"]))


@pytest.fixture
def render_page(tmp_path):
    def save_page(result):
        (result if isinstance(result, Report) else omo.report(result)).save(tmp_path / "page.html")
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    return save_page


@pytest.mark.parametrize("kind", _RESULTS)
def test_page_escapes_names_and_fetches_nothing(render_page, kind):
    report = _RESULTS[kind]()
    for html in (render_page(report), report._repr_html_()):
        page = Page(html)
        assert set(SPECIAL_NAMES) <= set(page.texts["td"])
        assert not {tag for tag, _ in page.elements} & {"script", "img", "link", "iframe"}
        names = {name for _, attributes in page.elements for name in attributes}
        assert not [name for name in names if re.search("^on|src|href", name)]
        assert not re.search(r"url\(|@import|https?:", html)
    policies = [
        meta["content"]
        for meta in Page(render_page(report)).find_all("meta")
        if "http-equiv" in meta
    ]
    assert policies == ["default-src 'none'; style-src 'unsafe-inline'"]


@pytest.mark.parametrize(
    ("scenario", "learner", "rounds", "verdict", "conclusion"),
    [
        ("mln", None, 300, "holds", "The no-regret property holds"),
        ("mln", None, 1, "inconclusive", "Inconclusive"),
        ("mln-paper", None, 300, "not-monotone", "The game is not monotone"),
        ("braess", "best-response", 3000, "violated", "The no-regret property is violated"),
    ],
)
def test_run_page_states_verdict(render_page, scenario, learner, rounds, verdict, conclusion):
    run = omo.play(omo.load(scenario), learner, rounds)
    html = render_page(run)
    page = Page(html)
    assert run.verdict == verdict
    assert page.texts["strong"][0].startswith(conclusion)
    assert len(page.find_all("li")) == len(run.verdict.reasons)
    assert f"{run.regret:,.0f}".replace("-", "−") in page.texts["b"]
    assert not re.search(r"\bnan\b|\binf\b|`|T\^", html)


def test_market_page_has_charts_and_model_tables(render_page):
    page = Page(render_page(omo.play(omo.load("mln"), rounds=50)))
    charts = {"Joint regret and its bound", "Residual", "Players' own regrets"}
    assert charts | {"Providers, in the last round"} <= set(page.texts["b"])
    assert {"profit", "quality", "demand_price"} <= set(page.texts["th"])


def test_page_line_matches_axis_ticks(render_page):
    page = Page(
        render_page(Report(*make_sweep([], [({}, 0, make_trial_result([1.0, 0.01, 0.001]))])))
    )
    assert page.texts["text"][:8] == ["1", "10", "100", "round", "10⁻³", "0.01", "0.1", "1"]
    paths = [parse_path(path) for path in page.find_all("path")[2:]]
    x_ticks, y_ticks = [path[0, 0] for path in paths[:3]], [path[0, 1] for path in paths[3:7]]
    expected = np.column_stack([x_ticks, np.array(y_ticks)[[3, 1, 0]]])
    assert np.allclose(find_first_curve(page), expected, atol=0.11)
    assert "Each line is one run" in page.text


def test_page_ignores_user_matplotlib_style(render_page):
    run = omo.play(make_named_game(), rounds=5)
    expected = render_page(run)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "red"}):
        assert render_page(run) == expected


def test_system_optimum_page_has_subtitle_and_tolls(render_page):
    page = Page(render_page(omo.solve(omo.load("braess").network, objective="system")))
    assert page.texts["p"][0].startswith("System optimum")
    assert "marginal_cost_toll" in page.texts["th"]


def test_unconverged_solve_page_states_failure(render_page):
    solved = omo.report(omo.solve(make_named_game()))
    page = Page(render_page(Report({**solved.summary, "reached": False}, solved.tables)))
    assert "above the requested tolerance" in page.texts["strong"][0]


def test_sweep_page_lists_failures(render_page):
    page = Page(render_page(Report(*make_named_sweep())))
    assert page.texts["strong"] == ["1 of 22 runs failed."]
    assert page.texts["td"][:3] == [SPECIAL_NAMES[-1], SPECIAL_NAMES[3], "1"]
    assert (
        len(
            [
                path
                for path in page.find_all("path")
                if re.search("fill: #.*opacity: 0.2", path["style"])
            ]
        )
        == 2 * 7
    )


def test_sweep_page_without_successful_runs(render_page):
    cells = [({"learner": "ogd"}, 0, {"status": "failed", "message": "no such game"})]
    page = Page(render_page(Report(*make_sweep(["learner"], cells))))
    assert "no such game" in page.texts["td"]
    assert not page.find_all("figure")


def test_page_size_is_bounded(render_page):
    html = render_page(omo.solve(linear_cournot(20_000)))
    assert "first 10 of 20,000 rows" in html
    assert len(html) < 20_000
    errors = 1 / np.arange(1.0, 30_001)
    errors[12_345] = 10
    html = render_page(
        Report(*make_sweep([], [({}, 0, make_trial_result(errors.tolist(), range(1, 30_001)))]))
    )
    assert len(html) < 100_000
    y = find_first_curve(Page(html))[:, 1]
    assert y.min() < y[0] - 20, "simplification must keep the spike above round 1's error"


def test_check_page_has_conclusion_and_witness():
    refuted = omo.check(omo.load("paper-counterexample"))
    report = omo.report(refuted)
    assert Page(report._repr_html_()).texts["strong"] == ["The game is not monotone."]
    assert np.array_equal(report.tables["witness"][["x", "y"]].T, refuted.witness)
    proved = omo.report(omo.check(make_named_game()))
    assert Page(proved._repr_html_()).texts["strong"] == ["The game is monotone."]
    searched = omo.check(omo.MapGame(lambda x: x**3, {"a": omo.Box(0, 1)}))
    assert "no proof" in Page(omo.report(searched)._repr_html_()).texts["strong"][0]


def test_fragment_styles_are_scoped(tmp_path):
    from omo_agents.experiments.sweep import Sweep

    for result in (omo.play(make_named_game(), rounds=40), Sweep(*make_named_sweep(), tmp_path)):
        html = result._repr_html_()
        assert html == omo.report(result)._repr_html_()
        assert not Page(html).find_all("body")
        rules = re.findall(r"^(.*?) \{", html.partition("</style>")[0], re.MULTILINE)
        selectors = [selector for rule in rules for selector in rule.split(", ")]
        assert selectors and all(selector.startswith(".omo-report") for selector in selectors)


def test_report_rejects_non_result():
    with pytest.raises(omo.InputError, match="what play, solve, check or sweep returned"):
        omo.report(make_named_game())


def test_run_page_counts_pair_once_for_all_classes(render_page):
    classes = [omo.TrafficClass("car"), omo.TrafficClass("van")]
    game = omo.RoadGame(omo.load("braess").network.with_classes(classes))
    assert "1 O/D pair ·" in Page(render_page(omo.play(game, rounds=3))).texts["p"][0]
