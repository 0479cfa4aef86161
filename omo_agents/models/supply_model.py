"""The emissions-conscious supply chain, after Nagurney, Yu and Floden (2013)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.matrix import MatrixLike
from omo_agents.models.markets import (
    Entries,
    Market,
    Names,
    as_names,
    as_nonnegative,
    as_slopes,
    build_dataframes,
    compute_revenue_slopes,
    differentiate_revenue_slopes,
    get_entries,
    is_diagonally_dominant,
    select_names,
)
from omo_agents.models.supply_paths import Link, as_links, find_paths

if TYPE_CHECKING:
    from pandas import DataFrame


#: Each path stores the slopes of its own price, so this bounds paths × rivals.
MAX_PATH_SLOPES = 20_000_000


class Quadratic(NamedTuple):
    """The function quadratic·v² + linear·v, with a pair of coefficients for each link."""

    quadratic: Floats
    linear: Floats

    def compute_value(self, v: Floats) -> Floats:
        return (self.quadratic * v + self.linear) * v

    def compute_derivative(self, v: Floats) -> Floats:
        return 2 * self.quadratic * v + self.linear


class Parameters(NamedTuple):
    emission_weight: Floats
    demand_intercept: Floats
    demand_slopes: sparse.csr_array
    capacity: Floats
    flow_cost: Floats
    frequency_cost: Floats
    flow_emissions: Floats
    frequency_emissions: Floats


class SupplyChain(Market):
    """Firms make, ship and store their own brands, sell in shared markets, and pay for emissions.

    A firm picks a flow on each of its paths, and a frequency γ on each of its links. A link's flow
    f may not exceed capacity·γ; the firm also holds that constraint's multiplier λ. With d the
    sales of each firm in each market, markets changing fastest:

        price      ρ = demand_intercept − demand_slopes @ d
        profit     Σ ρ d − Σ (flow_cost(f) + frequency_cost(γ))
        emissions  Σ (flow_emissions(f) + frequency_emissions(γ))
        utility    profit − emission_weight·emissions

    The model's order of variables is (path flows, γ, λ). All parameters are non-negative. A single
    number, or a single pair, applies to all entries.

    Args:
        firms: Their number, or their names.
        markets: Their number, or their names.
        links: An acyclic network of `Link`s.
        demand_intercept: The price at zero sales, for each firm in each market.
        demand_slopes: A dense or sparse matrix with a row and a column for each of those prices.
        capacity: Each link's positive flow for a unit of frequency.
        flow_cost: The coefficients (quadratic, linear) for each link.
        frequency_cost: The coefficients (quadratic, linear) for each link.
        flow_emissions: The coefficients (quadratic, linear) for each link.
        frequency_emissions: The coefficients (quadratic, linear) for each link.
        emission_weight: Each firm's cost of a unit of emissions.

    Raises:
        InputError: If a parameter is negative or has the wrong shape, the links have a cycle or
            one lies on no path, or there are more than `MAX_PATHS` paths.
    """

    name = "supply chain"

    def __init__(
        self,
        firms: Names,
        markets: Names,
        links: Sequence[Link],
        *,
        demand_intercept: ArrayLike,
        demand_slopes: MatrixLike,
        capacity: ArrayLike,
        flow_cost: ArrayLike,
        frequency_cost: ArrayLike,
        flow_emissions: ArrayLike = (0, 0),
        frequency_emissions: ArrayLike = (0, 0),
        emission_weight: ArrayLike = 1.0,
    ) -> None:
        self.firms = as_names("firms", firms, "firm")
        self.markets = as_names("markets", markets, "market")
        self.links = as_links(links, self.firms, self.markets)
        self.paths = find_paths(self.links, self.firms, self.markets)
        firm_indices = {firm: index for index, firm in enumerate(self.firms)}
        self.link_firm = np.array([firm_indices[link.firm] for link in self.links])
        demand_count, link_count = len(self.firms) * len(self.markets), len(self.links)
        self.parameters = Parameters(
            as_nonnegative("emission_weight", emission_weight, len(self.firms)),
            as_nonnegative("demand_intercept", demand_intercept, demand_count),
            as_slopes(demand_slopes, demand_count, "firm in each market"),
            as_nonnegative("capacity", capacity, link_count, allow_zero=False),
            _as_pairs("flow_cost", flow_cost, link_count),
            _as_pairs("frequency_cost", frequency_cost, link_count),
            _as_pairs("flow_emissions", flow_emissions, link_count),
            _as_pairs("frequency_emissions", frequency_emissions, link_count),
        )
        self._demand_index = self.paths.firm * len(self.markets) + self.paths.market
        self._build_map()

    def _build_map(self) -> None:
        parameters, link = self.parameters, np.arange(len(self.links))
        path = np.arange(len(self._demand_index))
        frequency, multiplier = len(path) + link, len(path) + len(link) + link
        weight = parameters.emission_weight[self.link_firm, None]
        self._flow_cost = Quadratic(*(parameters.flow_cost + weight * parameters.flow_emissions).T)
        self._frequency_cost = Quadratic(
            *(parameters.frequency_cost + weight * parameters.frequency_emissions).T
        )
        seller = np.arange(len(self.firms)).repeat(len(self.markets))
        revenue = compute_revenue_slopes(parameters.demand_slopes, seller)
        if (slope_count := np.diff(revenue.indptr)[self._demand_index].sum()) > MAX_PATH_SLOPES:
            raise InputError(
                f"the paths' prices depend on {slope_count:,} demand slopes, but the limit is "
                f"{MAX_PATH_SLOPES:,}; use fewer paths, or fewer cross slopes"
            )
        selling_path, demand_index, slope = get_entries(revenue[self._demand_index])
        step_link, step_path, _ = get_entries(self.paths.incidence)
        # The factors are the link flows, and then the sales.
        super().__init__(
            self.firms,
            np.concatenate([self.paths.firm, self.link_firm, self.link_firm]),
            sparse_part=[
                (step_path, multiplier[step_link], 1.0),
                (frequency, frequency, 2 * self._frequency_cost.quadratic),
                (frequency, multiplier, -parameters.capacity),
                (multiplier, frequency, parameters.capacity),
            ],
            left=[
                (step_path, step_link, 2 * self._flow_cost.quadratic[step_link]),
                (selling_path, len(link) + demand_index, slope),
                (multiplier, link, -1.0),
            ],
            right=[(step_link, step_path, 1.0), (len(link) + self._demand_index, path, 1.0)],
            rank=len(link) + len(seller),
        )
        #: The joint indices of each path's flow, and each link's frequency and multiplier.
        self.flow_index, self.frequency_index, self.multiplier_index = (
            self.model_to_joint_index[kind] for kind in (path, frequency, multiplier)
        )
        #: A firm maximizes its Lagrangian over flows and frequencies, and minimizes over λ.
        self.ascent_sign = np.ones(self.space.dimension)
        self.ascent_sign[self.multiplier_index] = -1
        if is_diagonally_dominant(revenue):
            self.monotonicity_proof = (
                "costs are convex, and own demand slopes outweigh cross slopes"
            )

    def _compute_offset(self) -> Floats:
        path_offset = (
            self.paths.incidence.T @ self._flow_cost.linear
            - self.parameters.demand_intercept[self._demand_index]
        )
        return np.concatenate([path_offset, self._frequency_cost.linear, np.zeros(len(self.links))])

    def _get_structure(self) -> dict[str, Any]:
        return {"firms": self.firms, "markets": self.markets, "links": self.links}

    def _list_partial_derivatives(self, name: str, x: Floats) -> list[Entries]:
        parameters, link = self.parameters, np.arange(len(self.links))
        flow, frequency = self.compute_link_flows(x), x[self.frequency_index]
        frequency_row = len(self._demand_index) + link
        step_link, step_path, _ = get_entries(self.paths.incidence)
        match name:
            case "demand_intercept":
                return [(np.arange(len(self._demand_index)), self._demand_index, -1.0)]
            case "demand_slopes":
                seller = np.arange(len(self.firms)).repeat(len(self.markets))
                by_demand = differentiate_revenue_slopes(
                    parameters.demand_slopes, seller, self.compute_sales(x)
                )
                return [get_entries(by_demand[self._demand_index])]
            case "capacity":
                return [
                    (frequency_row, link, -x[self.multiplier_index]),
                    (frequency_row + len(link), link, frequency),
                ]
            case "emission_weight":
                by_flow = Quadratic(*parameters.flow_emissions.T).compute_derivative(flow)
                by_frequency = Quadratic(*parameters.frequency_emissions.T).compute_derivative(
                    frequency
                )
                return [
                    (step_path, self.link_firm[step_link], by_flow[step_link]),
                    (frequency_row, self.link_firm, by_frequency),
                ]
        # The others are pairs (quadratic, linear) for each link's flow or frequency.
        rows, links, level = (
            (step_path, step_link, flow)
            if name.startswith("flow")
            else (frequency_row, link, frequency)
        )
        weight = (
            parameters.emission_weight[self.link_firm[links]] if name.endswith("emissions") else 1.0
        )
        return [(rows, 2 * links, 2 * weight * level[links]), (rows, 2 * links + 1, weight)]

    @property
    def layout(self) -> object:
        """The names and links, which are equal for chains that can be averaged."""
        return self.firms, self.markets, self.links

    def compute_link_flows(self, x: Floats) -> Floats:
        """Return each link's flow at the joint vector `x`."""
        return np.asarray(self.paths.incidence @ self.space.check_vector("x", x)[self.flow_index])

    def compute_min_frequencies(self, link_flows: Floats) -> Floats:
        """Return the minimum frequencies that carry `link_flows`."""
        return np.asarray(link_flows / self.parameters.capacity)

    def compute_multipliers(self, frequencies: Floats) -> Floats:
        """Return the multipliers at which `frequencies` are optimal."""
        marginal_costs = self._frequency_cost.compute_derivative(frequencies)
        return np.asarray(marginal_costs / self.parameters.capacity)

    def from_path_flows(self, path_flows: ArrayLike) -> Floats:
        """Return the joint vector with `path_flows`, minimum frequencies and their multipliers."""
        x = np.empty(self.space.dimension)
        x[self.flow_index] = as_vector("path_flows", path_flows, len(self.flow_index), False)
        x[self.frequency_index] = self.compute_min_frequencies(self.compute_link_flows(x))
        x[self.multiplier_index] = self.compute_multipliers(x[self.frequency_index])
        return x

    def compute_sales(self, x: Floats) -> Floats:
        """Return each firm's sales in each market at `x`, with markets changing fastest."""
        demand_count = len(self.parameters.demand_intercept)
        return np.bincount(self._demand_index, x[self.flow_index], demand_count).astype(float)

    def compute_demand_prices(self, x: Floats) -> Floats:
        """Return each firm's price ρ in each market at `x`, with markets changing fastest."""
        parameters = self.parameters
        return np.asarray(
            parameters.demand_intercept - parameters.demand_slopes @ self.compute_sales(x)
        )

    def compute_lagrangians(self, x: Floats) -> Floats:
        """Return each firm's utility plus Σ λ (capacity·γ − f) at `x`."""
        slack = self.parameters.capacity * x[self.frequency_index] - self.compute_link_flows(x)
        return self.utilities(x) + np.bincount(self.link_firm, x[self.multiplier_index] * slack)

    def compute_profits(self, x: Floats) -> Floats:
        """Return each firm's profit at `x`, before the cost of its emissions."""
        revenue = (self.compute_sales(x) * self.compute_demand_prices(x)).reshape(
            len(self.firms), -1
        )
        return np.asarray(
            revenue.sum(axis=1) - np.bincount(self.link_firm, self._compute_link_totals(x)[0])
        )

    def compute_emissions(self, x: Floats) -> Floats:
        """Return each firm's emissions at `x`."""
        return np.bincount(self.link_firm, self._compute_link_totals(x)[1]).astype(float)

    def _compute_link_totals(self, x: Floats) -> list[Floats]:
        """Return each link's cost and each link's emissions."""
        parameters, flow = self.parameters, self.compute_link_flows(x)
        return [
            Quadratic(*by_flow.T).compute_value(flow)
            + Quadratic(*by_frequency.T).compute_value(x[self.frequency_index])
            for by_flow, by_frequency in (
                (parameters.flow_cost, parameters.frequency_cost),
                (parameters.flow_emissions, parameters.frequency_emissions),
            )
        ]

    def tables(self, x: Floats) -> dict[str, DataFrame]:
        cost, emissions = self._compute_link_totals(x)
        sales, prices = self.compute_sales(x), self.compute_demand_prices(x)
        served = np.unique(self._demand_index)
        return build_dataframes(
            firms={
                "firm": self.firms,
                "profit": self.compute_profits(x),
                "emissions": self.compute_emissions(x),
                "utility": self.utilities(x),
            },
            markets={
                "firm": select_names(self.firms, served // len(self.markets)),
                "market": select_names(self.markets, served % len(self.markets)),
                "demand": sales[served],
                "price": prices[served],
            },
            links={
                **dict(
                    zip(("firm", "from", "to", "name"), zip(*self.links, strict=True), strict=True)
                ),
                "flow": self.compute_link_flows(x),
                "frequency": x[self.frequency_index],
                "multiplier": x[self.multiplier_index],
                "cost": cost,
                "emissions": emissions,
            },
            paths={
                "firm": select_names(self.firms, self.paths.firm),
                "market": select_names(self.markets, self.paths.market),
                "path": self._format_paths(),
                "flow": x[self.flow_index],
            },
        )

    def _format_paths(self) -> Any:
        suffixes = [f" → {link.end}" + f" ({link.name})" * bool(link.name) for link in self.links]
        texts, suffix_array = (
            select_names(self.firms, self.paths.firm),
            np.array(suffixes, dtype=object),
        )
        for path, link in self.paths.steps:
            texts[path] += suffix_array[link]
        return texts


def _as_pairs(name: str, value: Any, link_count: int) -> Floats:
    try:
        pairs = np.array(value, dtype=float)
    except TypeError, ValueError:
        pairs = np.empty(0)
    if pairs.shape not in ((2,), (link_count, 2)):
        raise InputError(
            f"{name} must be one pair (quadratic, linear), or one for each of {link_count} links; "
            f"got {value!r:.60}"
        )
    return np.column_stack([as_nonnegative(name, column, link_count) for column in pairs.T])
