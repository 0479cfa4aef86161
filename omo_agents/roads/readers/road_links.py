"""From a link table to directed links with costs, lengths and permitted classes."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.labels import LinkIndex
from omo_agents.roads.network import Network
from omo_agents.roads.readers import headers, link_geometry, tntp
from omo_agents.roads.readers.conventions import detect_convention, get_convention
from omo_agents.roads.readers.directions import expand_directions, pop_link_ends
from omo_agents.roads.readers.fixed_costs import (
    Factors,
    raise_missing_amounts,
    read_general_tolls,
    read_own_tolls,
)
from omo_agents.roads.readers.link_columns import LinkColumns
from omo_agents.roads.readers.links import read_costs
from omo_agents.roads.readers.nodes import Nodes, parse_integer_id, to_label_array
from omo_agents.roads.readers.options import as_list
from omo_agents.roads.readers.sources import Sources
from omo_agents.roads.readers.table import TEXT, check_link_count
from omo_agents.roads.readers.travel_times import LinkMeasures
from omo_agents.roads.readers.uses import PermittedUses, expand_car_uses


@dataclass
class _Traffic:
    """What the files say of one class, or of all traffic. Empty `uses` means cars."""

    uses: list[str]
    is_permitted: Bools
    factors: Factors
    tolls: Floats | None = None


class RoadLinks:
    """The directed links that some class may use. Construction reads the graph alone.

    Attributes:
        columns: The link table, with one row per directed link.
        nodes: The nodes that those links touch.
        dropped_links: The ids and the node pairs of the links that no class may use.
    """

    def __init__(self, sources: Sources) -> None:
        table, options, config = sources.links, sources.options, sources.config
        check_link_count(table.name, table.row_count)
        convention = get_convention(options.format) if options.format else detect_convention(table)
        self.columns = LinkColumns(
            table, convention, options, config.length_unit, config.speed_unit
        )
        self._sources = sources
        self.columns.table = expand_directions(self.columns)
        self._traffic = self._read_traffic()
        self.dropped_links: set[Hashable] = set()
        self._drop_unusable_links()
        self.nodes = Nodes(*pop_link_ends(self.columns.table), sources.labels)

    @property
    def class_uses(self) -> dict[TrafficClass | None, list[str]]:
        """The uses of each class, or of all traffic. An empty list means cars."""
        return {spec: traffic.uses for spec, traffic in self._traffic.items()}

    def read_fields(self) -> dict[str, Any]:
        """Return the links' fields of `Network`. Call this once the nodes have coordinates."""
        table, crs = self.columns.table, self._sources.config.crs
        geometry = link_geometry.read_geometry(table, self.nodes)
        is_geographic = link_geometry.is_geographic(self.nodes, crs)
        distances = link_geometry.compute_straight_distances(self.nodes, is_geographic)
        measures = LinkMeasures(self.columns, distances)
        costs = read_costs(self.columns, measures.read_times, self.nodes.head[: table.row_count])
        needs_lengths = any(traffic.factors.distance for traffic in self._traffic.values())
        lengths, tolls = measures.read_lengths(needs_lengths), self._read_tolls()
        if lengths is None and needs_lengths:
            raise_missing_amounts(table, "length", "distance_factor")
        # Classes get their toll and distance costs from `with_classes`.
        base = self._traffic[None].factors if None in self._traffic else Factors()
        toll_factor, distance_factor = base.toll or 0.0, base.distance or 0.0
        fixed = sum(
            factor * amounts
            for factor, amounts in ((toll_factor, tolls), (distance_factor, lengths))
            if amounts is not None
        )
        link_ids = self._read_link_ids()
        table.drop_columns([*self.columns.used_headers, tntp.GIVES_WAY])
        table.note_unused_columns()
        return {
            "costs": costs.plus(fixed),
            "link_ids": link_ids,
            "lengths": lengths,
            "tolls": tolls,
            "toll_factor": toll_factor,
            "distance_factor": distance_factor,
            "length_unit": measures.length_unit,
            "time_unit": measures.time_unit,
            "geometry": geometry,
            "is_geographic": is_geographic,
            "crs": crs,
        }

    def append_connectors(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return `fields` extended by the free links that zones have added to the nodes."""
        costs: LinkCosts = fields["costs"]
        count = len(self.nodes.tail) - len(costs)
        fields = fields | {
            "costs": costs.append_constant_links(np.zeros(count)) if count else costs
        }
        for name in ("lengths", "tolls"):
            fields[name] = None if fields[name] is None else np.pad(fields[name], (0, count))
        if fields["link_ids"] is not None:
            fields["link_ids"] = to_label_array([*fields["link_ids"], *["connector"] * count])
        if fields["geometry"] is not None:
            fields["geometry"] = fields["geometry"].append_straight_links(count)
        return fields

    def resolve_class(self, spec: TrafficClass, network: Network) -> TrafficClass:
        """Return `spec` with what the files say of its factors, tolls and permitted links."""
        traffic, road_count = self._traffic[spec], self.columns.table.row_count
        allowed, tolls = traffic.is_permitted, spec.tolls
        if spec.allowed_links is not None:
            name = f"allowed_links of class {spec.name}"
            allowed = allowed & LinkIndex(network).to_mask(name, spec.allowed_links)[:road_count]
        # Zones' connectors are free, and open to every class.
        padding = (0, len(network.tail) - road_count)
        if tolls is None and traffic.tolls is not None and traffic.tolls is not self._general_tolls:
            tolls = np.pad(traffic.tolls, padding)
        has_tolls = tolls is not None or network.tolls is not None
        return replace(
            spec,
            toll_factor=traffic.factors.toll if has_tolls else spec.toll_factor,
            distance_factor=traffic.factors.distance,
            tolls=tolls,
            allowed_links=np.pad(allowed, padding, constant_values=True),
        )

    def _read_traffic(self) -> dict[TrafficClass | None, _Traffic]:
        columns, sources, traffic = self.columns, self._sources, {}
        permitted = PermittedUses(
            columns.table,
            sources.config.use_groups or {},
            columns.convention.has_mode_letters,
            columns.get_vdf_names("allowed_uses"),
        )
        for spec, trips in sources.trips.items():
            own_name = spec.name if spec and spec.name.lower() in permitted.names else None
            uses = as_list((spec and spec.uses) or own_name or columns.options.uses)
            factors = Factors(spec.toll_factor, spec.distance_factor) if spec else Factors()
            for defaults in (sources.factors, *map(Factors.from_tags, (trips, sources.links))):
                factors = factors.with_defaults(defaults)
            traffic[spec] = _Traffic(uses, permitted.get_mask(uses), factors)
        if not any(entry.is_permitted.any() for entry in traffic.values()):
            names = ", ".join(sorted(permitted.names))
            raise InputError(
                f"{columns.table.name} has no link for this traffic; set uses to some of {names}"
            )
        return traffic

    def _drop_unusable_links(self) -> None:
        table = self.columns.table
        is_usable = np.any([traffic.is_permitted for traffic in self._traffic.values()], axis=0)
        if is_usable.all():
            return
        for traffic in self._traffic.values():
            traffic.is_permitted = traffic.is_permitted[is_usable]
        tails, heads, *ids = (
            map(parse_integer_id, column.cells[~is_usable].tolist())
            for column in filter(None, (*table.columns[:2], table.get_column(*headers.LINK_ID)))
        )
        self.dropped_links.update(zip(tails, heads, strict=True), *ids)
        vehicles = "none of the uses" if any(self.class_uses.values()) else "no cars"
        table.add_note(f"links left out because they permit {vehicles}: {(~is_usable).sum():,}")
        self.columns.table = table.select_rows(np.flatnonzero(is_usable))

    def _read_tolls(self) -> Floats | None:
        """Read each class's tolls, and return the network's."""
        columns, entries = self.columns, self._traffic.values()
        is_required = any(traffic.factors.toll for traffic in entries)
        general = self._general_tolls = read_general_tolls(columns, is_required)
        for spec, traffic in self._traffic.items():
            names = [
                *as_list(spec and spec.name),
                *sorted(expand_car_uses(traffic.uses or ["car"])),
            ]
            traffic.tolls = read_own_tolls(columns, names, general, is_required)
            if traffic.tolls is not None and traffic.tolls.any() and traffic.factors.toll is None:
                columns.table.add_note(
                    "its tolls are not counted; give toll_factor, the time worth one unit of toll"
                )
        if self._sources.factors.toll and all(traffic.tolls is None for traffic in entries):
            raise_missing_amounts(columns.table, "toll", "toll_factor")
        return self._traffic[None].tolls if None in self._traffic else general

    def _read_link_ids(self) -> list[Hashable] | None:
        column = self.columns.table.pop_column(*headers.LINK_ID)
        if column is None:
            return None
        ids: list[Hashable] = column.cells.tolist()
        if column.cells.dtype == TEXT and all(type(parse_integer_id(i)) is int for i in ids):
            ids = list(map(parse_integer_id, ids))
        if column.header.lower() == "key" and len(set(ids)) < len(ids):
            # A multigraph's key only distinguishes parallel edges.
            labels, nodes = self.nodes.labels, self.nodes
            rows = zip(nodes.tail.tolist(), nodes.head.tolist(), ids, strict=True)
            return [f"{labels[tail]}-{labels[head]}-{key}" for tail, head, key in rows]
        return ids
