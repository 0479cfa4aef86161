"""Games from the [game] table of an experiment file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents._support.validation import StrictModel, format_key, suggest_name, validate_table
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.shared import with_shared_constraints
from omo_agents.models import market_schemas as schemas
from omo_agents.models import mln, supply_chain
from omo_agents.models.markets import check_distinct
from omo_agents.models.matrix_games import matrix_game
from omo_agents.sets.ball import Ball
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Box, Orthant
from omo_agents.sets.simplex import Simplex

SchemaBuilder = tuple[type[StrictModel], Callable[[Any], Game]]

_CURVES = ("flow_cost", "frequency_cost", "flow_emissions", "frequency_emissions")


def build_game_from_table(table: dict[str, Any], source: str) -> Game:
    """Return the game that a parsed [game] table describes. Errors start with `source`.

    >>> build_game_from_table({"model": "mln", "example": 1}, "study.toml")
    <machine learning network: 5 players, 36 variables>
    """
    with _prefix_errors(source):
        if not isinstance(table, dict):
            raise InputError("game should be one table, headed [game]")
        schema, build = _resolve_name(_list_schemas(table), table.get("model"), "game", "model")
    parsed = validate_table(schema, table, source, prefix="game")
    with _prefix_errors(source):
        return build(parsed)


def _list_schemas(table: dict[str, Any]) -> dict[str, SchemaBuilder]:
    """Return the schema and the builder that apply to `table`, for each model name."""
    network: SchemaBuilder = (
        schemas.RandomNetworkSchema,
        lambda parsed: mln.random_network(**_get_arguments(parsed)),
    )
    chain: SchemaBuilder = (
        schemas.RandomChainSchema,
        lambda parsed: supply_chain.random_network(**_get_arguments(parsed)),
    )
    if "example" in table:
        network = (schemas.Example, lambda parsed: mln.example(parsed.example))
        chain = (schemas.Example, lambda parsed: supply_chain.example(parsed.example))
    elif any(isinstance(value, list | dict) for value in table.values()):
        network, chain = (
            (schemas.CustomNetworkSchema, _build_custom_network),
            (schemas.CustomChainSchema, _build_custom_chain),
        )
    return {
        "mln": network,
        "supply-chain": chain,
        "affine": (schemas.Affine, _build_affine_game),
        "matrix": (schemas.Bimatrix, lambda parsed: matrix_game(**_get_arguments(parsed))),
    }


def _get_arguments(parsed: StrictModel) -> dict[str, Any]:
    return parsed.model_dump(exclude={"model", "example"})


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None


def _resolve_name[Value](
    choices: Mapping[str, Value], name: object, key_prefix: str, *key: str | int
) -> Value:
    if isinstance(name, str) and name in choices:
        return choices[name]
    problem = "is missing" if name is None else f"names {name!r:.60}, which is not known"
    raise InputError(
        f"{format_key(key_prefix, *key)} {problem}; {suggest_name(str(name), list(choices))}"
    )


def _index_names(description: str, names: Sequence[str]) -> dict[str, int]:
    check_distinct(description, names)
    return {name: number for number, name in enumerate(names)}


def _get_column(rows: Sequence[StrictModel], key: str) -> list[Any]:
    return [getattr(row, key) for row in rows]


def _build_slope_matrix(entries: Sequence[tuple[int, int, float]], size: int) -> sparse.coo_array:
    rows, columns, values = zip(*entries, strict=True)
    return sparse.coo_array((values, (rows, columns)), (size, size))


def _parse_cross_slopes(
    index_by_name: Mapping[str, int],
    cross_slopes: Mapping[str, float],
    own_index: int,
    key_prefix: str,
) -> Iterator[tuple[int, float]]:
    """Yield the index and the slope of each rival in `cross_slopes`."""
    for name, slope in cross_slopes.items():
        if (rival := _resolve_name(index_by_name, name, key_prefix, "cross_slopes")) == own_index:
            raise InputError(
                f"{key_prefix}.cross_slopes names {name!r} itself; list only its rivals"
            )
        yield rival, slope


def _build_custom_network(parsed: schemas.CustomNetworkSchema) -> Game:
    index_by_name = {
        "service_provider": _index_names(
            "service_providers", _get_column(parsed.service_providers, "name")
        ),
        "network_provider": _index_names("network_providers", parsed.network_providers),
        "market": _index_names("markets", parsed.markets),
    }
    ends = [[getattr(route, key) for key in index_by_name] for route in parsed.routes]
    routes = [
        [
            _resolve_name(index_by_name[key], getattr(route, key), "game", "routes", index, key)
            for key in index_by_name
        ]
        for index, route in enumerate(parsed.routes)
    ]
    check_distinct("routes", map(tuple, ends))
    names = [route.name or "/".join(end) for route, end in zip(parsed.routes, ends, strict=True)]
    route_indices, slopes = _index_names("routes", names), []
    for index, route in enumerate(parsed.routes):
        rivals = _parse_cross_slopes(
            route_indices, route.cross_slopes, index, format_key("game", "routes", index)
        )
        slopes += [(index, index, route.demand_slope), *((index, *rival) for rival in rivals)]
    return mln.MachineLearningNetwork(
        list(index_by_name["service_provider"]),
        parsed.network_providers,
        parsed.markets,
        routes=routes,
        production_cost=_get_column(parsed.service_providers, "production_cost"),
        demand_slopes=_build_slope_matrix(slopes, len(routes)),
        demand_intercept=_get_column(parsed.routes, "demand_intercept"),
        quality_slope=_get_column(parsed.routes, "quality_slope"),
        transport_quadratic=_get_column(parsed.routes, "transport_quadratic"),
        transport_linear=_get_column(parsed.routes, "transport_linear"),
        opportunity_cost=_get_column(parsed.routes, "opportunity_cost"),
    )


def _build_custom_chain(parsed: schemas.CustomChainSchema) -> Game:
    firms = _index_names("firms", _get_column(parsed.firms, "name"))
    markets = _index_names("markets", parsed.markets)
    intercept, slopes = _parse_demands(parsed, firms, markets)
    for index, link in enumerate(parsed.links):
        _resolve_name(firms, link.firm, "game", "links", index, "firm")
    curves: dict[str, Any] = {
        key: [(curve.quadratic, curve.linear) for curve in _get_column(parsed.links, key)]
        for key in _CURVES
    }
    chain = supply_chain.SupplyChain(
        list(firms),
        parsed.markets,
        [supply_chain.Link(link.firm, link.start, link.end, link.name) for link in parsed.links],
        emission_weight=_get_column(parsed.firms, "emission_weight"),
        demand_intercept=intercept,
        demand_slopes=slopes,
        capacity=_get_column(parsed.links, "capacity"),
        **curves,
    )
    served = {(link.firm, link.end) for link in parsed.links if link.end in markets}
    for firm, market in sorted(
        served - {(demand.firm, demand.market) for demand in parsed.demands}
    ):
        raise InputError(f"{firm!r} delivers to {market!r}, but has no entry in game.demands there")
    return chain


def _parse_demands(
    parsed: schemas.CustomChainSchema, firms: Mapping[str, int], markets: Mapping[str, int]
) -> tuple[Floats, sparse.coo_array]:
    check_distinct("demands", [(demand.firm, demand.market) for demand in parsed.demands])
    intercept, slopes = np.zeros(len(firms) * len(markets)), []
    for index, demand in enumerate(parsed.demands):
        key_prefix = format_key("game", "demands", index)
        firm = _resolve_name(firms, demand.firm, key_prefix, "firm")
        market = _resolve_name(markets, demand.market, key_prefix, "market")
        demand_index = firm * len(markets) + market
        intercept[demand_index] = demand.intercept
        for seller, slope in [
            (firm, demand.slope),
            *_parse_cross_slopes(firms, demand.cross_slopes, firm, key_prefix),
        ]:
            slopes.append((demand_index, seller * len(markets) + market, slope))
    return intercept, _build_slope_matrix(slopes, len(intercept))


def _build_box(player: schemas.BoxPlayer) -> Box:
    low = player.low
    if "dimension" in player.model_fields_set:
        low = as_vector("low", low, player.dimension, finite=False).tolist()
    return Box(low, player.high, player.start)


_SETS: dict[str, tuple[type[schemas.Player], Callable[[Any], StrategySet]]] = {
    "orthant": (schemas.Player, lambda p: Orthant(p.dimension, p.start)),
    "box": (schemas.BoxPlayer, _build_box),
    "simplex": (schemas.SimplexPlayer, lambda p: Simplex(p.dimension, p.total, start=p.start)),
    "ball": (schemas.BallPlayer, lambda p: Ball(p.dimension, p.radius, p.middle, p.start)),
}


def _parse_player(
    table: dict[str, Any], key_prefix: str, variable_count: int
) -> tuple[str, StrategySet]:
    schema, build = _resolve_name(_SETS, table.get("set"), key_prefix, "set")
    player = validate_table(schema, table, key_prefix)
    with _prefix_errors(key_prefix):
        if player.dimension > variable_count:
            raise InputError(
                f"dimension is {player.dimension}, but matrix has {variable_count} rows"
            )
        return player.name, build(player)


def _build_affine_game(parsed: schemas.Affine) -> Game:
    players = [
        _parse_player(table, format_key("game", "players", index), len(parsed.matrix))
        for index, table in enumerate(parsed.players)
    ]
    check_distinct("players", [name for name, _ in players])
    game = AffineGame(parsed.matrix, parsed.offset, dict(players))
    if (shared := parsed.shared_constraints) is None:
        return game
    with _prefix_errors("game.shared_constraints"):
        return with_shared_constraints(game, shared.matrix, shared.limit)
