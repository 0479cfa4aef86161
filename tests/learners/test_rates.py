"""The accelerated rules reach their published rates on a road network."""

import numpy as np
import pytest
from support.fitting import fit_exponent

import omo_agents as omo

# With this demand one route goes unused. An equilibrium inside the set is reached far faster.
BRAESS = omo.RouteListGame(omo.load("braess").network.with_demand([10.0]), routes=3)
MIN_OBJECTIVE = omo.solve(BRAESS.network, 1e-14).objective


def compute_excess(run):
    return np.array([BRAESS.potential(x) - MIN_OBJECTIVE for x in run.trajectory])


@pytest.mark.parametrize("rule", [omo.AcceleWeight, omo.AdaWeight, omo.UnderGrad])
def test_accelerated_excess_has_rate_one_over_t_squared(rule):
    run = omo.play(BRAESS, rule("published"), 2000, every=100)
    assert fit_exponent(run.kept_rounds[2:], compute_excess(run)[2:]) < -1.9


@pytest.mark.parametrize("rule", [omo.AdaWeight, omo.UnderGrad])
def test_noisy_excess_has_rate_one_over_root_t(rule):
    noise = omo.Noise(0.2)
    runs = [omo.play(BRAESS, rule("published"), 6400, s, nature=noise, every=20) for s in range(6)]
    rounds, mean = (
        np.array(runs[0].kept_rounds),
        np.mean([compute_excess(run) for run in runs], axis=0),
    )
    # The rate is for the expected excess, so single rounds of six runs are too noisy to fit.
    starts = [200, 400, 800, 1600, 3200]
    windows = [mean[(rounds > start) & (rounds <= 2 * start)].mean() for start in starts]
    assert fit_exponent(starts, windows) == pytest.approx(-0.5, abs=0.15)


def test_adaptive_expweight_excess_has_rate_near_one_over_t():
    rounds = [200, 2000]
    runs = [omo.play(BRAESS, omo.AdaptiveExpWeight("published"), count) for count in rounds]
    assert (
        fit_exponent(rounds, [BRAESS.potential(run.average) - MIN_OBJECTIVE for run in runs])
        < -0.85
    )


@pytest.mark.parametrize(("cost", "flow"), [(3600, 1), (1, 1000)])
def test_road_default_is_unit_invariant(cost, flow):
    city = omo.load("grid-city").network
    time, capacity = np.random.default_rng(0).uniform(1, 3, (2, len(city.tail)))

    def count_rounds(cost, flow):
        costs = omo.LinkCosts.bpr(cost * time, flow * capacity * city.demand.sum() / 50)
        game = omo.RoadGame(city.with_costs(costs).with_demand(flow * city.demand))
        return omo.play(game, until_gap=1e-6).rounds

    unscaled = count_rounds(1, 1)
    assert unscaled > 15
    assert count_rounds(cost, flow) == pytest.approx(unscaled, rel=0.1)
