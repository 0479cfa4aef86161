"""Skims and select-link analysis of a result on a road network."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import NetworkEquilibrium
from omo_agents.games.tables import build_dataframe
from omo_agents.reporting.omx import import_h5py, write_omx
from omo_agents.roads.labels import LinkIndex
from omo_agents.roads.lookup import get_network
from omo_agents.roads.network import Network
from omo_agents.roads.select_link import SelectLinkResult, select_routes
from omo_agents.roads.skims import check_zone_count, compute_skim_matrices

if TYPE_CHECKING:
    from pandas import DataFrame

    from omo_agents.runtime.run import Run

_SKIM_FORMATS = ("csv", "omx")


@dataclass(frozen=True, eq=False)
class Skims:
    """Zone-to-zone matrices, with a row for each origin and a column for each destination.

    An entry is 0 on the diagonal, and infinite where there is no route.

    Attributes:
        zones: The zones' labels.
        matrices: "time", "cost" and, if the network has lengths, "distance". With traffic classes,
            each class has its own, such as "time_truck".
    """

    zones: NDArray[Any]
    matrices: dict[str, Floats] = field(repr=False)

    def to_frame(self) -> DataFrame:
        """Return a table with `origin`, `destination` and a column for each matrix."""
        count = len(self.zones)
        pairs = {"origin": self.zones.repeat(count), "destination": np.tile(self.zones, count)}
        return build_dataframe(pairs | {k: matrix.ravel() for k, matrix in self.matrices.items()})

    def write_matrices(self, path: str | PathLike[str]) -> None:
        """Write the skims to `path`, whose suffix is `.csv` or `.omx`.

        Raises:
            InputError: The suffix is another, h5py is missing for OMX, or the write fails.
        """
        from omo_agents.reporting.sheets import write_csv_table

        match Path(path).suffix.lower():
            case ".csv":
                write_csv_table(Path(path), self.to_frame())
            case ".omx":
                write_omx(Path(path), self.zones, self.matrices)
            case _:
                raise InputError(f"path must end in .csv or .omx, got {str(path)!r:.60}")


def compute_skims(result: NetworkEquilibrium | Run) -> Skims:
    """Measure the cheapest route between all zones, under the link costs of a result.

    Args:
        result: What `solve` or `play` returned for a road network. A run's last play counts.

    Returns:
        The travel time, distance and generalised cost of those routes.

    Raises:
        InputError: `result` is not on a road network, or that has over 10,000 zones.

    >>> import omo_agents as omo
    >>> compute_skims(omo.solve(omo.load("braess"))).matrices["time"].round().tolist()
    [[0.0, 92.0], [inf, 0.0]]
    """
    network = get_network(getattr(result, "evaluation_game", getattr(result, "problem", None)))
    if network is None:
        raise InputError(f"result must come from solve or play on roads, got {result!r:.60}")
    return Skims(network.nodes[network.zones], compute_skim_matrices(network, result.x))


def analyze_select_link(result: NetworkEquilibrium, links: Sequence[Hashable]) -> SelectLinkResult:
    """Trace the trips that use at least one of `links`.

    An equilibrium does not determine its route flows uniquely. This uses those of
    `result.route_table()`.

    Args:
        result: What `solve` returned for a road network.
        links: Link ids (indices if the network has no ids), or (from_node, to_node) pairs.

    Returns:
        Those trips' flow on every link, and their origins and destinations.

    Raises:
        InputError: `result` is not a road equilibrium, or an entry of `links` is not a link.
    """
    if not isinstance(result, NetworkEquilibrium):
        raise InputError(f"result must come from solve on a road network, got {result!r:.60}")
    is_selected = LinkIndex(result.network).to_mask("links", links)
    return select_routes(result.network, result.class_routes, is_selected)


@dataclass(frozen=True)
class RoadOutputs:
    """The optional outputs of `omo solve`: `--skims`, `--select-link` and `--route-table`."""

    skim_format: str | None
    selected_links: Sequence[Hashable]
    has_route_table: bool = False

    def check_options(self, network: Network | None, output_directory: Path | None) -> None:
        """Raise `InputError` now if the outputs could not be written after the solve."""
        option = "--select-link" if self.selected_links else "--route-table"
        option = option if self.skim_format is None else "--skims"
        if network is None or output_directory is None:
            raise InputError(f"{option} requires a road network, and --out for its files")
        if self.skim_format not in (None, *_SKIM_FORMATS):
            raise InputError(f"--skims must be csv or omx, got {self.skim_format!r:.60}")
        if self.skim_format:
            check_zone_count(network)
        if self.skim_format == "omx":
            import_h5py()
        LinkIndex(network).to_mask("--select-link", self.selected_links)

    def add_tables(self, result: Any, tables: dict[str, DataFrame]) -> dict[str, DataFrame]:
        """Return `tables` with the route table and the select-link analysis, if requested."""
        if self.has_route_table and "routes" not in tables:
            tables = tables | {"routes": result.route_table()}
        if not self.selected_links:
            return tables
        selection = analyze_select_link(result, self.selected_links)
        links = tables["links"].assign(selected_flow=selection.flow)
        return tables | {"links": links, "selected_od": selection.od}

    def list_attachments(self, result: Any) -> dict[str, Callable[[Path], None]]:
        """Return the function that writes each file other than a table, by file name."""
        if not self.skim_format:
            return {}
        return {f"skims.{self.skim_format}": compute_skims(result).write_matrices}
