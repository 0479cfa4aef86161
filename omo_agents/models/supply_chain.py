"""Supply chains of plants and warehouses: the examples, the paper's draws and random ones."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats, as_count
from omo_agents._support.errors import InputError
from omo_agents.models.markets import as_names, assemble_sparse_matrix, average_parameters
from omo_agents.models.supply_model import SupplyChain
from omo_agents.models.supply_paths import MAX_PATHS, Link

__all__ = [
    "Link",
    "SupplyChain",
    "average",
    "build_tiered_links",
    "example",
    "paper_network",
    "paper_pool",
    "random_network",
]

_MAX_RIVAL_COUNT = 4
_EXAMPLE_LINKS = (
    # flow cost (two), frequency cost (two), capacity, then flow and frequency emissions (two each)
    (5, 5, 1, 2, 100, 0.05, 0.5, 0.5, 1),  # make
    (0.5, 4, 0.5, 1, 100, 0.08, 0.8, 0.8, 1.5),
    (5, 4, 1, 1.5, 100, 0.1, 0.5, 1, 1.5),
    (0.5, 2, 0.5, 0.8, 100, 0.15, 0.8, 2, 2),
    (0.5, 2, 1, 1, 20, 0.08, 0.5, 1, 1),  # ship
    (0.5, 3, 1, 1, 20, 0.08, 0.8, 1, 1),
    (1, 10, 1.5, 0.5, 50, 0.05, 0.8, 1.5, 1),
    (1, 8, 1.5, 0.5, 50, 0.05, 0.5, 1.5, 1),
    (0.5, 1.5, 1, 0.8, 20, 0.1, 0.5, 1, 1.5),
    (0.5, 2, 1, 0.8, 20, 0.1, 0.8, 1, 1.5),
    (0.8, 10, 1.5, 0.3, 50, 0.08, 0.8, 1.75, 1),
    (0.8, 8, 1.5, 0.3, 50, 0.08, 0.5, 1.75, 1),
    (0.5, 1.5, 1, 0.5, 100, 0.01, 0.1, 0.1, 0.1),  # store
    (0.5, 1.5, 1, 0.5, 100, 0.01, 0.1, 0.1, 0.1),
    (0.5, 1, 0.8, 1, 100, 0.05, 0.1, 0.1, 0.2),
    (0.5, 1, 0.8, 1, 100, 0.05, 0.1, 0.1, 0.2),
    (1, 1, 1, 1, 20, 0.1, 1, 2, 1.5),  # deliver
    (1, 1.5, 1, 1, 20, 0.1, 1.5, 2, 1.5),
    (0.8, 1, 1, 0.8, 20, 0.2, 1, 3, 2),
    (0.8, 1.5, 1, 0.8, 20, 0.2, 1.5, 2, 3),
)


def build_tiered_links(firms: int, plants: int, warehouses: int, markets: int) -> list[Link]:
    """Return all firms' make, ship, store and deliver links, with fully connected tiers."""
    firm_names, plant_names = as_names("firms", firms, "firm"), as_names("plants", plants, "plant")
    warehouse_names = as_names("warehouses", warehouses, "warehouse")
    market_names = as_names("markets", markets, "market")
    return [
        *(Link(firm, firm, plant, "make") for firm, plant in product(firm_names, plant_names)),
        *(Link(*ends, "ship") for ends in product(firm_names, plant_names, warehouse_names)),
        *(
            Link(firm, warehouse, f"{warehouse}_out", "store")
            for firm, warehouse in product(firm_names, warehouse_names)
        ),
        *(
            Link(*ends, "deliver")
            for ends in product(
                firm_names, [f"{warehouse}_out" for warehouse in warehouse_names], market_names
            )
        ),
    ]


def example(number: int = 1) -> SupplyChain:
    """Return a chain of two firms and one market, from Ian Gemp's VI-Solver.

    Args:
        number: 1, or 2 for more demand for the second firm.

    Raises:
        InputError: If `number` is not 1 or 2.
    """
    if number not in (1, 2):
        raise InputError(f"example must be 1 or 2, got {number!r}")
    table = np.array(_EXAMPLE_LINKS)
    return SupplyChain(
        firms=2,
        markets=1,
        links=build_tiered_links(2, 2, 2, 1),
        emission_weight=[5, 1],
        demand_intercept=[400, 400 if number == 1 else 500],
        demand_slopes=[[1, 0.2], [0.5, 2]],
        flow_cost=table[:, 0:2],
        frequency_cost=table[:, 2:4],
        capacity=table[:, 4],
        flow_emissions=table[:, 5:7],
        frequency_emissions=table[:, 7:9],
    )


def paper_network(seed: int) -> SupplyChain:
    """Return the paper's random chain for `seed`: 3 firms with 2 plants and 2 warehouses each."""
    rng, firms = np.random.RandomState(as_count("seed", seed, minimum=0)), 3
    slopes = np.empty((firms, firms))
    for firm in range(firms):
        own_slope, weights = rng.uniform(0, 5), rng.uniform(0, 1, firms - 1)
        cross_slopes = rng.uniform(0.1, 0.5) * own_slope * weights / weights.sum()
        slopes[firm] = np.insert(cross_slopes, firm, own_slope)
    return _sample_chain(rng, slopes, firms, plants=2, warehouses=2, markets=1)


def random_network(
    firms: int = 3, plants: int = 2, warehouses: int = 2, markets: int = 1, seed: int = 0
) -> SupplyChain:
    """Return a random chain, monotone by construction, with up to four rivals for each brand.

    Args:
        firms: The number of firms.
        plants: The number of plants of each firm.
        warehouses: The number of warehouses of each firm.
        markets: The number of markets.
        seed: The seed of the parameters.

    Raises:
        InputError: If a count is not positive, or their product exceeds `MAX_PATHS`.
    """
    rng = np.random.default_rng(as_count("seed", seed, minimum=0))
    demand_count = as_count("firms", firms) * as_count("markets", markets)
    path_count = demand_count * as_count("plants", plants) * as_count("warehouses", warehouses)
    if path_count > MAX_PATHS:
        raise InputError(
            f"firms × plants × warehouses × markets is {path_count:,} paths, "
            f"but the limit is {MAX_PATHS:,}; lower one of them"
        )
    demand_index, rival_count = np.arange(demand_count), min(firms - 1, _MAX_RIVAL_COUNT)
    # The cross slopes in a row, or in a column, sum to at most the minimum own slope.
    cross_entries = [
        (
            demand_index,
            np.roll(demand_index, markets * (shift + 1)),
            rng.uniform(0, 2 / rival_count, demand_count),
        )
        for shift in range(rival_count)
    ]
    slopes = assemble_sparse_matrix(
        [(demand_index, demand_index, rng.uniform(2, 5, demand_count)), *cross_entries],
        (demand_count, demand_count),
    )
    return _sample_chain(rng, slopes, firms, plants, warehouses, markets)


def _sample_chain(
    rng: Any,
    slopes: Floats | sparse.csr_array,
    firms: int,
    plants: int,
    warehouses: int,
    markets: int,
) -> SupplyChain:
    """Sample the remaining parameters in the paper's order, which has linear terms first."""

    def sample_columns(count: int, *ranges: tuple[float, float]) -> Floats:
        return np.asarray(rng.uniform(*np.transpose(ranges), (count, len(ranges))))

    make_count, store_count = firms * plants, firms * warehouses
    ship_count, delivery_count = make_count * warehouses, store_count * markets
    intercept = rng.uniform(300, 400, firms * markets)
    make_cost = sample_columns(make_count, (1, 6), (0, 6))
    store_cost = sample_columns(store_count, (0.5, 1.5), (0.4, 0.6))
    deliver_cost = sample_columns(delivery_count, (1, 2), (0.8, 1.2))
    store_frequency_cost = sample_columns(store_count, (0.25, 1.25), (0.75, 1.25))
    deliver_frequency_cost = sample_columns(delivery_count, (0.75, 1.25), (0.95, 1.05))
    site_capacity = rng.uniform(90, 110, firms)
    deliver_capacity = rng.uniform(15, 25, (firms, 1, markets))
    emissions = np.vstack(
        [
            sample_columns(make_count, (0.5, 1), (0.05, 0.15), (1, 2), (0.5, 2.5)),
            sample_columns(ship_count, (0.5, 1), (0.05, 0.1), (1, 2), (1, 2)),
            sample_columns(store_count, (0.09, 0.11), (0.01, 0.05), (0.1, 0.2), (0.09, 0.11)),
            sample_columns(delivery_count, (1, 2), (0.1, 0.2), (1, 2), (1, 4)),
        ]
    )
    # An expensive plant is near the markets, so its shipments are cheap and of low capacity.
    relative_plant_cost = make_cost[:, 1:] / 6
    proximity = relative_plant_cost.repeat(warehouses, axis=0)
    ship_cost, ship_frequency_cost = (
        [10, 1] - proximity * [8, 0.5],
        [0.3, 1.7] + proximity * [1, -1],
    )
    make_frequency_cost = [0.5, 0.3] + relative_plant_cost * [2, 1]
    capacity = [
        site_capacity.repeat(plants),
        60 - 50 * proximity,
        site_capacity.repeat(warehouses),
        deliver_capacity.repeat(warehouses, axis=1),
    ]
    return SupplyChain(
        firms,
        markets,
        build_tiered_links(firms, plants, warehouses, markets),
        demand_intercept=intercept,
        demand_slopes=slopes,
        capacity=np.concatenate(capacity, axis=None),
        flow_cost=np.vstack([make_cost, ship_cost, store_cost, deliver_cost])[:, ::-1],
        frequency_cost=np.vstack(
            [make_frequency_cost, ship_frequency_cost, store_frequency_cost, deliver_frequency_cost]
        )[:, ::-1],
        flow_emissions=emissions[:, [1, 0]],
        frequency_emissions=emissions[:, [3, 2]],
    )


def paper_pool() -> list[SupplyChain]:
    """Return the paper's ten chains. All are monotone."""
    return [paper_network(seed) for seed in range(10)]


def average(pool: Sequence[SupplyChain]) -> SupplyChain:
    """Return the chain with the mean map of `pool`. Raises `InputError` if layouts differ."""
    mean = average_parameters(pool, SupplyChain)
    # F contains weight × emissions, so each chain's emissions count in proportion to its weight.
    weights = np.array([chain.parameters.emission_weight[chain.link_firm] for chain in pool])
    fractions = np.where(weights.any(axis=0), weights, 1.0)
    fractions /= fractions.sum(axis=0)
    for name in ("flow_emissions", "frequency_emissions"):
        emissions = [getattr(chain.parameters, name) for chain in pool]
        mean[name] = np.einsum("cl,clk->lk", fractions, emissions)
    return SupplyChain(pool[0].firms, pool[0].markets, pool[0].links, **mean)
