import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import omo_agents as omo
from omo_agents.models import mln, supply_chain


def build_taxed_duopoly(tax):
    return omo.AffineGame([[2, 1], [1, 2]], tax - 12, {"a": omo.Orthant(1), "b": omo.Orthant(1)})


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_revenue_maximizing_tax_matches_closed_form(unit):
    design = omo.optimize_parameters(
        lambda tax: build_taxed_duopoly(tax / unit),
        [unit, 2 * unit],
        lambda x, tax: -tax @ x,
        (0, 12 * unit),
    )
    assert_allclose(design.parameters / unit, [6, 6], rtol=1e-6)
    assert design.objective == pytest.approx(-24 * unit)
    assert design.converged and design.equilibrium.residual < 1e-10
    assert "local" in str(design)


def test_emissions_tax_matches_root_of_cap():
    chain = supply_chain.example(1)

    def build_game(tax):
        return chain.with_parameters(emission_weight=chain.parameters.emission_weight + tax)

    def compute_emissions(tax):
        return chain.compute_emissions(omo.solve(build_game(tax)).x).sum()

    cap = 0.6 * compute_emissions(0)
    design = omo.optimize_parameters(
        build_game,
        [0],
        lambda x, _: -chain.compute_profits(x).sum(),
        (0, 50),
        constraints=[lambda x, _: chain.compute_emissions(x).sum() - cap],
    )
    assert design.parameters[0] == pytest.approx(
        brentq(lambda tax: compute_emissions(tax) - cap, 0, 50), rel=1e-6
    )


def test_calibration_reproduces_observed_volumes():
    market = mln.example(1)
    intercepts = market.parameters.demand_intercept * np.random.default_rng(0).uniform(0.9, 1.1, 12)
    volume_indices = market.model_to_joint_index[:12]
    observed = omo.solve(market.with_parameters(demand_intercept=intercepts)).x[volume_indices]
    design = omo.optimize_parameters(
        market,
        "demand_intercept",
        lambda x, _: np.sum((x[volume_indices] - observed) ** 2),
        (0, 400),
    )
    assert_allclose(design.equilibrium.x[volume_indices], observed, atol=1e-4)
    assert design.initial_objective > 1


def test_unreachable_constraint_raises_accuracy_error():
    with pytest.raises(omo.AccuracyError, match="meet constraints") as error_info:
        omo.optimize_parameters(
            build_taxed_duopoly,
            [0, 0],
            lambda x, _: -x.sum(),
            (0, 3),
            constraints=[lambda x, _: x.sum() - 1],
        )
    assert error_info.value.best.equilibrium.x.sum() > 1


def test_iteration_limit_is_reported():
    design = omo.optimize_parameters(
        build_taxed_duopoly, [1, 5], lambda x, t: -t @ x, (0, 12), max_iterations=1
    )
    assert not design.converged and str(design).startswith("Stopped")


@pytest.mark.parametrize(
    ("objective", "bounds", "message"),
    [
        (lambda x, _: x.sum(), (2, 3), r"parameters\[0\] is 1, outside"),
        (lambda x, _: x.sum(), 5, "bounds must be a pair"),
        (lambda x, _: x, (0, 3), "result of objective"),
    ],
)
def test_invalid_arguments_raise_input_error(objective, bounds, message):
    with pytest.raises(omo.InputError, match=message):
        omo.optimize_parameters(build_taxed_duopoly, [1, 1], objective, bounds)
