"""The `[network]` table of an experiment file, and how it is applied."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from omo_agents._support.errors import InputError
from omo_agents._support.validation import StrictModel
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.network import Network
from omo_agents.roads.readers.options import DemandFilter, ReadOptions

type LinkList = list[int | str | list[int | str]]

_FILE_KEYS = ("links", "demand", "nodes", "zones", "turns")


class ClassSettings(StrictModel):
    """One `[[network.classes]]` table: the arguments of `TrafficClass` and of `fix_routes`."""

    name: str
    demand: str | None = None
    demand_scale: float | None = None
    pce: float | None = None
    toll_factor: float | None = None
    distance_factor: float | None = None
    allowed_links: LinkList | None = None
    banned_links: LinkList | None = None
    uses: list[str] | str | None = None
    demand_column: str | None = None
    demand_filter: DemandFilter | None = None
    fixed_routes: Literal["equilibrium", "free_flow"] | None = None


class NetworkSettings(ReadOptions):
    """The arguments of `read_network`."""

    links: str | None = None
    demand: str | None = None
    nodes: str | None = None
    zones: str | None = None
    turns: str | None = None
    closed: list[int | str] | None = None
    classes: list[ClassSettings] | None = Field(default=None, min_length=1)


def to_reader_arguments(
    settings: NetworkSettings | None, source: Path, base: Path
) -> dict[str, Any]:
    """Return `settings` as keyword arguments for reading the network at `source`.

    A file name is relative to the network's directory, or else to the experiment's `base`.
    """

    def resolve_files(table: dict[str, Any]) -> dict[str, Any]:
        directory = source if source.is_dir() else source.parent
        names = {key: table[key] for key in _FILE_KEYS if key in table}
        return table | {
            key: base / name
            for key, name in names.items()
            if (base / name).exists() and not (source.exists() and (directory / name).exists())
        }

    arguments = resolve_files(settings.model_dump(exclude_none=True)) if settings else {}
    if "classes" in arguments:
        arguments["classes"] = [_create_class(resolve_files(c)) for c in arguments["classes"]]
    return arguments


def add_classes(problem: object, settings: NetworkSettings | None, source: str) -> Any:
    """Apply `settings` to the scenario `source`, which has no files to read."""
    if settings is None:
        return problem
    arguments = settings.model_dump(exclude_none=True)
    classes = arguments.pop("classes", None)
    if arguments or not classes:
        key = f"network.{min(arguments)}" if arguments else "network"
        raise InputError(f"{key} is for reading network files, and {source} has none; remove it")
    if not isinstance(problem, Network):
        raise InputError(f"network.classes is for road networks, and {source} is not one")
    return apply_fixed_routes(problem.with_classes(map(_create_class, classes)), settings)


def apply_fixed_routes(network: Network, settings: NetworkSettings | None) -> Network:
    """Fix the routes of the classes that `settings` name: free-flow routes first."""
    for kind in ("free_flow", "equilibrium"):
        for entry in (settings and settings.classes) or ():
            if entry.fixed_routes == kind:
                from omo_agents.equilibrium.assignment.fixed_routes import fix_routes

                network = fix_routes(network, entry.name, kind)
    return network


def _create_class(table: dict[str, Any]) -> TrafficClass:
    return TrafficClass(**{key: value for key, value in table.items() if key != "fixed_routes"})
