"""The machine learning network (MLN) of Gemp and Mahadevan, after Nagurney and Wolf (2014)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import Floats, Ints, as_count
from omo_agents._support.errors import InputError
from omo_agents.games.matrix import MatrixLike
from omo_agents.models.markets import (
    Entries,
    Market,
    Names,
    as_names,
    as_nonnegative,
    as_slopes,
    assemble_sparse_matrix,
    average_parameters,
    build_dataframes,
    check_distinct,
    compute_revenue_slopes,
    differentiate_revenue_slopes,
    get_entries,
    is_diagonally_dominant,
    select_names,
)

if TYPE_CHECKING:
    from pandas import DataFrame


class Parameters(NamedTuple):
    """The validated parameters of a `MachineLearningNetwork`, which describes them."""

    production_cost: Floats
    demand_intercept: Floats
    demand_slopes: sparse.csr_array
    quality_slope: Floats
    transport_quadratic: Floats
    transport_linear: Floats
    opportunity_cost: Floats


class MachineLearningNetwork(Market):
    """Service providers sell data in markets, over the networks of network providers.

    On each route the service provider picks a volume Q, and the network provider a quality q and
    a transport price π. With s a service provider's total volume, the profits sum over own routes:

        price    ρ = demand_intercept − demand_slopes @ Q + quality_slope·q
        service  Σ (ρ − π) Q − production_cost·s² − s
        network  Σ π Q − transport_quadratic·q² + transport_linear·q − opportunity_cost·π²

    The model's order of variables is (Q, q, π). All parameters are non-negative, and a single
    number applies to all entries of a vector.

    Args:
        service_providers: Their number, or their names.
        network_providers: Their number, or their names.
        markets: Their number, or their names.
        production_cost: One coefficient for each service provider.
        demand_intercept: Each route's price at zero volume and quality.
        demand_slopes: A dense or sparse matrix with a row and a column for each route.
        quality_slope: Each route's price increase for a unit of quality.
        transport_quadratic: Each route's quadratic cost of quality.
        transport_linear: Each route's linear benefit of quality.
        opportunity_cost: Each route's quadratic cost of the transport price.
        routes: Rows of (service provider, network provider, market) indices. The default is
            every such triple, with markets changing fastest.

    Raises:
        InputError: If a parameter is negative or has the wrong shape, or a provider has no route.

    >>> game = example(1)
    >>> game.names
    ('service_0', 'service_1', 'service_2', 'network_0', 'network_1')
    """

    name = "machine learning network"

    def __init__(
        self,
        service_providers: Names,
        network_providers: Names,
        markets: Names,
        *,
        production_cost: ArrayLike,
        demand_intercept: ArrayLike,
        demand_slopes: MatrixLike,
        quality_slope: ArrayLike,
        transport_quadratic: ArrayLike,
        transport_linear: ArrayLike,
        opportunity_cost: ArrayLike,
        routes: ArrayLike | None = None,
    ) -> None:
        self.service_providers = as_names("service_providers", service_providers, "service")
        self.network_providers = as_names("network_providers", network_providers, "network")
        self.markets = as_names("markets", markets, "market")
        self.routes = self._as_routes(routes)
        route_count = len(self.routes)
        self.parameters = Parameters(
            as_nonnegative("production_cost", production_cost, len(self.service_providers)),
            as_nonnegative("demand_intercept", demand_intercept, route_count),
            as_slopes(demand_slopes, route_count, "route"),
            as_nonnegative("quality_slope", quality_slope, route_count),
            as_nonnegative("transport_quadratic", transport_quadratic, route_count),
            as_nonnegative("transport_linear", transport_linear, route_count),
            as_nonnegative("opportunity_cost", opportunity_cost, route_count),
        )
        self._build_map()

    def _as_routes(self, routes: ArrayLike | None) -> Ints:
        shape = (len(self.service_providers), len(self.network_providers), len(self.markets))
        if routes is None:
            return np.indices(shape).reshape(3, -1).T
        table = np.array(routes)
        is_triples = table.shape[1:] == (3,) and table.dtype.kind in "iu"
        if not is_triples or ((table < 0) | (table >= shape)).any():
            raise InputError(
                f"routes must be rows of three integers, from 0 to below {shape}; "
                f"got {routes!r:.60}"
            )
        check_distinct("routes", map(tuple, table.tolist()))
        for names, column in ((self.service_providers, 0), (self.network_providers, 1)):
            for unused_index in np.setdiff1d(np.arange(len(names)), table[:, column]):
                raise InputError(f"{names[unused_index]!r} has no route; give it one, or remove it")
        return table.astype(np.int64)

    def _build_map(self) -> None:
        parameters, (service, network, _) = self.parameters, self.routes.T
        names = self.service_providers + self.network_providers
        check_distinct("service and network providers", names)
        volume, quality, price = np.arange(3 * len(service)).reshape(3, -1)
        revenue = compute_revenue_slopes(parameters.demand_slopes, service)
        network_player = len(self.service_providers) + network
        super().__init__(
            names,
            np.concatenate([service, network_player, network_player]),
            sparse_part=[
                get_entries(revenue),
                (volume, quality, -parameters.quality_slope),
                (volume, price, 1.0),
                (quality, quality, 2 * parameters.transport_quadratic),
                (price, volume, -1.0),
                (price, price, 2 * parameters.opportunity_cost),
            ],
            left=[(volume, service, 2 * parameters.production_cost[service])],
            right=[(service, volume, 1.0)],
            rank=len(self.service_providers),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            coupling = np.nan_to_num(
                parameters.quality_slope**2 / (8 * parameters.transport_quadratic)
            )
        if is_diagonally_dominant(revenue, diagonal_shift=coupling):
            self.monotonicity_proof = (
                "each route's own demand slope outweighs all its cross effects"
            )

    def _compute_offset(self) -> Floats:
        intercepts, linear = self.parameters.demand_intercept, self.parameters.transport_linear
        return np.concatenate([1 - intercepts, -linear, np.zeros(len(linear))])

    def _get_structure(self) -> dict[str, Any]:
        names = ("service_providers", "network_providers", "markets", "routes")
        return {name: getattr(self, name) for name in names}

    def _list_partial_derivatives(self, name: str, x: Floats) -> list[Entries]:
        volume, quality, price = x[self.model_to_joint_index].reshape(3, -1)
        route, quality_row, price_row = np.arange(len(x)).reshape(3, -1)
        service = self.routes[:, 0]
        if name == "demand_slopes":
            return [
                get_entries(
                    differentiate_revenue_slopes(self.parameters.demand_slopes, service, volume)
                )
            ]
        entries: dict[str, Entries] = {
            "production_cost": (route, service, 2 * np.bincount(service, volume)[service]),
            "demand_intercept": (route, route, -1.0),
            "quality_slope": (route, route, -quality),
            "transport_quadratic": (quality_row, route, 2 * quality),
            "transport_linear": (quality_row, route, -1.0),
            "opportunity_cost": (price_row, route, 2 * price),
        }
        return [entries[name]]

    @property
    def layout(self) -> object:
        """The names and routes, which are equal for networks that can be averaged."""
        return self.service_providers, self.network_providers, self.markets, self.routes.tobytes()

    def compute_demand_prices(self, x: Floats) -> Floats:
        """Return each route's demand price ρ at the joint vector `x`."""
        volume, quality, _ = self.space.check_vector("x", x)[self.model_to_joint_index].reshape(
            3, -1
        )
        parameters = self.parameters
        price_decrease = parameters.demand_slopes @ volume
        return np.asarray(
            parameters.demand_intercept - price_decrease + parameters.quality_slope * quality
        )

    def tables(self, x: Floats) -> dict[str, DataFrame]:
        volume, quality, transport_price = self.to_model_order(x).reshape(3, -1)
        service, network, market = self.routes.T
        counts = [len(self.service_providers), len(self.network_providers)]
        return build_dataframes(
            providers={
                "provider": self.names,
                "role": np.repeat(["service", "network"], counts),
                "volume": np.concatenate(
                    [np.bincount(owner, volume) for owner in (service, network)]
                ),
                "profit": self.utilities(x),
            },
            routes={
                "service_provider": select_names(self.service_providers, service),
                "network_provider": select_names(self.network_providers, network),
                "market": select_names(self.markets, market),
                "volume": volume,
                "quality": quality,
                "transport_price": transport_price,
                "demand_price": self.compute_demand_prices(x),
            },
        )


_EXAMPLE_ROUTES = (
    # intercept, own slope, rival route, its slope, quality slope, transport (two), opportunity
    (100, 1, 1, 0.5, 1, 1, 0.5, 2),
    (200, 2, 0, 1, 1, 0.5, 1, 2),
    (100, 2, 0, 0.5, 0.5, 0.1, 1, 1),
    (150, 3, 1, 1, 0.5, 1, 0, 0.5),
    (100, 1, 5, 0.5, 0.3, 0.1, 1, 1),
    (200, 3, 0, 0, 0.8, 1, 0.5, 0.5),
    (140, 2, 7, 1, 1, 2, 0, 2),
    (300, 3, 2, 1, 1, 0.5, 1, 1.5),
    (230, 4, 0, 0, 0.5, 1, 1, 1),
    (150, 2, 10, 1, 0.3, 0.5, 1, 2.5),
    (200, 3, 8, 1, 0.2, 1, 1, 1.5),
    (300, 4, 0, 0, 0.7, 2, 2, 1),
)
MAX_RANDOM_ROUTES = 3_000_000
#: The first ten seeds for which `paper_network` is monotone.
MONOTONE_SEEDS = (0, 3, 5, 8, 9, 10, 11, 13, 16, 17)


def example(number: int = 1) -> MachineLearningNetwork:
    """Return a network of five providers and two markets, from Ian Gemp's VI-Solver.

    Args:
        number: 1, or 2 for more demand on the first route.

    Raises:
        InputError: If `number` is not 1 or 2.
    """
    if number not in (1, 2):
        raise InputError(f"example must be 1 or 2, got {number!r}")
    intercept, own_slope, rival, cross_slope, quality, quadratic, linear, opportunity = (
        np.transpose(_EXAMPLE_ROUTES)
    )
    intercept[0] = 100 if number == 1 else 200
    return MachineLearningNetwork(
        *(3, 2, 2),
        production_cost=[2, 1, 3],
        demand_intercept=intercept,
        demand_slopes=_build_demand_slopes(own_slope, rival, cross_slope),
        quality_slope=quality,
        transport_quadratic=quadratic,
        transport_linear=linear,
        opportunity_cost=opportunity,
    )


def paper_network(seed: int) -> MachineLearningNetwork:
    """Return the paper's random network for `seed`. About a third are not monotone."""
    rng, route_count = np.random.RandomState(as_count("seed", seed, minimum=0)), 12
    production_cost = rng.uniform(0, 3, 3)
    own_slope, other, cross_slope = np.transpose(
        [
            (rng.uniform(0, 5), rng.randint(route_count - 1), rng.uniform(0, 2.5))
            for _ in range(route_count)
        ]
    )
    return MachineLearningNetwork(
        *(3, 2, 2),
        production_cost=production_cost,
        demand_slopes=_build_demand_slopes(
            own_slope, other + (other >= np.arange(route_count)), cross_slope
        ),
        quality_slope=rng.uniform(0, 1, route_count),
        demand_intercept=rng.uniform(0, 300, route_count),
        transport_linear=rng.uniform(0, 2, route_count),
        transport_quadratic=rng.uniform(0, 2, route_count),
        opportunity_cost=rng.uniform(0, 3, route_count),
    )


def random_network(
    service_providers: int = 3, network_providers: int = 2, markets: int = 2, seed: int = 0
) -> MachineLearningNetwork:
    """Return a random network with every possible route. It is monotone by construction.

    Args:
        service_providers: The number of service providers.
        network_providers: The number of network providers.
        markets: The number of markets.
        seed: The seed of the parameters.

    Raises:
        InputError: If a count is not positive, or their product exceeds `MAX_RANDOM_ROUTES`.
    """
    rng = np.random.default_rng(as_count("seed", seed, minimum=0))
    route_count = (
        as_count("service_providers", service_providers)
        * as_count("network_providers", network_providers)
        * as_count("markets", markets)
    )
    if route_count > MAX_RANDOM_ROUTES:
        raise InputError(
            f"service_providers × network_providers × markets is {route_count:,} routes, "
            f"but the limit is {MAX_RANDOM_ROUTES:,}; lower one of them"
        )
    # Rivals form one cycle, so that each row and each column holds a single cross slope.
    cycle = rng.permutation(route_count)
    rival = np.roll(cycle, 1)[np.argsort(cycle)]
    return MachineLearningNetwork(
        service_providers,
        network_providers,
        markets,
        production_cost=rng.uniform(0, 3, service_providers),
        demand_slopes=_build_demand_slopes(
            rng.uniform(2, 5, route_count), rival, rng.uniform(0, 1.5, route_count)
        ),
        quality_slope=rng.uniform(0, 1, route_count),
        demand_intercept=rng.uniform(0, 300, route_count),
        transport_linear=rng.uniform(0, 2, route_count),
        transport_quadratic=rng.uniform(0.25, 2, route_count),
        opportunity_cost=rng.uniform(0.1, 3, route_count),
    )


def _build_demand_slopes(
    own_slope: Floats, rival: Floats | Ints, cross_slope: Floats
) -> sparse.csr_array:
    route = np.arange(len(own_slope))
    return assemble_sparse_matrix(
        [(route, route, own_slope), (route, rival.astype(int), cross_slope)],
        (len(own_slope), len(own_slope)),
    )


def paper_pool() -> list[MachineLearningNetwork]:
    """Return the paper's ten networks. Those at indices 1, 2, 4, 6 and 7 are not monotone."""
    return [paper_network(seed) for seed in range(10)]


def monotone_pool() -> list[MachineLearningNetwork]:
    """Return the first ten of the paper's random networks that are monotone."""
    return [paper_network(seed) for seed in MONOTONE_SEEDS]


def average(pool: Sequence[MachineLearningNetwork]) -> MachineLearningNetwork:
    """Return the network with the mean map of `pool`. Raises `InputError` if layouts differ."""
    mean = average_parameters(pool, MachineLearningNetwork)
    first = pool[0]
    return MachineLearningNetwork(
        first.service_providers, first.network_providers, first.markets, routes=first.routes, **mean
    )
