"""Networks from pandas frames and NetworkX graphs. Neither library is imported here."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass, validate_classes
from omo_agents.roads.network import Network
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.assemble import build_network
from omo_agents.roads.readers.fixed_costs import Factors
from omo_agents.roads.readers.matrices import from_matrix, is_long_table
from omo_agents.roads.readers.options import ReadOptions
from omo_agents.roads.readers.side_files import Config
from omo_agents.roads.readers.sources import Sources
from omo_agents.roads.readers.table import (
    Cells,
    Column,
    InputTable,
    check_link_count,
    normalize_header,
    to_object_array,
)

# A graph's own structure overrides edge attributes with these names.
_STRUCTURE = {normalize_header(name) for pair in headers.LINK_ENDS[:-1] for name in pair} | {
    "directed"
}


def network_from_frames(
    links: Any,
    demand: Any,
    nodes: Any = None,
    *,
    toll_factor: float | None = None,
    distance_factor: float | None = None,
    closed: Iterable[Hashable] = (),
    name: str = "network",
    classes: Iterable[TrafficClass] | None = None,
    **options: Any,
) -> Network:
    """Build a network from pandas frames, or dicts of columns, laid out like the CSV files.

    Args:
        links: One row per link. Node ids may be any hashable values.
        demand: One row per O/D pair, a matrix with origins as its index, or a dict or Series keyed
            by (origin, destination). It may be None if every class has its own.
        nodes: One row per node, or None.
        toll_factor: The time that one unit of toll is worth.
        distance_factor: The time that one unit of length is worth.
        closed: Nodes that routes may not pass through.
        name: The network's name.
        classes: The vehicle classes.
        options: As in `read_network`.

    Returns:
        The network. Its `notes` list what was assumed or left out.

    Raises:
        InputError: A table is invalid or ambiguous. The message names the row.

    >>> links = {"from": ["home"], "to": ["work"], "free_flow_time": [10], "capacity": [900]}
    >>> network_from_frames(links, {("home", "work"): 450})
    Network('network', 2 nodes, 1 links, 1 pairs)
    """
    sources = Sources(
        name,
        _to_table("links", links),
        _to_class_tables(demand, classes),
        Factors(toll_factor, distance_factor),
        ReadOptions.from_arguments(options),
        nodes=None if nodes is None else _to_table("nodes", nodes),
    )
    return build_network(sources, closed)


def network_from_graph(
    graph: Any,
    demand: Any,
    *,
    toll_factor: float | None = None,
    distance_factor: float | None = None,
    closed: Iterable[Hashable] = (),
    name: str | None = None,
    classes: Iterable[TrafficClass] | None = None,
    **options: Any,
) -> Network:
    """Build a network from a NetworkX graph whose edge attributes are named like link columns.

    Nodes and links keep the graph's order. An undirected edge is two links, each with the whole
    capacity, and the reverse links come last.

    Args:
        graph: Any NetworkX graph. The node attributes `x` and `y`, or `pos`, give coordinates.
        demand: As in `network_from_frames`.
        toll_factor: The time that one unit of toll is worth.
        distance_factor: The time that one unit of length is worth.
        closed: Nodes that routes may not pass through.
        name: The network's name. By default, the graph's.
        classes: The vehicle classes.
        options: As in `read_network`.

    Returns:
        The network. Its `notes` list what was assumed or left out.

    Raises:
        InputError: An attribute is missing or invalid. The message names the edge.
    """
    if not hasattr(graph, "is_multigraph"):
        raise InputError(f"graph must be a NetworkX graph, got {type(graph).__name__}")
    check_link_count("graph", graph.number_of_edges())
    links, crs = _to_edge_table(graph), graph.graph.get("crs")
    if not graph.is_directed() and (oneway := links.get_column("oneway")):
        problem = "an undirected graph has lost that direction, so pass the directed graph"
        oneway.reject_rows(oneway.parse_booleans(empty=False), problem)
    sources = Sources(
        name or graph.name or "network",
        links,
        _to_class_tables(demand, classes),
        Factors(toll_factor, distance_factor),
        ReadOptions.from_arguments(options),
        nodes=_to_node_table(graph),
        config=Config(crs=crs and str(crs)),
        labels=list(graph),
    )
    return build_network(sources, closed)


def _to_class_tables(
    demand: Any, classes: Iterable[TrafficClass] | None
) -> dict[TrafficClass | None, InputTable]:
    if classes is None:
        return {None: to_trips_table(demand)}
    specs = validate_classes(classes)
    return {spec: to_trips_table(demand if spec.demand is None else spec.demand) for spec in specs}


def _to_table(name: str, frame: Any) -> InputTable:
    if not (isinstance(frame, Mapping) or hasattr(frame, "columns")):
        raise InputError(
            f"{name} must be a pandas DataFrame or a dict of columns, got {type(frame).__name__}"
        )
    columns = [(str(header), _to_cells(name, values)) for header, values in frame.items()]
    if len({len(cells) for _, cells in columns}) > 1:
        lengths = ", ".join(f"{header} {len(cells)}" for header, cells in columns)
        raise InputError(f"the columns of {name} must have one length, but have {lengths}")
    if isinstance(frame, Mapping):
        return InputTable.from_columns(name, columns, lambda row: f"row {row}")
    for level in filter(None, frame.index.names):
        if level not in frame.columns:
            columns.append((str(level), _to_cells(name, frame.index.get_level_values(level))))
    return InputTable.from_columns(name, columns, lambda row: f"row {frame.index[row]}")


def _to_cells(name: str, values: Any) -> Cells:
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "iufbmM":
        if values.ndim == 1:
            return np.asarray(values)
    elif hasattr(values, "isna"):
        return np.where(np.asarray(values.isna()), np.array(None), to_object_array(values.tolist()))
    elif isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        return to_object_array(list(values))
    raise InputError(f"each column of {name} must be a list of values, got {values!r:.40}")


def to_trips_table(demand: Any) -> InputTable:
    is_frame = hasattr(demand, "columns")
    if not is_frame and not hasattr(demand, "items"):
        raise InputError(
            "demand must be a DataFrame or a dict such as {(origin, destination): trips}, got "
            f"{type(demand).__name__}; give a matrix its ids with DataFrame(matrix, zones, zones)"
        )
    if not is_frame and not all(isinstance(key, str) for key in demand.keys()):  # noqa: SIM118
        return _to_keyed_trips_table(list(demand.items()))
    table = _to_table("demand", demand)
    if not is_frame or is_long_table(table, demand.index):
        return table
    del table.columns[len(demand.columns) :]
    origins = Column("origin", to_object_array(demand.index.tolist()), table.format_location)
    return from_matrix(table, origins, demand.columns.tolist())


def _to_keyed_trips_table(items: list[tuple[Any, Any]]) -> InputTable:
    for key, _ in items:
        if not isinstance(key, tuple) or len(key) != 2:
            raise InputError(f"each key of demand must be (origin, destination), got {key!r:.60}")
    cells = {
        "origin": to_object_array([key[0] for key, _ in items]),
        "destination": to_object_array([key[1] for key, _ in items]),
        "demand": to_object_array([trips for _, trips in items]),
    }
    return InputTable.from_columns(
        "demand", cells.items(), lambda row: f"key {items[row][0]!r:.80}"
    )


def _to_edge_table(graph: Any) -> InputTable:
    edges = list(graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges.data())
    columns = [
        (end, to_object_array([edge[index] for edge in edges]))
        for index, end in enumerate(("from", "to"))
    ]
    columns += _to_attribute_columns([edge[-1] for edge in edges], excluded=_STRUCTURE)
    columns.append(("directed", np.full(len(edges), graph.is_directed())))
    return InputTable.from_columns("graph", columns, lambda row: f"edge {edges[row][:-1]!r:.80}")


def _to_node_table(graph: Any) -> InputTable:
    labels = list(graph)
    records = [_with_coordinates(data) for _, data in graph.nodes.data()]
    attributes = _to_attribute_columns(
        records, excluded={*map(normalize_header, headers.NODE), "zoneid"}
    )
    columns = [("node", to_object_array(labels)), *attributes]
    return InputTable.from_columns("graph", columns, lambda row: f"node {labels[row]!r:.60}")


def _with_coordinates(data: Mapping[Any, Any]) -> Mapping[Any, Any]:
    position = data.get("pos")
    if isinstance(position, tuple | list | np.ndarray) and len(position) >= 2:
        return {"x": position[0], "y": position[1], **data}
    return data


def _to_attribute_columns(
    records: Sequence[Mapping[Any, Any]], excluded: set[str]
) -> list[tuple[str, Cells]]:
    """Return a column for each attribute whose normalized name is not in `excluded`."""
    keys = dict.fromkeys(key for record in records for key in record)
    included = [key for key in keys if normalize_header(key) not in excluded]
    return [
        (str(key), to_object_array([record.get(key) for record in records])) for key in included
    ]
