"""Sensitivities against closed forms and against central differences of whole solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.random_games import KINDS, make_monotone_matrix, make_random_set

import omo_agents as omo
from omo_agents.models import classics, mln, supply_chain

FIRMS = {"a": omo.Orthant(1), "b": omo.Orthant(1)}


def difference_solves(build_game, parameters, step=1e-4):
    parameters = np.array(parameters, float)
    columns = [
        omo.solve(build_game(parameters + offset), 1e-12).x
        - omo.solve(build_game(parameters - offset), 1e-12).x
        for offset in step * np.eye(len(parameters))
    ]
    return np.column_stack(columns) / (2 * step)


def build_duopoly(offset):
    return omo.AffineGame([[2, 1], [1, 2]], offset, FIRMS)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_cournot_matches_closed_form(unit):
    def build_game(parameters):
        intercept, slope = parameters
        return omo.MapGame(lambda x: slope * (x + x.sum()) - intercept, FIRMS)

    # Each quantity is intercept / (3·slope).
    actual = omo.compute_sensitivity(build_game, [12 * unit, 2 * unit])
    assert_allclose(actual * unit, [[1 / 6, -1]] * 2, rtol=1e-7)


@pytest.mark.parametrize("is_nonlinear", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_set_matches_differences(kind, is_nonlinear):
    rng = np.random.default_rng(KINDS.index(kind))
    sets = {name: make_random_set(rng, kind, 4) for name in "ab"}
    size = omo.MapGame(np.copy, sets).space.dimension
    matrix, loadings = make_monotone_matrix(rng, size, "strong"), 2 * rng.normal(size=(size, 2))

    def build_game(p):
        scaled, offset = matrix + p[0] ** 2 * np.eye(size), loadings @ p
        if is_nonlinear:
            return omo.MapGame(lambda x: scaled @ x + np.tanh(x) + offset, sets)
        return omo.AffineGame(scaled, offset, sets)

    parameters, weights = np.array([0.7, -1.3]), rng.normal(size=size)
    expected = difference_solves(build_game, parameters)
    assert_allclose(omo.compute_sensitivity(build_game, parameters), expected, atol=1e-6)
    gradient = omo.compute_objective_gradient(
        build_game, parameters, lambda x, p: weights @ x + p[1] ** 2
    )
    assert_allclose(gradient, weights @ expected + [0, 2 * parameters[1]], atol=1e-6)


def test_parameters_of_sets_and_shared_constraints_match_differences():
    matrix = make_monotone_matrix(np.random.default_rng(0), 8, "strong")

    def build_game(p):
        sets = {"a": omo.Box(0, [p[0], 50, 50]), "b": omo.Simplex(3, p[1]), "c": omo.Ball(2, p[2])}
        game = omo.AffineGame(matrix, [-60, -30, -30, 0, 0, 0, -9, 9], sets)
        return omo.with_shared_constraints(game, [[0, 1, p[3], 0, 0, 0, 0, 0]], [p[4]])

    parameters = [1, 2, 0.5, 1.1, 3]
    expected = difference_solves(build_game, parameters)
    assert np.abs(expected).max(axis=0).min() > 0.01
    assert_allclose(omo.compute_sensitivity(build_game, parameters), expected, atol=1e-6)
    gradient = omo.compute_objective_gradient(build_game, parameters, lambda x, _: x.sum())
    assert_allclose(gradient, expected.sum(axis=0), atol=1e-6)


def test_logit_equilibrium_matches_closed_form():
    def build_game(costs):
        return omo.MapGame(lambda x: costs + np.log(x), {"a": omo.Simplex(3)})

    costs = np.array([0, 1, 9.0])
    x = np.exp(-costs) / np.exp(-costs).sum()
    assert_allclose(
        omo.compute_sensitivity(build_game, costs), np.outer(x, x) - np.diag(x), atol=1e-8
    )


MARKETS = [mln.random_network(2, 2, 2, seed=3), supply_chain.random_network(2, 2, 1, 1, seed=3)]


@pytest.mark.parametrize(
    ("market", "name"), [(market, name) for market in MARKETS for name in market.parameters._fields]
)
def test_named_market_parameters_match_differences(market, name):
    vector = market.get_parameter_vector(name)
    direction = vector * np.random.default_rng(0).uniform(-1, 1, len(vector))
    expected = difference_solves(
        lambda t: market.with_parameters(**{name: vector + t * direction}), [0], 1e-5
    )
    assert_allclose(omo.compute_sensitivity(market, name) @ direction, expected[:, 0], atol=1e-6)


@pytest.mark.parametrize("market", MARKETS)
def test_new_intercepts_give_the_same_map_as_a_rebuilt_market(market):
    original, x = market.against(omo.Noise(1)), np.linspace(1, 2, market.space.dimension)
    gradient, intercepts = original(x), 1.5 * market.parameters.demand_intercept
    changed = original.with_parameters(demand_intercept=intercepts)
    rebuilt = original.with_parameters(**changed.parameters._asdict())
    assert changed.nature is None
    assert_allclose(changed.parameters.demand_intercept, intercepts)
    assert_allclose(changed(x), rebuilt(x))
    assert_allclose(changed.utilities(x), rebuilt.utilities(x))
    assert_allclose(original(x), gradient)
    with pytest.raises(omo.InputError, match="demand_intercept must be zero or more"):
        market.with_parameters(demand_intercept=-intercepts)


def test_parameter_at_its_lower_bound_has_one_sided_derivative():
    market = mln.example(1).with_parameters(production_cost=[0, 1, 3])
    actual = omo.compute_sensitivity(lambda p: market.with_parameters(production_cost=p), [0, 1, 3])
    assert_allclose(actual, omo.compute_sensitivity(market, "production_cost"), atol=1e-7)


def test_large_market_gradient_matches_directional_difference():
    market = mln.random_network(10, 10, 20)
    names = ["demand_intercept", "opportunity_cost"]
    gradient = omo.compute_objective_gradient(
        market, names, lambda x, _: x @ x, gradient=lambda x, _: (2 * x, 0)
    )
    values = [
        np.sum(
            omo.solve(
                market.with_parameters(
                    **{n: (1 + t) * market.get_parameter_vector(n) for n in names}
                )
            ).x
            ** 2
        )
        for t in (1e-7, -1e-7)
    ]
    direction = np.concatenate([market.get_parameter_vector(name) for name in names])
    assert gradient @ direction == pytest.approx((values[0] - values[1]) / 2e-7, rel=1e-6)


def test_nonunique_equilibrium_has_gradient_only_for_unique_quantities():
    def build_game(p):
        return omo.AffineGame([[1, 1], [1, 1]], -p[0] - np.array([0, p[1:].sum()]), FIRMS)

    with pytest.raises(omo.SensitivityError, match="not unique"):
        omo.compute_sensitivity(build_game, [4])
    assert_allclose(omo.compute_objective_gradient(build_game, [4], lambda x, _: x.sum() ** 2), [8])
    with pytest.raises(omo.SensitivityError, match="not unique"):
        omo.compute_objective_gradient(build_game, [4], lambda x, _: x[0])
    with pytest.raises(omo.SensitivityError, match="not unique"):
        omo.compute_objective_gradient(build_game, [4, 0], lambda x, _: x.sum())


def test_supply_chain_with_nonunique_paths_has_emissions_gradient():
    chain = supply_chain.random_network(2, 2, 2, 2, seed=1)

    def compute_emissions(x, _):
        return chain.compute_emissions(x).sum()

    def build_game(weights):
        return chain.with_parameters(emission_weight=weights)

    with pytest.raises(omo.SensitivityError, match="not unique"):
        omo.compute_sensitivity(chain, "emission_weight")
    expected = [
        sum(
            sign * compute_emissions(omo.solve(build_game(1 + sign * offset)).x, None)
            for sign in (1, -1)
        )
        / 2e-4
        for offset in 1e-4 * np.eye(2)
    ]
    assert_allclose(
        omo.compute_objective_gradient(chain, "emission_weight", compute_emissions),
        expected,
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("build_game", "parameters"),
    [
        (build_duopoly, [-8, -4]),  # The second firm is about to enter.
        (lambda p: omo.AffineGame(np.eye(2), [0, p[0]], {"a": omo.Simplex(2)}), [1]),
        (lambda p: omo.AffineGame(np.eye(2), [p[0], 0], {"a": omo.Ball(2)}), [1]),
        (lambda p: omo.AffineGame([[1]], -2, {"a": omo.Box(0, p[0])}), [2]),
        (lambda p: omo.with_shared_constraints(build_duopoly(-9), [[1, 1]], p), [6]),
        (lambda p: build_duopoly(-9 - abs(p[0])), [0]),
        (lambda p: omo.MapGame(lambda x: x + np.maximum(x, 1) - p, {"a": omo.Orthant(1)}), [2]),
        (lambda p: omo.MapGame(lambda x: (x - 1) ** 3 - p, {"a": omo.Orthant(1)}), [0]),
    ],
)
def test_kink_raises_sensitivity_error(build_game, parameters):
    with pytest.raises(omo.SensitivityError):
        omo.compute_sensitivity(build_game, parameters)
    with pytest.raises(omo.SensitivityError):
        omo.compute_objective_gradient(build_game, parameters, lambda x, _: x[0])


def test_weakly_active_constraint_that_parameters_leave_alone_is_differentiable():
    actual = omo.compute_sensitivity(lambda p: omo.AffineGame(np.eye(2), [-p[0], 0], FIRMS), [3])
    assert_allclose(actual, [[1], [0]], atol=1e-9)


def test_isolated_equilibria_need_start():
    def build_game(p):
        return omo.MapGame(lambda x: x**3 - x - p, {"a": omo.Box(-2, 2, start=0.9)})

    with pytest.raises(omo.SensitivityError, match="start="):
        omo.compute_sensitivity(build_game, [0])
    assert_allclose(omo.compute_sensitivity(build_game, [0], start=[1]), [[0.5]], rtol=1e-7)


@pytest.mark.parametrize(
    ("build_game", "parameters", "message"),
    [
        (classics.harker_pang(), [1], "build_game must be a function"),
        (mln.example(1), "demand", "no parameter 'demand'"),
        (mln.example(1), [1, 2], "must be a name"),
        (build_duopoly, [np.nan, 1], "parameters must be finite"),
        (lambda p: "mln", [1], "must be a Game"),
    ],
)
def test_invalid_arguments_raise_input_error(build_game, parameters, message):
    with pytest.raises(omo.InputError, match=message):
        omo.compute_sensitivity(build_game, parameters)


def test_objective_kink_between_two_weakly_active_constraints_raises():
    # The equilibrium is (max(p, 0), max(−p, 0)), so the sum is |p|.
    def build_game(p):
        return omo.AffineGame(np.eye(2), [-p[0], p[0]], FIRMS)

    with pytest.raises(omo.SensitivityError, match="not differentiable"):
        omo.compute_objective_gradient(build_game, [0], lambda x, p: x.sum())


def test_objective_stationary_on_continuum_of_equilibria_raises():
    def build_game(p):
        return omo.AffineGame(np.ones((2, 2)), -p[0], FIRMS)

    assert omo.compute_objective_gradient(build_game, [2], lambda x, p: x.sum()) == pytest.approx(1)
    with pytest.raises(omo.SensitivityError, match="differs between equilibria"):
        omo.compute_objective_gradient(build_game, [2], lambda x, p: x.prod())


@pytest.mark.parametrize(
    ("operator", "jacobian", "message"),
    [
        (lambda x: x**3, lambda x: np.diag(2 * x**2), "jacobian differs"),
        (lambda x: x + np.maximum(x - 1, 0), lambda x: np.diag(1.0 + (x > 1)), "does not exist"),
    ],
)
def test_wrong_or_one_sided_jacobian_raises(operator, jacobian, message):
    def build_game(p):
        return omo.MapGame(lambda x: operator(x) - p, {"a": omo.Box(0.5, 2)}, jacobian=jacobian)

    with pytest.raises(omo.SensitivityError, match=message):
        omo.compute_sensitivity(build_game, [1])


def test_wrong_objective_gradient_raises():
    with pytest.raises(omo.SensitivityError, match="gradient differs"):
        omo.compute_objective_gradient(
            build_duopoly, [-9, -12], lambda x, p: x @ x, gradient=lambda x, p: (x, 0 * p)
        )


def test_large_constant_terms_hide_neither_slope_nor_kink():
    def build_game(p):
        return omo.AffineGame([[1]], -1e10 - p, {"a": omo.Orthant(1)})

    assert_allclose(omo.compute_sensitivity(build_game, [1]), 1, rtol=1e-7)
    with pytest.raises(omo.SensitivityError, match="does not exist"):
        omo.compute_sensitivity(lambda p: build_game(abs(p)), [0])


def test_logit_equilibrium_with_tiny_entry_matches_differences():
    payoffs = np.array([[3, -1], [-2, 1], [-3, -2]])

    def build_game(p):
        return omo.MapGame(
            lambda x: np.r_[-payoffs @ x[3:], x[:3] @ payoffs] + np.log(x) / p,
            {"row": omo.Simplex(3), "column": omo.Simplex(2)},
        )

    with np.errstate(all="ignore"):
        actual = omo.compute_sensitivity(build_game, [20])
    assert_allclose(actual, difference_solves(build_game, [20], 1e-3), atol=1e-9)
