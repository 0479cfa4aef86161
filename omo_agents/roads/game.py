"""Road networks as aggregative games: the aggregate is the link flows, and c the link costs."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from omo_agents._support.arrays import Floats, Ints, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game, Players
from omo_agents.roads.class_tables import build_optional_tables
from omo_agents.roads.closures import penalize_closed_links
from omo_agents.roads.cost_storage import deserialize_costs, serialize_costs
from omo_agents.roads.cost_terms import PowerTerm
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.hierarchy.shortest import compute_gap, get_shortest_routes
from omo_agents.roads.labels import PairIndex, format_pair_names
from omo_agents.roads.network import Network
from omo_agents.roads.route_set import RouteSet, build_pair_batches
from omo_agents.roads.tables import build_link_table, build_od_table
from omo_agents.sets.base import Scales
from omo_agents.sets.product import stack_sets

if TYPE_CHECKING:
    from pandas import DataFrame

#: The fraction of the total demand by which given flows may be off, as rounded ones are.
_FLOW_TOLERANCE = 1e-4


class TrafficGame(AggregativeGame):
    """The base class of games on a road network. A point `x` is the total flow on each link.

    With classes, `x` is each routed class's link flows in car equivalents, concatenated.

    Args:
        network: The links, their costs and the demand.
        players: The players' names and sets.

    Attributes:
        player_classes: Each player's index in `network.class_networks`.
    """

    player_classes: Sequence[int] | Ints

    error_name = "gap"
    reference_tolerance = 1e-6
    default_learner = "adaweight"

    def __init__(self, network: Network, players: Players) -> None:
        super().__init__(players)
        self.network, self.name, self.notes = network, network.name, network.notes

    @property
    def has_potential(self) -> bool:  # type: ignore[override]
        """Whether each link's cost depends on its own flow alone."""
        return self.network.costs.is_separable

    @property
    def monotonicity_proof(self) -> str | None:  # type: ignore[override]
        """Why F is monotone. It is None for costs other than BPR functions and polynomials."""
        if all(isinstance(term, PowerTerm) for term in self.network.costs.terms):
            return "each link's cost depends on its own flow alone, and is non-decreasing"
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.network})"

    def __call__(self, x: Floats) -> Floats:
        return self.network.compute_class_costs(x)

    def potential(self, x: Floats) -> float:
        """Return Beckmann's objective at the link flows `x`."""
        network = self.network
        integral = float(network.costs.compute_integral(network.compute_total_flow(x)).sum())
        return integral + float(network.class_offsets.ravel() @ x) if network.classes else integral

    def error(self, x: Floats) -> float:
        """Return the relative gap of the link flows `x`, against all routes of the network."""
        flows = as_vector("x", x, self.network.class_offsets.size)
        return compute_gap(self.network, flows, self(flows))

    def validate_aggregate(self, name: str, x: Floats) -> None:
        """Raise `InputError` if the link flows `x` are negative or do not carry the demand."""
        networks = self.network.class_networks
        for network, flows in zip(networks, x.reshape(len(networks), -1), strict=True):
            sources = np.concatenate([network.tail, network.destination])
            targets = np.concatenate([network.head, network.origin])
            weights, size = np.concatenate([flows, network.demand]), len(network.nodes)
            imbalance = np.bincount(targets, weights, size) - np.bincount(sources, weights, size)
            error = max(np.abs(imbalance).max(), -flows.min())
            if error > _FLOW_TOLERANCE * network.demand.sum():
                raise InputError(
                    f"{name} must be non-negative link flows that carry the demand, but it is off "
                    f"by {error:.3g} at a link or node; pass flows such as solve(network).x"
                )

    def tables(self, x: Floats) -> dict[str, DataFrame]:
        """Return "links" and "od", and any of "classes", "turns" and "unassigned", at `x`."""
        tables = {"links": build_link_table(self.network, x), "od": build_od_table(self.network, x)}
        return tables | build_optional_tables(self.network, x)

    def with_costs(self, costs: LinkCosts, class_offsets: Floats | None = None) -> Self:
        """Return the game with the same players and demand, and other link costs.

        A link that `costs` closes stays in the players' routes, at a constant cost of twice the
        costliest trip. So a nature can close and reopen it, and learners move off it.

        Args:
            costs: The new cost function of each link.
            class_offsets: What each routed class pays in addition. By default, the same as now.

        Raises:
            InputError: `costs` opens a link, or leaves a pair without a route.
        """
        if isinstance(costs, LinkCosts) and not np.array_equal(costs.open, self.network.open_links):
            costs = penalize_closed_links(self.network, costs)
        changed = copy(self)
        changed.network = self.network.with_costs(costs, class_offsets)
        return changed

    def apply_noise(self, noise: Floats, sigma: float) -> Self:
        """Return the game with each link's cost multiplied by a log-normal factor of mean 1.

        Args:
            noise: A standard normal draw for each entry of `x`. All classes get the first's.
            sigma: The standard deviation of the factors.
        """
        log_sigma = np.sqrt(np.log1p(sigma**2))
        factors = np.exp(log_sigma * noise[: len(self.network.tail)] - log_sigma**2 / 2)
        return self.with_costs(self.network.costs.scale_costs(factors))

    def sum_in_closed_form(self, games: Sequence[Game], weights: Sequence[float]) -> Self | None:
        networks = [game.network for game in games if isinstance(game, TrafficGame)]
        if len(networks) < len(games):
            return None
        costs = LinkCosts.sum_weighted_costs([network.costs for network in networks], weights)
        if not self.network.classes:
            return self.with_costs(costs)
        if not all(np.array_equal(n.fixed_flow, self.network.fixed_flow) for n in networks):
            return None
        offsets = np.tensordot(weights, [network.class_offsets for network in networks], 1)
        return self.with_costs(costs, offsets)

    def to_arrays(self) -> dict[str, Any]:
        network = self.network
        offsets = {"class_offsets": network.class_offsets} if network.classes else {}
        return serialize_costs(network.costs) | offsets

    def from_arrays(self, arrays: Mapping[str, Any]) -> Self:
        costs = deserialize_costs(arrays, like=self.network.costs)
        return self.with_costs(costs, arrays.get("class_offsets"))

    def _estimate_cost_scales(self, all_or_nothing_flow: Floats) -> tuple[float, float]:
        """Return the typical trip cost, and its largest derivative with respect to log-flow."""
        x, total_demand = all_or_nothing_flow, self._get_routed_demand().sum()
        flow = self.network.compute_total_flow(x)
        cost, derivative = self.network.costs.compute_value_and_derivative(flow)
        free_flow_total = (x * self(np.zeros_like(x))).sum()
        loaded_total = (x * (cost + self.network.class_offsets).ravel()).sum()
        # Negligible free-flow costs do not determine the unit of cost.
        total_cost = free_flow_total if free_flow_total > 1e-6 * loaded_total else loaded_total
        trip_cost = total_cost / total_demand or 1.0
        log_slope = max((derivative * flow).max(), (derivative * flow * flow).sum() / total_demand)
        return float(trip_cost), float(log_slope or trip_cost)

    def _get_routed_demand(self) -> Floats:
        """Return the demand, in car equivalents, of each pair of each routed class."""
        return np.concatenate([network.demand for network in self.network.class_networks])

    def _compute_all_or_nothing_flow(self) -> Floats:
        """Return the link flows when every player takes its best route at free-flow costs."""
        costs = self.compute_player_gradients(self(np.zeros(self.network.class_offsets.size)))
        return self.aggregate_strategies(self.space.best_response(costs))


class RoadGame(TrafficGame):
    """The road game in which every O/D pair chooses among all its routes, without listing them.

    The player "traffic" represents all the pairs that are not tracked. With classes, each routed
    class is a player of its name, and a tracked pair is named like "truck:3>17".

    Args:
        network: The links, their costs and the demand.
        track: (origin, destination) pairs that become separate players, named like "3>17", so
            that a run reports their own regret. Under the default step sizes, tracking does not
            change the link flows. "all" reports the own regret of every pair, and keeps them in
            one player.

    Raises:
        InputError: `network` is not a `Network`, or `track` names a pair without demand.

    >>> from omo_agents.roads.examples import braess
    >>> RoadGame(braess()).error(np.array([4.0, 2.0, 2.0, 4.0, 2.0]))
    0.0
    """

    has_complete_sets = True

    def __init__(
        self, network: Network, track: Iterable[tuple[Any, Any]] | Literal["all"] = ()
    ) -> None:
        self.tracks_all_pairs = isinstance(track, str) and track == "all"
        tracked = find_tracked_pairs(
            validate_network(network), () if self.tracks_all_pairs else track
        )
        #: The indices of each player's pairs in its class's network, or None for all of them.
        self.pair_groups: list[Ints | None] = []
        names: list[str] = []
        classes: list[int] = []
        for index in range(len(network.class_networks)):
            groups = _group_pairs(network, index, tracked)
            names += groups
            self.pair_groups += groups.values()
            classes += [index] * len(groups)
        self.player_classes = classes
        members = [network.class_networks[index] for index in classes]
        sets = list(map(RouteSet, members, self.pair_groups, classes, strict=True))
        self._shortest_routes = list(
            map(get_shortest_routes, members, self.pair_groups, strict=True)
        )
        super().__init__(network, Players(tuple(names), stack_sets(sets)))

    def aggregate_strategies(self, strategies: Floats) -> Floats:
        class_count = len(self.network.class_offsets)
        if self.space.player_count == class_count:
            return strategies
        rows = strategies.reshape(self.space.player_count, -1)
        boundaries = np.searchsorted(self.player_classes, range(1, class_count))
        return np.concatenate([flows.sum(axis=0) for flows in np.split(rows, boundaries)])

    def compute_player_gradients(self, gradient: Floats) -> Floats:
        class_count = len(self.network.class_offsets)
        if self.space.player_count == class_count:
            return gradient
        return gradient.reshape(class_count, -1)[self.player_classes].ravel()

    def compute_min_costs(self, gradient: Floats) -> Floats:
        class_costs = gradient.reshape(self.network.class_offsets.shape)
        players = zip(self._shortest_routes, self.player_classes, strict=True)
        return np.array(
            [routes.compute_total_cost(class_costs[index]) for routes, index in players]
        )

    def name_pair_values(self, values: Sequence[Floats]) -> dict[str, float]:
        """Return a value for each pair's name, from each player's `values` in batch order."""
        named: dict[str, float] = {}
        for index, member in enumerate(self.network.class_networks):
            pair_values = values[index][build_pair_batches(member, None)[1].argsort()]
            names = format_class_pair_names(self.network, index, np.arange(len(member.demand)))
            named.update(zip(names, pair_values.tolist(), strict=True))
        return named

    def get_analytic_scales(self) -> Scales:
        trip_cost, log_slope = self._estimate_cost_scales(self._compute_all_or_nothing_flow())
        demand = self._get_routed_demand()
        total_demand = float(demand.sum())
        return Scales(total_demand / len(demand), trip_cost, log_slope / total_demand)


def format_class_pair_names(network: Network, class_index: int, pairs: Ints) -> list[str]:
    """Return names such as "3>17", or "truck:3>17", for pairs of one of `class_networks`."""
    names = format_pair_names(network.class_networks[class_index], pairs)
    prefix = f"{network.routed_classes[class_index].name}:" if network.classes else ""
    return [prefix + name for name in names] if prefix else names


def _group_pairs(network: Network, class_index: int, tracked: Ints) -> dict[str, Ints | None]:
    """Return the pairs of each player of one class, by name: the untracked, then the tracked."""
    name, pair_count = "traffic", len(network.class_networks[class_index].demand)
    if network.classes:
        entry = network.routed_classes[class_index]
        name, tracked = entry.name, np.flatnonzero(np.isin(entry.pairs, tracked))
    groups: dict[str, Ints | None] = {}
    if len(tracked) < pair_count:
        groups[name] = np.delete(np.arange(pair_count), tracked) if len(tracked) else None
    names = format_class_pair_names(network, class_index, tracked)
    return groups | dict(zip(names, tracked[:, None], strict=True))


def validate_network(network: Network) -> Network:
    """Return `network`, or raise InputError if it is not a `Network`."""
    if not isinstance(network, Network):
        raise InputError(
            f"network must be a Network, such as read_network(directory); got {network!r:.60}"
        )
    return network


def find_tracked_pairs(network: Network, track: Any) -> Ints:
    """Return the indices of the distinct (origin, destination) pairs in `track`."""
    pairs = list(track) if isinstance(track, Iterable) else [track]
    if not pairs:
        return np.empty(0, np.int64)
    if any(isinstance(pair, str) or np.shape(pair) != (2,) for pair in pairs):
        raise InputError(
            f"track must list (origin, destination) pairs or be 'all', got {track!r:.60}"
        )
    pair_index = PairIndex(network)
    return np.array(list(dict.fromkeys(pair_index.find_pair(*pair) for pair in pairs)))
