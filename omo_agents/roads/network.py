"""A road network: links, their costs, and origin-destination demand."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omo_agents._support.arrays import Bools, Floats, Ints, as_vector
from omo_agents._support.errors import InputError
from omo_agents.roads import classes as traffic_classes
from omo_agents.roads import network_checks as checks
from omo_agents.roads.classes import ClassDemand, TrafficClass
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.geometry import LinkGeometry
from omo_agents.roads.turns import Turns, expand_turns, resolve_turns

if TYPE_CHECKING:
    from omo_agents.roads.hierarchy.contraction import ContractionHierarchy

_CLASS_CACHES = ("_class_networks", "class_offsets")


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Directed links, their costs, and the demand between pairs of nodes.

    Lists are accepted for arrays, and are stored as read-only copies.

    Solvers and games work on a point `x`: the link flows. With classes, `x` is the link flows of
    each class that chooses its routes, concatenated, in passenger car equivalents (PCE).

    Attributes:
        nodes: The distinct node labels.
        tail: Each link's start, as an index into `nodes`.
        head: Each link's end, as an index into `nodes`.
        costs: The links' cost functions.
        origin: Each O/D pair's origin, as an index into `nodes`. A pair is listed once, joins two
            different nodes, and has a route.
        destination: Each O/D pair's destination, as an index into `nodes`.
        demand: Each O/D pair's positive number of trips. With classes, their total in PCE.
        closed: One flag per node. A route may start or end at a closed node but not pass through
            it. By default no node is closed.
        coordinates: An array of shape `(node_count, 2)`, or None.
        name: The name shown in messages and reports.
        notes: Messages for the user, such as what a reader assumed.
        link_ids: One label per link, or None.
        lengths: Each link's length, or None.
        tolls: Each link's toll in money, or None.
        toll_factor: The weight with which `costs` already includes `tolls`.
        distance_factor: The weight with which `costs` already includes `lengths`.
        length_unit: "m", "km", "mi" or "ft", or None if unknown.
        time_unit: "s", "min" or "h", or None if unknown.
        geometry: The links' polylines, or None.
        is_geographic: Whether the coordinates are longitude and latitude.
        crs: The coordinate reference system as the input names it, or None.
        zones: The node indices of the zones. Every origin and destination is added to them.
        unassigned: The columns of a table of the trips that a reader skipped, or None.
        classes: The vehicle classes, set by `with_classes`.
        turns: The expanded junctions, set by `with_turns`.

    Raises:
        InputError: The arrays do not match, a cost at zero flow is negative, or a pair is invalid.
    """

    nodes: NDArray[Any]
    tail: Ints
    head: Ints
    costs: LinkCosts
    origin: Ints
    destination: Ints
    demand: Floats
    closed: Bools = field(default_factory=lambda: np.zeros(0, np.bool_))
    coordinates: Floats | None = None
    name: str = "network"
    notes: tuple[str, ...] = ()
    link_ids: NDArray[Any] | None = None
    _: KW_ONLY
    lengths: Floats | None = None
    tolls: Floats | None = None
    toll_factor: float = 0.0
    distance_factor: float = 0.0
    length_unit: str | None = None
    time_unit: str | None = None
    geometry: LinkGeometry | None = None
    is_geographic: bool = False
    crs: str | None = None
    zones: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    unassigned: Mapping[str, NDArray[Any]] | None = None
    classes: tuple[ClassDemand, ...] = ()
    turns: Turns | None = None

    def __post_init__(self) -> None:
        self._convert_arrays()
        checks.check_shapes(self)
        checks.check_costs(self, self.costs)
        checks.check_demand(self)
        checks.check_reachability(self)
        if self.classes:
            _ = self.class_networks  # Validates each class.

    def __repr__(self) -> str:
        sizes = f"{self.road_node_count:,} nodes, {self.road_link_count:,} links"
        classes = f", {len(self.classes)} classes" if self.classes else ""
        return f"Network({self.name!r}, {sizes}, {len(self.demand):,} pairs{classes})"

    def __getstate__(self) -> dict[str, Any]:
        caches = ("demand_cache", *_CLASS_CACHES)
        return {name: value for name, value in self.__dict__.items() if name not in caches}

    @property
    def open_links(self) -> Bools:
        """False for closed links. They keep their index in every array, with zero flow."""
        return self.costs.open

    @property
    def road_link_count(self) -> int:
        """The number of links before those that `with_turns` appended."""
        return len(self.tail) - (len(self.turns.in_link) if self.turns else 0)

    @property
    def road_node_count(self) -> int:
        """The number of nodes before those that `with_turns` appended."""
        return len(self.nodes) - (len(self.turns.junction) if self.turns else 0)

    @cached_property
    def graph_cache(self) -> dict[str, Any]:
        """Data derived from the graph alone, shared with this network's variants."""
        return {}

    @cached_property
    def demand_cache(self) -> dict[str, Any]:
        """Data derived from the graph and the demand, but not from the costs."""
        return {}

    @property
    def hierarchy(self) -> ContractionHierarchy:
        """The contraction hierarchy of the open links, built at first use."""
        if "hierarchy" not in self.graph_cache:
            from omo_agents.roads.hierarchy.contraction import build_hierarchy

            hierarchy = build_hierarchy(self.tail, self.head, self.open_links, self.closed)
            self.graph_cache.setdefault("hierarchy", hierarchy)
        cached: ContractionHierarchy = self.graph_cache["hierarchy"]
        return cached

    @property
    def routed_classes(self) -> tuple[ClassDemand, ...]:
        """The classes that choose their routes, in the order of `x`."""
        return tuple(entry for entry in self.classes if entry.routes is None)

    @property
    def class_networks(self) -> tuple[Network, ...]:
        """A single-class network for each routed class, with demand in PCE, or just this one."""
        return self._class_networks or (self,)

    @cached_property
    def _class_networks(self) -> tuple[Network, ...]:
        return tuple(traffic_classes.get_class_network(self, c) for c in self.routed_classes)

    @cached_property
    def class_offsets(self) -> Floats:
        """What each of `class_networks` adds to `costs`: one row per class, one column per link."""
        offsets = [entry.fixed_cost for entry in self.routed_classes]
        return np.array(offsets or [np.zeros(len(self.tail))])

    @cached_property
    def fixed_flow(self) -> Floats:
        """The link flows, in PCE, of the classes that keep fixed routes."""
        flows = (entry.link_flow for entry in self.classes if entry.link_flow is not None)
        return sum(flows, np.zeros(len(self.tail)))

    def compute_total_flow(self, x: Floats) -> Floats:
        """Return each link's flow of all classes, in PCE, at the point `x`."""
        if not self.classes:
            return x
        total: Floats = self._split_point(x).sum(axis=0) + self.fixed_flow
        return total

    def compute_class_costs(self, x: Floats) -> Floats:
        """Return the link costs of each routed class at the point `x`, in the layout of `x`."""
        costs = self.costs(self.compute_total_flow(x))
        return (costs + self.class_offsets).ravel() if self.classes else costs

    def compute_class_flows(self, x: Floats) -> Floats:
        """Return the vehicles at the point `x`: one row per class, one column per link."""
        routed = iter(self._split_point(x))
        flows = [
            (next(routed) if entry.link_flow is None else entry.link_flow) / entry.pce
            for entry in self.classes
        ]
        return np.array(flows or [x])

    def compute_total_cost(self, x: Floats) -> float:
        """Return the cost of all vehicles' trips at the point `x`."""
        offsets = np.array([entry.fixed_cost for entry in self.classes] or [np.zeros(1)])
        costs = self.costs(self.compute_total_flow(x)) + offsets
        return float((self.compute_class_flows(x) * costs).sum())

    def with_demand(
        self,
        demand: ArrayLike,
        origin: ArrayLike | None = None,
        destination: ArrayLike | None = None,
    ) -> Network:
        """Replace the demand, and reuse the hierarchy.

        Args:
            demand: The trips of each pair. Pairs with zero trips are dropped. With classes, each
                class keeps its fraction of each pair, and the pairs cannot change.
            origin: The new pairs' origins, as indices into `nodes`. By default, the current ones.
            destination: The new pairs' destinations. By default, the current ones.

        Returns:
            The same links with the new demand.

        Raises:
            InputError: The lengths differ, or a pair is invalid or has no route.
        """
        origins, destinations = (
            checks.validate_node_indices(name, value, len(self.nodes))
            if value is not None
            else getattr(self, name)
            for name, value in (("origin", origin), ("destination", destination))
        )
        checks.check_length("destination", destinations, len(origins), "origin")
        trips = as_vector("demand", demand, len(origins))
        pairs = origins[trips != 0], destinations[trips != 0]
        classes = traffic_classes.rescale_classes(self, *pairs, trips) if self.classes else ()
        variant = replace(
            self, origin=pairs[0], destination=pairs[1], demand=trips[trips != 0], classes=classes
        )
        variant.__dict__["graph_cache"] = self.graph_cache
        return variant

    def with_costs(self, costs: LinkCosts, class_offsets: Floats | None = None) -> Network:
        """Replace the link costs. The hierarchy is reused unless links open or close.

        Args:
            costs: The new costs of the same links.
            class_offsets: New `class_offsets`. By default, each class keeps its own.

        Returns:
            The same links and demand with the new costs.

        Raises:
            InputError: `costs` has another link count, is negative at zero flow, or closes every
                route of a pair.
        """
        checks.check_costs(self, costs)
        classes = self.classes
        if class_offsets is not None:
            rows = iter(class_offsets)
            classes = tuple(c if c.routes else replace(c, fixed_cost=next(rows)) for c in classes)
        if not np.array_equal(costs.open, self.open_links):
            return replace(self, costs=costs, classes=classes)
        variant = object.__new__(Network)
        caches = {"graph_cache": self.graph_cache, "demand_cache": self.demand_cache}
        variant.__dict__.update(self.__getstate__(), costs=costs, classes=classes, **caches)
        return variant

    def with_classes(self, classes: Iterable[TrafficClass]) -> Network:
        """Divide the traffic into vehicle classes that share the links' congestion.

        Args:
            classes: One or more classes with distinct names.

        Returns:
            The same links, with the classes' demand in place of this network's.

        Raises:
            InputError: A class is invalid or has a pair with no route, or this network already has
                classes.
        """
        return traffic_classes.attach_classes(self, classes)

    def with_turns(
        self, penalties: Mapping[tuple[Any, ...], float], allow_u_turns: bool = True
    ) -> Network:
        """Add turn penalties and bans, by expanding their junctions into one link per turn.

        Args:
            penalties: Maps (from_node, via_node, to_node) or (from_link, to_link) to a time. Links
                are given by `link_ids`, or else by index. Infinity bans the turn.
            allow_u_turns: False bans every U-turn that is not listed, except at a dead end.

        Returns:
            A network whose first `road_link_count` links are this one's.

        Raises:
            InputError: A turn does not exist, a pair loses every route, or this network already has
                turns.
        """
        return expand_turns(self, *resolve_turns(self, penalties), allow_u_turns)

    def format_pair(self, pair: int) -> str:
        """Return text such as "from 3 to 17" for the pair at index `pair`."""
        return f"from {self.nodes[self.origin[pair]]} to {self.nodes[self.destination[pair]]}"

    def format_link(self, link: int) -> str:
        """Return text such as "the link from 3 to 4" for the link at index `link`."""
        return f"the link from {self.nodes[self.tail[link]]} to {self.nodes[self.head[link]]}"

    def _split_point(self, x: Floats) -> Floats:
        shape = self.class_offsets.shape
        if np.shape(x) != (shape[0] * shape[1],):
            raise InputError(
                f"x must hold {shape[1]} link flows for each of {shape[0]} routed classes, "
                f"got shape {np.shape(x)}"
            )
        return np.reshape(x, shape)

    def _convert_arrays(self) -> None:
        nodes = np.array(self.nodes)
        if nodes.ndim != 1:
            raise InputError(f"nodes must be a flat list of labels, got {self.nodes!r:.60}")
        arrays: dict[str, NDArray[Any]] = {"nodes": nodes}
        for name in ("tail", "head", "origin", "destination", "zones"):
            arrays[name] = checks.validate_node_indices(name, getattr(self, name), len(nodes))
        is_zone = np.zeros(len(nodes), np.bool_)
        for name in ("origin", "destination", "zones"):
            is_zone[arrays[name]] = True
        arrays["zones"] = np.flatnonzero(is_zone)
        arrays["demand"] = as_vector("demand", self.demand, len(arrays["origin"]))
        closed = self.closed if np.size(self.closed) else 0
        arrays["closed"] = as_vector("closed", closed, len(nodes)) != 0
        for name in ("lengths", "tolls"):
            if getattr(self, name) is not None:
                arrays[name] = as_vector(name, getattr(self, name), len(arrays["tail"]))
        if self.coordinates is not None:
            arrays["coordinates"] = np.array(self.coordinates, dtype=np.float64)
        if self.link_ids is not None:
            arrays["link_ids"] = np.array(self.link_ids)
        for name, array in arrays.items():
            array.flags.writeable = False
            object.__setattr__(self, name, array)
