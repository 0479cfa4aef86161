"""Reading a network from its files."""

import re
from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass, validate_classes
from omo_agents.roads.network import Network
from omo_agents.roads.readers import csv_files, headers, omx, side_files, tntp
from omo_agents.roads.readers.assemble import build_network
from omo_agents.roads.readers.collection import DOCUMENTED_FACTORS, DOCUMENTED_JUNCTIONS
from omo_agents.roads.readers.discovery import FileName, NetworkDirectory
from omo_agents.roads.readers.fixed_costs import Factors
from omo_agents.roads.readers.frames import to_trips_table
from omo_agents.roads.readers.options import ReadOptions, as_list
from omo_agents.roads.readers.side_files import DeclaredClass
from omo_agents.roads.readers.sources import Sources
from omo_agents.roads.readers.table import InputTable
from omo_agents.roads.readers.text_files import get_format_suffix, read_bytes
from omo_agents.roads.readers.turn_tables import read_turn_table


def read_network(
    path: FileName,
    *,
    toll_factor: float | None = None,
    distance_factor: float | None = None,
    links: FileName | None = None,
    demand: FileName | None = None,
    nodes: FileName | None = None,
    zones: FileName | None = None,
    turns: FileName | None = None,
    closed: Iterable[Hashable] = (),
    classes: Iterable[TrafficClass] | None = None,
    **options: Any,
) -> Network:
    """Read a network from TNTP, GMNS or CSV files.

    A link costs its travel time + toll_factor · toll + distance_factor · length.
    docs/road-files.md describes the formats, the options and the size limits.

    Args:
        path: A directory, or one of its files.
        toll_factor: The time that one unit of toll is worth. By default, the files' value or 0.
        distance_factor: The time that one unit of length is worth. By default, the files' or 0.
        links: The link file, if the file names do not identify it.
        demand: The demand file, likewise.
        nodes: The node file, likewise.
        zones: A table of each zone's nodes, likewise.
        turns: A table of turn penalties and bans, likewise.
        closed: More nodes that routes may not pass through.
        classes: The vehicle classes.
        options: For links: `format`, `ignore`, `length_unit`, `speed_unit`, `time_unit`,
            `check_units`, `default_speed`, `default_capacity`, `add_reverse_links`, `uses`.
            For demand: `period`, `period_hours`, `demand_ids`, `demand_column`, `demand_filter`,
            `demand_scale`, `skip_unreachable`, `close_centroids`, `first_through_node`,
            `omx_matrix`, `omx_lookup`. For junctions: `unlisted_turns`, `allow_u_turns`,
            `ignore_junctions`, `junction_period_hours`, `give_way_capacity`.

    Returns:
        The network. Its `notes` list what was assumed or left out.

    Raises:
        InputError: The input is invalid or ambiguous. The message names the file, the line and
            the option that resolves it.
    """
    files = {"links": links, "demand": demand, "nodes": nodes, "zones": zones, "turns": turns}
    factors, settings = Factors(toll_factor, distance_factor), ReadOptions.from_arguments(options)
    return build_network(read_sources(path, files, factors, settings, classes), closed)


def read_sources(
    path: FileName,
    files: dict[str, FileName | None],
    factors: Factors,
    options: ReadOptions,
    classes: Iterable[TrafficClass] | None,
) -> Sources:
    """Read the tables of a network. `files` has the files that the user chose, by role."""
    directory = NetworkDirectory(path, files, options.ignored_names)
    if classes is not None:
        declared = [DeclaredClass(spec, {}) for spec in validate_classes(classes)]
    elif "demand" in directory.chosen:
        declared = []
    else:
        declared = side_files.read_tapb_parameters(directory) or side_files.read_mode_types(
            directory
        )
    link_path = directory.require_file("links")
    trips = _read_class_trips(directory, declared, options)
    if classes is None and len(declared) == 1 and declared[0].spec.pce == 1:
        trips = {None: trips[declared[0].spec]}
        options = options.with_defaults(uses=as_list(declared[0].spec.uses))
    if _is_tntp(link_path):
        sources = _read_tntp_links(directory.name, link_path, trips, factors, options)
    else:
        links, options = (
            csv_files.read_links(link_path),
            side_files.apply_settings(directory, options),
        )
        side_files.reject_unsupported_files(directory)
        side_files.apply_link_tables(directory, links, options)
        config = side_files.read_config(directory, options)
        sources = Sources(directory.name, links, trips, factors, options, config=config)
    nodes, turns = directory.find_file("nodes"), directory.find_file("turns")
    return replace(
        sources,
        nodes=_read_nodes(nodes) if nodes else None,
        zones=_read_zones(directory),
        turns=read_turn_table(turns) if turns else None,
    )


def _read_class_trips(
    directory: NetworkDirectory, declared: list[DeclaredClass], options: ReadOptions
) -> dict[TrafficClass | None, InputTable]:
    read_trips = cache(partial(_read_trips, omx_lookup=options.omx_lookup))
    if not declared:
        return {None: read_trips(directory.require_file("demand"), options.omx_matrix)}
    trips: dict[TrafficClass | None, InputTable] = {}
    for entry in declared:
        spec = entry.spec
        if spec.demand is None:
            path = directory.require_file("demand")
        elif isinstance(spec.demand, str | PathLike):
            path = directory.resolve_file(f"demand of class {spec.name}", spec.demand)
        else:
            trips[spec] = to_trips_table(spec.demand)
            continue
        matrix = (spec.demand_column or options.omx_matrix) if _is_omx(path) else None
        table = copy(read_trips(path, matrix))
        table.tags = entry.tags | table.tags
        trips[replace(spec, demand_column=None) if matrix and spec.demand_column else spec] = table
    return trips


def _read_tntp_links(
    name: str,
    path: Path,
    trips: dict[TrafficClass | None, InputTable],
    factors: Factors,
    options: ReadOptions,
) -> Sources:
    file = tntp.TntpFile.from_path(path)
    links = tntp.read_links(file)
    if tntp.is_asymmetric(links):
        _check_junction_options(links, options)
    if (first_through_node := file.parse_number_tag("FIRST THRU NODE")) is None:
        links.add_note("it has no <FIRST THRU NODE>, so routes may pass through every zone")
    options = options.with_defaults(format="tntp", first_through_node=first_through_node)
    documented = DOCUMENTED_FACTORS.get(path.name.lower())
    has_tags = any(table.tags for table in (links, *trips.values()))
    if documented and factors == Factors() and not has_tags and None in trips:
        links.add_note(
            f"no cost factors are applied; the collection documents toll_factor "
            f"{documented.toll:g} and distance_factor {documented.distance:g} for it"
        )
    zone_limit = (file.parse_number_tag("NUMBER OF ZONES") or 0) + 1
    return Sources(name, links, trips, factors, options, zone_limit=zone_limit)


def _check_junction_options(links: InputTable, options: ReadOptions) -> None:
    if options.ignore_junctions:
        links.add_note("asymmetric junction costs are ignored, and every link is a BPR link")
    elif options.junction_period_hours is None or options.give_way_capacity is None:
        documented = DOCUMENTED_JUNCTIONS.get(Path(links.name).name.lower())
        values = (
            " (the collection documents {:g} and {:g})".format(*documented) if documented else ""
        )
        raise InputError(
            f"{links.name} is an asymmetric-junction network (every link has time 0.75 and power "
            f"1.5), whose give-way costs are not in the file; set junction_period_hours and "
            f"give_way_capacity{values}, or set ignore_junctions=true to read plain BPR links, "
            "which is a different problem"
        )


def _is_omx(path: Path) -> bool:
    return path.suffix.lower() == ".omx"


def _is_tntp(path: Path) -> bool:
    """A name such as trips.txt may be TNTP or a table, so its first character decides."""
    if (suffix := get_format_suffix(path)) in (".tntp", ".csv", ".tsv"):
        return suffix == ".tntp"
    return re.match(rb"\s*[<~]", read_bytes(path)) is not None


def _read_trips(path: Path, omx_matrix: str | None, omx_lookup: str | None) -> InputTable:
    if _is_omx(path):
        return omx.read_trips(path, omx_matrix, omx_lookup)
    if not _is_tntp(path):
        return csv_files.read_trips(path)
    from omo_agents.roads.readers.tntp_trips import read_trips

    return read_trips(path)


def _read_nodes(path: Path) -> InputTable:
    suffix = get_format_suffix(path)
    if suffix in (".geojson", ".json"):
        return csv_files.read_geojson(path)
    return csv_files.read_nodes(path) if suffix in (".csv", ".tsv") else tntp.read_nodes(path)


def _read_zones(directory: NetworkDirectory) -> InputTable | None:
    """Return the table that lists each zone's nodes. GMNS's own zone.csv has only boundaries."""
    signatures = [(zone, nodes) for zone in ("zone_id", "zone") for nodes in headers.ZONE_NODES]
    paths = directory.list_files("zones")
    tables = [table for path in paths if (table := csv_files.read_table(path, signatures))]
    if "zones" in directory.chosen and not tables:
        csv_files.raise_missing_header(paths[0], "zone_id,activity_nodes")
    if len(tables) > 1:
        directory.find_file("zones")  # Raises the error for several candidates.
    return next(iter(tables), None)
