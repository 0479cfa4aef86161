"""The optional files with which GMNS, DTALite, Path4GMNS and tap-b modify a network."""

import re
from dataclasses import dataclass, replace

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.readers import units
from omo_agents.roads.readers.conventions import UNSUPPORTED_FILES
from omo_agents.roads.readers.csv_files import read_table
from omo_agents.roads.readers.discovery import NetworkDirectory
from omo_agents.roads.readers.nodes import IdIndex
from omo_agents.roads.readers.options import ReadOptions
from omo_agents.roads.readers.table import Column, InputTable, format_list
from omo_agents.roads.readers.text_files import read_text
from omo_agents.roads.readers.tntp import TntpFile
from omo_agents.roads.readers.uses import UseGroups, split_uses

_PERIOD_BOUNDS = ("demand_period_starting_hours", "demand_period_ending_hours")
_SPECIAL_EVENT = re.compile(r"(?im)^special_event:.*\n(?:(?:[ #].*)?\n)*? +enable: *true")
_TIME_OF_DAY_COLUMNS = ("capacity", "free_speed", "lanes", "allowed_uses", "toll")


@dataclass(frozen=True)
class Config:
    """What GMNS's config.csv and use_group.csv state."""

    length_unit: str | None = None
    speed_unit: str | None = None
    crs: str | None = None
    use_groups: UseGroups | None = None


@dataclass(frozen=True)
class DeclaredClass:
    """A class that a settings file declares. `tags` are defaults, as in a trips file."""

    spec: TrafficClass
    tags: dict[str, float]


def read_config(directory: NetworkDirectory, options: ReadOptions) -> Config:
    groups = None
    if table := _read_side_table(directory, "use_group.csv", "use_group", "uses"):
        names, uses = (table.require_column(name).parse_texts() for name in ("use_group", "uses"))
        groups = dict(zip(names, map(split_uses, uses), strict=True))
    path = directory.get_file("config.csv")
    table = read_table(path, [("long_length",), ("speed",), ("crs",)]) if path else None
    if table is None:
        return Config(use_groups=groups)
    if table.row_count != 1:
        raise InputError(f"{path} has {table.row_count} rows under its header; give one row")
    crs = table.pop_column("crs")
    return Config(
        options.length_unit or _parse_unit(table.pop_column("long_length"), units.LENGTH),
        options.speed_unit or _parse_unit(table.pop_column("speed"), units.SPEED),
        (crs and crs.cells[0]) or None,
        groups,
    )


def apply_settings(directory: NetworkDirectory, options: ReadOptions) -> ReadOptions:
    """Return `options` with the period and the first through node of DTALite's settings.csv."""
    table = _read_side_table(directory, "settings.csv", *_PERIOD_BOUNDS)
    if table is None or not table.row_count:
        return options
    start, end = map(table.require_column, _PERIOD_BOUNDS)
    hours = end.parse_nonnegative() - start.parse_nonnegative()
    end.reject_rows(hours <= 0, f"it must be later than {start.header}")
    column = table.pop_column("first_through_node_id")
    # Zero and -1 ask DTALite to find the centroids itself.
    node = int(value) if column and 0 < (value := column.parse_numbers()[0]) < np.inf else None
    return options.with_defaults(period_hours=float(hours[0]), first_through_node=node)


def reject_unsupported_files(directory: NetworkDirectory) -> None:
    for path in filter(None, map(directory.get_file, UNSUPPORTED_FILES)):
        if len(read_text(path).strip().splitlines()) > 1:
            raise InputError(
                f"{path} changes the network by time of day, which is not modelled; "
                f'set ignore=["{path.name}"] to read the network without it'
            )
    settings = directory.get_file("settings.yml")
    if settings and _SPECIAL_EVENT.search(read_text(settings)):
        raise InputError(
            f"{settings} enables a special_event, which is not read; reduce those capacities in "
            f'the link table and set ignore=["{settings.name}"]'
        )


def read_mode_types(directory: NetworkDirectory) -> list[DeclaredClass]:
    """Return the classes of DTALite's mode_type.csv, whose value of time is in money per hour."""
    table = _read_side_table(directory, "mode_type.csv", "mode_type", "demand_file")
    if table is None:
        return []
    names, files = (table.require_column(name).cells for name in ("mode_type", "demand_file"))
    vot, pce = (
        column.parse_nonnegative(empty=0) if column else np.zeros(table.row_count)
        for column in map(table.pop_column, ("vot", "pce"))
    )
    return [
        DeclaredClass(
            TrafficClass(names[row], files[row], pce=pce[row] or 1.0, uses=names[row]),
            {"toll_factor": 60 / vot[row]} if vot[row] else {},
        )
        for row in range(table.row_count)
        if files[row]
    ]


def read_tapb_parameters(directory: NetworkDirectory) -> list[DeclaredClass]:
    """Return the classes of a tap-b parameters file, and choose its network file."""
    paths = directory.list_files("parameters")
    if len(paths) != 1 or not (file := TntpFile.from_path(paths[0])).get_tag("NETWORK FILE"):
        return []
    links = directory.resolve_file("<NETWORK FILE>", file.get_tag("NETWORK FILE"))
    if directory.chosen.setdefault("links", links).resolve() != links.resolve():
        return []
    return [
        DeclaredClass(TrafficClass(f"class{number}", name), file.parse_default_tags())
        for number, name in enumerate(file.list_tag_values("TRIPS FILE"), 1)
    ]


def apply_link_tables(directory: NetworkDirectory, links: InputTable, options: ReadOptions) -> None:
    """Copy geometry.csv, and the chosen period of link_tod.csv, into the link table."""
    if links.has_column("geometry_id") and (
        shapes := _read_side_table(directory, "geometry.csv", "geometry_id", "geometry")
    ):
        _copy_columns(shapes, links, "geometry_id", ["geometry"])
    changes = _read_side_table(directory, "link_tod.csv", "link_id")
    if changes is None or not changes.row_count:
        return
    columns = filter(None, map(changes.get_column, ("timeday_id", "time_day")))
    periods = np.array([column.parse_texts() for column in columns], str).reshape(
        -1, changes.row_count
    )
    rows = np.flatnonzero((periods == str(options.period).lower()).any(axis=0))
    if not len(rows):
        raise InputError(
            f"{changes.name} changes links by time of day; set period to one of "
            f'{format_list(filter(None, np.unique(periods)))}, or set ignore=["link_tod.csv"] to '
            "use the link table's own values"
        )
    _copy_columns(changes.select_rows(rows), links, "link_id", _TIME_OF_DAY_COLUMNS)
    links.has_periods = True
    links.add_note(f"links changed by link_tod.csv in period {options.period}: {len(rows):,}")


def _copy_columns(
    source: InputTable, links: InputTable, key: str, names: tuple[str, ...] | list[str]
) -> None:
    """Override the links' cells with the non-empty ones of the `source` row with their `key`."""
    keys = links.get_column(key) or links.raise_missing_column(f"{key} column for {source.name}")
    rows = IdIndex(source.require_column(key).cells.tolist()).find_labels(keys.cells.tolist())
    for column in filter(None, map(source.pop_column, names)) if source.row_count else ():
        empty = replace(keys, header=column.header, cells=np.zeros_like(keys.cells))
        target = links.pop_column(column.header) or empty
        is_changed = (rows >= 0) & column.get_nonempty_mask()[rows]
        links.columns.append(target.override_cells(is_changed, column.cells[rows]))


def _read_side_table(directory: NetworkDirectory, name: str, *columns: str) -> InputTable | None:
    """Return the file `name` if it exists and has `columns`. Other files may share the name."""
    path = directory.get_file(name)
    return read_table(path, [columns]) if path else None


def _parse_unit(column: Column | None, dimension: units.Dimension) -> str | None:
    if column is None or not column.cells[0]:
        return None
    unit = dimension.parse_unit(column.cells[0])
    return unit or column.raise_cell_error(0, f"write one of {', '.join(dimension.sizes)}")
