import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.newton.driver import solve_game
from omo_agents.models import mln, supply_chain
from omo_agents.models.market_files import build_game_from_table

DOCS = Path(__file__).parents[2] / "docs"
SAMPLES = [
    block
    for page in ("markets.md", "own-game.md")
    for block in re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
]
EXAMPLE, RANDOM, NETWORK, CHAIN, AFFINE, MATRIX, CAPPED = (
    next(sample for sample in SAMPLES if keyword in sample)
    for keyword in ("example", "seed", "routes", "links", "box", "payoffs", "shared_constraints")
)


def load_game(text):
    return build_game_from_table(tomllib.loads(text)["game"], "study.toml")


def assert_same_map(game, other):
    x = np.random.default_rng(0).uniform(0, 9, game.space.dimension)
    assert_allclose(game(x), other(x))


def test_example_and_random_tables_match_builders():
    assert_same_map(load_game(EXAMPLE), mln.example(1))
    assert_same_map(load_game(RANDOM), mln.random_network(10, 4, 5, seed=7))
    chain = '[game]\nmodel = "supply-chain"\n'
    assert_same_map(load_game(chain + "example = 2"), supply_chain.example(2))
    assert_same_map(
        load_game(chain + "seed = 3\nplants = 4"), supply_chain.random_network(plants=4, seed=3)
    )


def test_custom_network_matches_constructor():
    expected = mln.MachineLearningNetwork(
        *(2, 1, 1),
        production_cost=[2, 1],
        demand_intercept=[200, 150],
        demand_slopes=[[2, 0.5], [1, 3]],
        quality_slope=[1, 0.5],
        transport_quadratic=[0.5, 1],
        transport_linear=[1, 0.5],
        opportunity_cost=[2, 1.5],
    )
    assert load_game(NETWORK).names == ("acme", "zenith", "fibre")
    assert_same_map(load_game(NETWORK), expected)


def test_custom_chain_matches_constructor():
    game = load_game(CHAIN)
    expected = supply_chain.SupplyChain(
        ["ash", "birch"],
        ["city"],
        game.links,
        emission_weight=[5, 0],
        demand_intercept=[400, 380],
        demand_slopes=[[1, 0.2], [0.5, 2]],
        capacity=[100, 50, 20, 20],
        flow_cost=[(0.5, 4), (1, 10), (0.5, 2), (2, 6)],
        frequency_cost=[(0.5, 1), (1.5, 0.5), (1, 1), (1, 1)],
        flow_emissions=[(0, 0), (0, 0.2), (0.08, 0.8), (0, 0)],
        frequency_emissions=[(0, 0), (0, 0), (1, 1), (0, 0)],
    )
    assert game.links[1] == ("ash", "mill", "city", "rail")
    assert_same_map(game, expected)


def test_cross_slopes_apply_within_one_market():
    table = tomllib.loads(CHAIN)["game"]
    table["markets"].insert(0, "village")
    slopes = build_game_from_table(table, "study.toml").parameters.demand_slopes.toarray()
    assert_allclose(slopes, np.kron([[1, 0.2], [0.5, 2]], [[0, 0], [0, 1]]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [(AFFINE, [7, 4]), (CAPPED, [5.5, 2.5, 4.5]), (MATRIX, [3 / 7, 4 / 7, 2 / 7, 5 / 7])],
)
def test_affine_and_matrix_tables_match_closed_forms(text, expected):
    assert_allclose(solve_game(load_game(text)).x, expected)


def test_player_table_builds_each_set_kind():
    players = [
        {"name": "a", "set": "box", "dimension": 2, "low": -np.inf, "high": 1},
        {"name": "b", "set": "simplex", "dimension": 2, "total": 4, "start": [1, 3]},
        {"name": "c", "set": "ball", "radius": 2, "middle": 1},
        {"name": "d", "set": "box", "low": [0, 1], "high": 5},
    ]
    table = {"model": "affine", "matrix": np.eye(7).tolist(), "offset": [0] * 7, "players": players}
    space = build_game_from_table(table, "study.toml").space
    assert_allclose(space.project(np.full(7, 9.0)), [1, 1, 2, 2, 3, 5, 5])
    assert_allclose(space.centre, [0, 0, 1, 3, 1, 0, 1])


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (EXAMPLE, "mln", "MLN", "game.model names 'MLN', which is not known; did you mean 'mln'?"),
        (EXAMPLE, 'model = "mln"', "", "game.model is missing; use one of: mln, supply-chain"),
        (EXAMPLE, "[game]", "[[game]]", "game should be one table"),
        (EXAMPLE, "= 1", "= 3", "game.example should be 1 or 2, got 3"),
        (EXAMPLE, "example", "exmple", "game.exmple is not a known key; did you mean 'example'?"),
        (EXAMPLE, "= 1", "= 1\nseed = 2", "game.seed is not a known key"),
        (RANDOM, "= 10", '= "10"', "game.service_providers should be a whole number"),
        (RANDOM, "= 10", "= 10000000000", "the limit is 3,000,000"),
        (NETWORK, "quality_slope", "quality", "game.routes[1].quality is not a known key; did you"),
        (NETWORK, "demand_slope = 3", "", "game.routes[2].demand_slope is missing"),
        (NETWORK, "= 150", "= -150", "game.routes[2].demand_intercept should be greater than or"),
        (NETWORK, "= 150", "= nan", "game.routes[2].demand_intercept should be a finite number"),
        (NETWORK, '["north"]', '["North"]', "game.routes[1].market names 'north'"),
        (NETWORK, "{ premium", "{ premum", "cross_slopes names 'premum', which is not known; did"),
        (NETWORK, '"zenith/fibre/north"', "premium", "names 'premium' itself"),
        (NETWORK, 'provider = "zenith"', 'provider = "acme"', "appears 2 times among the routes"),
        (NETWORK, '["fibre"]', '["fibre", "cable"]', "'cable' has no route"),
        (CHAIN, "linear = 4", "liner = 4", "links[1].flow_cost.liner is not a known key; did you"),
        (CHAIN, "{ quadratic = 0.5, linear = 4 }", "4", "links[1].flow_cost should be a table"),
        (CHAIN, 'to = "mill"', 'to = "mil"', "nothing leads to the link 'rail' of 'ash'"),
        (CHAIN, '"birch"\nfrom', '"brich"\nfrom', "game.links[4].firm names 'brich'"),
        (CHAIN, '{ firm = "birch"', "#", "'birch' delivers to 'city', but has no entry"),
        (CHAIN, "capacity = 50", "capacity = 0", "game.links[2].capacity should be greater than 0"),
        (AFFINE, "[1, 2]]", "[1]]", "matrix must be a table of numbers with equally long rows"),
        (AFFINE, '"box"', '"cube"', "game.players[2].set names 'cube'"),
        (AFFINE, "low = 0", "low = 20", "game.players[2]: the Box is empty"),
        (AFFINE, "low = 0", 'low = "0"', "game.players[2]: low should be a number"),
        (AFFINE, "low = 0", 'low = [0, "0"]', "game.players[2]: low[2] should be a number"),
        (AFFINE, '"orthant"', '"orthant", high = 1', "game.players[1]: high is not a known key"),
        (AFFINE, '"orthant"', '"orthant", dimension = 10000000000', "matrix has 2 rows"),
        (AFFINE, '"birch"', '"ash"', "'ash' appears 2 times among the players"),
        (CAPPED, "[[1, 1]]", "[[1]]", "game.shared_constraints: matrix must have"),
        (MATRIX, "0.9, 0.1", "0.9, 0.9", "start must lie in the set"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_table_error_names_file_and_key(text, old, new, message):
    with pytest.raises(InputError) as error_info:
        load_game(text.replace(old, new))
    assert re.fullmatch(f"study.toml: .*{re.escape(message)}.*", str(error_info.value))
