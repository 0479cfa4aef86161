"""Vehicle classes: several demands that share the congestion of one network."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Bools, Floats, Ints, as_positive, as_vector
from omo_agents._support.errors import InputError
from omo_agents.roads.labels import LinkIndex, NodeIndex
from omo_agents.roads.network_checks import UnreachableDemandError

if TYPE_CHECKING:
    from omo_agents.roads.network import Network
    from omo_agents.roads.routes.pool import Routes


@dataclass(frozen=True, eq=False)
class TrafficClass:
    """A class of vehicles, for `Network.with_classes` or the `classes` argument of a reader.

    Attributes:
        name: Letters, digits, "_" and "-". It names the class's player and result columns.
        demand: The class's vehicles: a mapping from (origin, destination) to trips, or one number
            per pair of the network. A reader also takes a file or frame. By default, the network's.
        demand_scale: A factor on `demand`.
        pce: The passenger car equivalents of one vehicle.
        toll_factor: The time that one unit of toll is worth. By default, the network's.
        distance_factor: The time that one unit of length is worth. By default, the network's.
        tolls: The class's own toll on each link. By default, the network's.
        allowed_links: The only links that the class may use: link ids (indices if the network has
            no ids), (from_node, to_node) pairs, or one flag per link. By default, all.
        banned_links: Links that the class may not use, in the same forms.
        uses: For a reader, the names in an `allowed_uses` or `modes` column that admit the class.
            By default, `name` if the column has it, and else the reader's `uses`.
        demand_column: For a reader, the demand's column or OMX matrix that holds this class.
        demand_filter: For a reader, the values that the class's demand rows have in other columns.
    """

    name: str
    demand: Any = None
    _: KW_ONLY
    demand_scale: float = 1.0
    pce: float = 1.0
    toll_factor: float | None = None
    distance_factor: float | None = None
    tolls: ArrayLike | None = None
    allowed_links: Sequence[Hashable] | Bools | None = None
    banned_links: Sequence[Hashable] | Bools | None = None
    uses: str | Sequence[str] | None = None
    demand_column: str | None = None
    demand_filter: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"\w[\w-]*", self.name):
            raise InputError(
                f'a class name must consist of letters, digits, "_" and "-", got {self.name!r:.60}'
            )
        for name in ("demand_scale", "pce"):
            as_positive(f"{name} of class {self.name}", getattr(self, name))
        for name in ("toll_factor", "distance_factor"):
            if getattr(self, name) is not None:
                as_positive(f"{name} of class {self.name}", getattr(self, name), allow_zero=True)


@dataclass(frozen=True, eq=False)
class ClassDemand:
    """A class of a network, resolved to arrays.

    Attributes:
        name: The class's name.
        pce: The passenger car equivalents of one vehicle.
        pairs: The class's O/D pairs, as indices into the network's.
        demand: The vehicles of each of `pairs`.
        fixed_cost: What the class pays on each link in addition to the network's costs.
        allowed: Whether the class may use each link.
        tolls: The toll in money that the class pays on each link, or None.
        routes: The fixed routes, with flows in PCE and indices into `pairs`. None if the class
            chooses its routes.
        link_flow: The link flows of `routes`, or None.
        toll_factor: The weight with which `fixed_cost` includes `tolls`.
    """

    name: str
    pce: float
    pairs: Ints
    demand: Floats
    fixed_cost: Floats
    allowed: Bools
    tolls: Floats | None = None
    routes: Routes | None = None
    link_flow: Floats | None = None
    toll_factor: float = 0.0


class PairDemand(NamedTuple):
    """Trips between distinct pairs of node indices."""

    origin: Ints
    destination: Ints
    demand: Floats


def attach_classes(network: Network, classes: Iterable[TrafficClass]) -> Network:
    """Implement `Network.with_classes`."""
    specs = validate_classes(classes)
    if network.classes:
        raise InputError(f"{network.name} already has classes; call with_classes on one without")
    demands = [_resolve_demand(network, spec) for spec in specs]
    node_count = len(network.nodes)
    keys = np.concatenate([pairs.origin * node_count + pairs.destination for pairs in demands])
    distinct_keys, indices = np.unique(keys, return_inverse=True)
    class_pairs = np.split(indices, np.cumsum([len(pairs.demand) for pairs in demands])[:-1])
    base, fixed_costs = _split_fixed_costs(network, specs)
    common_factor = base.get("toll_factor", 0.0)
    resolved = tuple(
        ClassDemand(
            spec.name,
            float(spec.pce),
            pairs,
            trips.demand * spec.demand_scale,
            fixed_cost,
            _resolve_allowed_links(network, spec),
            _get_class_tolls(network, spec),
            toll_factor=(network.toll_factor if spec.toll_factor is None else spec.toll_factor)
            - common_factor,
        )
        for spec, pairs, trips, fixed_cost in zip(
            specs, class_pairs, demands, fixed_costs, strict=True
        )
    )
    total = np.bincount(indices, np.concatenate([c.demand * c.pce for c in resolved]))
    origin, destination = np.divmod(distinct_keys, node_count)
    return replace(
        network, **base, origin=origin, destination=destination, demand=total, classes=resolved
    )


def validate_classes(classes: Iterable[TrafficClass]) -> list[TrafficClass]:
    specs = list(classes) if isinstance(classes, Iterable) else []
    if not specs or not all(isinstance(spec, TrafficClass) for spec in specs):
        raise InputError(f"classes must list one or more TrafficClass, got {classes!r:.60}")
    names = [spec.name for spec in specs]
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"classes must have distinct names, got {', '.join(names)}")
    return specs


def find_routed_class(network: Network, name: str | None) -> int:
    """Return the index in `class_networks` of the class `name`, or of the only class."""
    names = [entry.name for entry in network.routed_classes]
    if name is None and len(names) <= 1:
        return 0
    if name not in names:
        raise InputError(
            f"traffic_class must be a class of {network.name} that chooses its routes "
            f"({', '.join(names) or 'it has none'}), got {name!r:.60}"
        )
    return names.index(name)


def get_class_network(network: Network, entry: ClassDemand) -> Network:
    """Return the single-class network of one class, with its demand in PCE."""
    costs = network.costs.plus(np.where(entry.allowed, entry.fixed_cost, np.inf))
    key = f"class {entry.name}"
    if key in network.demand_cache:
        cached: Network = network.demand_cache[key]
        return cached.with_costs(costs)
    try:
        class_network = replace(
            network,
            costs=costs,
            origin=network.origin[entry.pairs],
            destination=network.destination[entry.pairs],
            demand=entry.demand * entry.pce,
            name=f"{network.name}, class {entry.name}",
            classes=(),
        )
    except UnreachableDemandError as error:
        error.class_name = entry.name
        raise
    # Classes with the same open links share one hierarchy.
    cache, banned = network.graph_cache, np.flatnonzero(network.open_links & ~entry.allowed)
    class_network.__dict__["graph_cache"] = (
        cache.setdefault(f"without {banned.tobytes().hex()}", {}) if len(banned) else cache
    )
    network.demand_cache[key] = class_network
    return class_network


def remove_toll_costs(network: Network) -> Network:
    """Return `network` without the cost of its tolls, which are transfers and not social costs."""
    if network.toll_factor and network.tolls is not None:
        costs = network.costs.plus(-network.toll_factor * network.tolls * network.open_links)
        network = network.with_costs(costs)
    if any(entry.toll_factor and entry.tolls is not None for entry in network.classes):
        classes = tuple(
            c if c.tolls is None else replace(c, fixed_cost=c.fixed_cost - c.toll_factor * c.tolls)
            for c in network.classes
        )
        network = replace(network, classes=classes)
    return network


def rescale_classes(
    network: Network, origin: Ints, destination: Ints, demand: Floats
) -> tuple[ClassDemand, ...]:
    """Return the classes scaled so that each pair's total in PCE is `demand`."""
    has_same_pairs = np.array_equal([origin, destination], [network.origin, network.destination])
    if not has_same_pairs or len(network.routed_classes) < len(network.classes):
        raise InputError(
            f"{network.name} has classes, so with_demand cannot change its pairs or its fixed "
            "routes; give each class its demand in with_classes instead"
        )
    ratio = demand / network.demand
    return tuple(replace(c, demand=c.demand * ratio[c.pairs]) for c in network.classes)


def _resolve_demand(network: Network, spec: TrafficClass) -> PairDemand:
    name, demand = f"demand of class {spec.name}", spec.demand
    if isinstance(demand, PairDemand):
        return demand
    if isinstance(demand, str | PathLike) or spec.uses or spec.demand_column or spec.demand_filter:
        raise InputError(
            f"class {spec.name} has a demand file, uses, demand_column or demand_filter, which "
            "only apply while a network's files are read; pass the class to read_network"
        )
    origin, destination = network.origin, network.destination
    if isinstance(demand, Mapping):
        if not all(isinstance(key, tuple) and len(key) == 2 for key in demand):
            raise InputError(f"{name} must map (origin, destination) to trips, got {demand!r:.60}")
        find_node = NodeIndex(network).find_node
        origin, destination = (np.array([find_node(key[i]) for key in demand], int) for i in (0, 1))
        demand = list(demand.values())
    trips = as_vector(name, network.demand if demand is None else demand, len(origin))
    if not trips.any() or trips.min() < 0:
        raise InputError(f"{name} must have trips and no negative entry, got {demand!r:.60}")
    return PairDemand(origin[trips > 0], destination[trips > 0], trips[trips > 0])


def _get_class_tolls(network: Network, spec: TrafficClass) -> Floats | None:
    if spec.tolls is None:
        return network.tolls
    tolls = as_vector(f"tolls of class {spec.name}", spec.tolls, network.road_link_count)
    return np.pad(tolls, (0, len(network.tail) - len(tolls)))


def _split_fixed_costs(
    network: Network, specs: list[TrafficClass]
) -> tuple[dict[str, Any], list[Floats]]:
    """Return the network's new costs and factors, and each class's additional cost.

    The network keeps only what every class pays, so no noise can make a class's cost negative.
    """
    changes: dict[str, Any] = {"costs": network.costs}
    extras = np.zeros((len(specs), len(network.tail)))
    tolls = [_get_class_tolls(network, spec) for spec in specs]
    for name, attribute, amounts in (
        ("toll_factor", "tolls", tolls),
        ("distance_factor", "lengths", [network.lengths] * len(specs)),
    ):
        current, shared = getattr(network, name), getattr(network, attribute)
        factors = [current if getattr(s, name) is None else getattr(s, name) for s in specs]
        common = min(factors) if all(amount is shared for amount in amounts) else 0.0
        for row, spec, factor, amount in zip(extras, specs, factors, amounts, strict=True):
            if amount is not None:
                row += (factor - common) * amount
            elif getattr(spec, name):
                raise InputError(
                    f"class {spec.name} has {name}={factor:g}, but {network.name} has no "
                    f"{attribute}; add them or remove {name}"
                )
        if shared is not None:
            changes |= {"costs": changes["costs"].plus((common - current) * shared), name: common}
    return changes, list(extras)


def _resolve_allowed_links(network: Network, spec: TrafficClass) -> Bools:
    allowed, index = np.ones(len(network.tail), np.bool_), LinkIndex(network)
    road_links = allowed[: network.road_link_count]
    if spec.allowed_links is not None:
        road_links &= index.to_mask(f"allowed_links of class {spec.name}", spec.allowed_links)
    if spec.banned_links is not None:
        road_links &= ~index.to_mask(f"banned_links of class {spec.name}", spec.banned_links)
    return allowed
