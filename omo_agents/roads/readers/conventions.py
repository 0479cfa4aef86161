"""What each tool's link table means. The readers branch on these fields, never on a tool."""

from dataclasses import dataclass, replace

from omo_agents._support.errors import InputError
from omo_agents.roads.readers.table import InputTable, normalize_header


@dataclass(frozen=True)
class Convention:
    """The meaning of one tool's columns.

    Attributes:
        name: The value of the `format` option that selects it.
        signatures: Sets of columns, separated by spaces. Any one set identifies the tool. A name
            after "=" must match exactly.
        length_units: The units in which the tool writes `length`. Coordinates choose among
            several; otherwise the first applies.
        time_unit: The unit of its times, if it has a fixed one.
        has_lane_capacity: Whether `capacity` is per lane. Then zero lanes close a link.
        has_two_way_lanes: Whether `lanes` counts both directions of a two-way street.
        has_reverse_rows: Whether a street with oneway=no has a row for each direction. If None,
            the rows must show it.
        has_direction_codes: Whether `direction` is 1 (forward), -1 (reversed) or 0 (two-way).
        has_mode_letters: Whether `modes` is a string of one-letter codes.
        has_numbered_centroids: Whether a node whose zone_id equals its node_id is a centroid.
        has_optional_bpr: Whether an empty b or power means the default.
        has_osm_tags: Whether `lanes` and `maxspeed` are raw OpenStreetMap text.
        has_checked_units: Whether lengths and times must be plausible.
    """

    name: str
    signatures: tuple[str, ...] = ()
    length_units: tuple[str, ...] = ()
    time_unit: str | None = None
    has_lane_capacity: bool = False
    has_two_way_lanes: bool = False
    has_reverse_rows: bool | None = None
    has_direction_codes: bool = False
    has_mode_letters: bool = False
    has_numbered_centroids: bool = False
    has_optional_bpr: bool = False
    has_osm_tags: bool = False
    has_checked_units: bool = True


_GMNS = Convention(
    "gmns",
    ("from_node_id to_node_id",),
    time_unit="min",
    has_lane_capacity=True,
    has_numbered_centroids=True,
    has_optional_bpr=True,
)

#: In order of precedence.
CONVENTIONS = (
    # GMNS Plus is the format of DTALite 0.8.
    replace(
        _GMNS,
        name="dtalite",
        signatures=("from_node_id vdf_length_mi", "from_node_id vdf_free_speed_mph"),
        length_units=("m", "mi"),
    ),
    # From version 1.0, osm2gmns multiplies its default capacity by the lanes.
    replace(
        _GMNS,
        name="osm2gmns",
        signatures=("from_node_id osm_way_id directed facility_type",),
        length_units=("m",),
        has_lane_capacity=False,
    ),
    # Networks from earlier versions were often converted to miles afterwards.
    replace(
        _GMNS, name="osm2gmns-0", signatures=("from_node_id osm_way_id",), length_units=("m", "mi")
    ),
    # Path4GMNS adds centroids of its own, and routes through the nodes of a zone.
    replace(
        _GMNS,
        name="path4gmns",
        signatures=tuple(f"from_node_id VDF_{name}1" for name in ("fftt", "cap", "alpha")),
        has_numbered_centroids=False,
    ),
    _GMNS,
    Convention(
        "aequilibrae",
        tuple(f"a_node b_node {name}" for name in ("direction", "modes", "capacity_ab")),
        length_units=("m", "km", "mi"),
        has_direction_codes=True,
        has_mode_letters=True,
        has_optional_bpr=True,
    ),
    Convention(
        "osmnx",
        ("=osmid length", "=osmid highway", "u v speed_kph travel_time"),
        length_units=("m",),
        time_unit="s",
        has_two_way_lanes=True,
        has_reverse_rows=True,
        has_optional_bpr=True,
        has_osm_tags=True,
    ),
    Convention("csv", ("",)),
    # TNTP files state no units, and some give times as lengths.
    Convention("tntp", has_checked_units=False),
)


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Names of permitted uses that admit a car.
CAR_USES = _split_names("auto autos car cars a c sov da drive automobile motor_vehicle vehicle")
#: Link types that carry no cars, from OSMnx's "drive" filter, GMNS and osm2gmns.
NON_ROAD_TYPES = _split_names(
    "abandoned bridleway bus_guideway busway construction corridor cycleway elevator escalator "
    "footway path pedestrian planned platform proposed raceway razed steps track sidewalk "
    "crosswalk bikeway rail railway light_rail tram subway monorail aeroway"
)
#: Uses that are known not to include cars. Any other name needs the `uses` option.
NON_CAR_USES = NON_ROAD_TYPES | _split_names(
    "walk w ped foot bike b bicycle cycle bus t transit truck trucks trk hgv freight hov hov2 "
    "hov3 hov3+ taxi emergency parking shoulder none no private"
)
#: Link columns that change costs in ways that are not modelled, with their neutral values.
UNSUPPORTED_COLUMNS = {
    "vdf_type": ("0", "bpr"),
    "vdf_penalty": ("0",),
    "vdf_penalty1": ("0",),
}
#: GMNS tables that change a network by time of day and are not modelled.
UNSUPPORTED_FILES = ("movement_tod.csv", "segment_tod.csv", "lane_tod.csv", "segment_lane_tod.csv")


def get_convention(name: str) -> Convention:
    for convention in CONVENTIONS:
        if normalize_header(convention.name) == normalize_header(name):
            return convention
    names = ", ".join(convention.name for convention in CONVENTIONS)
    raise InputError(f"format must be one of {names}, got {name!r:.60}")


def detect_convention(links: InputTable) -> Convention:
    def has_column(name: str) -> bool:
        return name[1:] in links.headers if name.startswith("=") else links.has_column(name)

    return next(
        convention
        for convention in CONVENTIONS
        if any(all(map(has_column, names.split())) for names in convention.signatures)
    )
