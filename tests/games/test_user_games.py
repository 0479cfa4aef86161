import math
import sys

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.tracer import getval
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from support.derivatives import compute_central_differences, compute_map_from_payoffs

import omo_agents as omo
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.newton.driver import solve_game
from omo_agents.games.affine import AffineGame
from omo_agents.games.shared import with_convex_constraints, with_shared_constraints
from omo_agents.games.utility import UtilityGame
from omo_agents.models import classics, supply_chain
from omo_agents.sets.box import Box, Orthant
from omo_agents.sets.simplex import Simplex

PLAYERS = {"a": Box([0, 0], [2, 2]), "b": Simplex(3)}


def make_utility_game(utility):
    return UtilityGame({"b": lambda x: x["b"] @ x["b"], "a": utility}, PLAYERS)


def make_duopoly():
    return AffineGame([[2, 1], [1, 2]], [-18, -15], {"a": Orthant(1), "b": Orthant(1)})


def test_utility_game_matches_published_cournot_equilibrium():
    def make_profit_function(firm, unit, beta):
        def compute_profit(x):
            price, own = (5000 / sum(x.values())) ** (1 / 1.1), x[firm]
            return own * (price - unit) - beta / (beta + 1) * 5 ** (-1 / beta) * own ** (
                1 + 1 / beta
            )

        return compute_profit

    firms = zip("abcde", [10, 8, 6, 4, 2], [1.2, 1.1, 1, 0.9, 0.8], strict=True)
    players = {firm: Box(1, 100, start=10) for firm in "abcde"}
    game = UtilityGame({firm[0]: make_profit_function(*firm) for firm in firms}, players)
    published = [36.932511, 41.818141, 43.706578, 42.659240, 39.178952]
    assert_allclose(solve_game(game).x, published, atol=1e-6, rtol=0)


def test_utility_game_blocks_follow_player_order():
    game = make_utility_game(lambda x: anp.sum(anp.log(1 + x["a"])) * x["b"][0])
    x = np.array([1, 0, 0.5, 0.3, 0.2])
    assert_allclose(game(x), [-0.25, -0.5, -1, -0.6, -0.4])
    assert_allclose(game.utilities(x), [math.log(2) / 2, 0.38])


def assign_in_place(x):
    terms = np.zeros(2)
    terms[0] = x["a"][0] ** 2
    return terms.sum() + x["a"][1]


def catch_type_error(x):
    try:
        return math.exp(x["a"][0]) + x["a"][1]
    except TypeError:
        return x["a"][1]


@pytest.mark.parametrize(
    "utility",
    [
        lambda x: math.log(1 + x["a"][0]),
        lambda x: float(x["a"][0]) ** 2 + x["a"][1],
        lambda x: np.asarray(x["a"], dtype=float).sum(),
        lambda x: getval(x["a"]).sum(),
        lambda x: 1e-9 * (getval(x["a"])[0] + x["a"][1]),
        assign_in_place,
        catch_type_error,
    ],
)
def test_untraceable_utility_raises_input_error(utility):
    with pytest.raises(InputError, match=r"utility of 'a'.*import autograd\.numpy as np"):
        make_utility_game(utility)


@pytest.mark.parametrize(
    "utility",
    [
        lambda x: np.sum(np.log(1 + x["a"])),
        lambda x: np.dot(x["a"], x["a"]),
        lambda x: np.array([x["a"][0] * x["a"][1]]),
        lambda x: np.linalg.norm(x["a"]),
        lambda x: np.where(x["a"] > 1, x["a"] ** 2, x["a"]).sum(),
        lambda x: np.ones((2, 2)).dot(x["a"]).sum(),
        lambda x: np.mean(x["a"]) + np.interp(x["a"][0], [0, 2], [0, 5]),
    ],
)
def test_plain_numpy_utility_is_correct_or_raises(utility):
    try:
        game = make_utility_game(utility)
    except InputError as error:
        assert "autograd.numpy" in str(error)
    else:
        x = np.array([1.3, 0.4, 0.5, 0.3, 0.2])
        assert_allclose(game(x), compute_map_from_payoffs(game, x), atol=1e-7)


@pytest.mark.parametrize(
    "utility",
    [
        lambda x: 1e12 + x["a"][0],
        lambda x: anp.sum(anp.sqrt(x["a"])) + anp.log(x["b"][0]),
        lambda x: min(x["a"][0], x["a"][1]) - abs(x["a"][0] - 1),
        lambda x: anp.sum(anp.exp(20 * x["a"])),
        lambda x: 0 if x["a"][0] < 1.7 else (x["a"][0] - 1.7) ** 2,
    ],
)
def test_nonsmooth_or_badly_scaled_utility_is_accepted(utility):
    assert make_utility_game(utility)(np.array([1.8, 1.2, 0.5, 0.3, 0.2]))[:2].any()


def test_untraceable_branch_raises_when_evaluated():
    game = make_utility_game(lambda x: getval(x["a"])[0] if x["a"][0] > 1.99 else x["a"][0])
    with pytest.raises(InputError, match="cannot trace"):
        game(np.array([2, 0, 0.5, 0.3, 0.2]))


@pytest.mark.parametrize(
    ("build_game", "message"),
    [
        (lambda: make_utility_game(lambda x: x["a"]), "must return one number"),
        (lambda: make_utility_game(lambda x: None), "must return one number"),
        (lambda: make_utility_game(lambda x: x[0]), "KeyError: 0; it is called with one dict"),
        (lambda: make_utility_game(lambda a, b: a), "it is called with one dict"),
        (lambda: make_utility_game(3), "must map names to functions"),
        (lambda: UtilityGame({"a": sum}, PLAYERS), "one lacks 'b'"),
        (lambda: with_shared_constraints(make_duopoly(), [[1, 1, 1]], [1]), "2 columns"),
        (
            lambda: with_shared_constraints(make_duopoly(), [[1, 1]], [1, 2]),
            "limit must be 1 numbers",
        ),
        (lambda: with_shared_constraints(classics.river_basin(), np.eye(5), 1), "in one call"),
        (lambda: with_shared_constraints(supply_chain.example(), np.eye(48), 1), "own multipliers"),
        (lambda: with_shared_constraints(omo.load("braess"), np.ones((1, 5)), 1), "road game"),
        (lambda: make_duopoly()(np.ones(3)), r"x must have shape \(2,\).*got shape \(3,\)"),
        (lambda: make_duopoly().matrix @ np.ones((2, 2)), r"x must have shape \(2,\)"),
        (
            lambda: with_convex_constraints(make_duopoly(), sum, 1, abs),
            r"jacobian must return shape",
        ),
    ],
)
def test_invalid_argument_raises_input_error(build_game, message):
    with pytest.raises(InputError, match=message):
        build_game()


def test_missing_autograd_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "autograd", None)
    with pytest.raises(InputError, match="autodiff"):
        make_utility_game(sum)


def test_shared_constraint_matches_closed_form():
    game = with_shared_constraints(make_duopoly(), [[1, 1], [1, 0]], [8, 50])
    assert isinstance(game, AffineGame)
    assert game.names == ("a", "b", "prices")
    x = solve_game(game).x
    assert_allclose(x, [5.5, 2.5, 4.5, 0], atol=1e-9)
    tables = game.tables(x)
    assert_allclose(tables["shared_constraints"].use, [8, 5.5])
    assert_allclose(tables["charges"].utility_before_charge, [55, 17.5])
    assert_allclose(game.utilities(x), [5.5**2, 2.5**2, 0], atol=1e-8)


@pytest.mark.parametrize(
    "build_game",
    [make_duopoly, classics.five_firm_cournot, classics.kelly_auction, supply_chain.example],
)
def test_lagrangian_game_map_matches_payoffs_and_jacobian(build_game):
    rng, base_game = np.random.default_rng(0), build_game()
    rows = rng.uniform(0, 1, (2, base_game.space.dimension))
    rows *= getattr(base_game, "ascent_sign", 1) > 0
    game = with_shared_constraints(base_game, rows, [3, 4])
    x = rng.uniform(1, 3, game.space.dimension)
    assert_allclose(game(x), compute_map_from_payoffs(game, x), atol=1e-5)
    assert_allclose(game.jacobian(x).toarray(), compute_central_differences(game, x), atol=1e-5)


def test_convex_constraint_matches_potential_minimizer():
    market = make_duopoly()
    game = with_convex_constraints(market, lambda x: x @ x, 25, lambda x: [2 * x])
    best = minimize(
        lambda x: market.integral(np.zeros(2), x),
        [1, 1],
        constraints={"type": "ineq", "fun": lambda x: 25 - x @ x},
        tol=1e-12,
    )
    assert_allclose(solve_game(game).x[:2], best.x, atol=1e-5)
    x = np.array([1.0, 2.0, 3.0])
    assert_allclose(game(x), compute_map_from_payoffs(game, x), atol=1e-6)
