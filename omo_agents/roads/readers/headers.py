"""The accepted names of each column. Case, spacing and a unit in brackets do not matter."""

_OD = (
    ("origin", "destination"),
    ("o", "d"),
    ("o_zone_id", "d_zone_id"),
    ("orig_taz", "dest_taz"),
    ("orig", "dest"),
    ("origin", "dest"),
    ("origin_id", "destination_id"),
    ("origin_zone", "destination_zone"),
    ("from_zone", "to_zone"),
    ("from_zone_id", "to_zone_id"),
)
_ENDS = (
    ("from_node_id", "to_node_id"),
    ("from", "to"),
    ("from_node", "to_node"),
    ("init_node", "term_node"),
    ("tail", "head"),
    ("tail_node", "head_node"),
    ("source", "target"),
    ("a_node", "b_node"),
    ("start_node", "end_node"),
    ("u", "v"),
)
LINK_ENDS = (*_ENDS, *_OD[:2], *_OD[4:6], ("start", "end"), ("a", "b"))
TRIP_ENDS = (*_OD, *_ENDS)

TIME = ("free_flow_time", "fftt", "fft", "t0", "time", "travel_time")
CAPACITY = ("capacity", "cap")
B = ("b", "alpha", "bpr_alpha", "bpr_b")
POWER = ("power", "beta", "bpr_beta", "bpr_power")
LENGTH = ("length", "distance")
SPEED = ("free_speed", "speed", "free_flow_speed")
VDF_LENGTH = ("vdf_length_mi",)
VDF_SPEED = ("vdf_free_speed_mph",)
TOLL = ("toll", "tolls")
FIXED_COST = ("fixed_cost",)
BACKGROUND = ("background", "background_flow", "background_volume", "preload")
USES = ("allowed_uses", "allowed_use", "modes", "mode")
LINK_TYPE = ("highway", "facility_type", "link_type_name", "link_type")
ACCESS = ("access", "motor_vehicle", "motorcar")
GEOMETRY = ("geometry", "wkt", "geom")
LINK_ID = ("link_id", "link", "id", "edge_id", "key")

DEMAND = ("demand", "trips", "volume", "flow", "total", "ton", "value", "count")
PERIOD = ("period", "time_period", "demand_period", "period_id", "time_of_day", "tod", "hour")
CLASS = (
    "class",
    "user_class",
    "vehicle_class",
    "vehicle_type",
    "mode",
    "mode_type",
    "agent_type",
    "class_id",
    "mode_id",
)

NODE = ("node", "node_id", "id", "n")
OSM_NODE = "osmid"
ZONE_NODES = ("activity_nodes", "access_node_vector", "nodes", "node_id", "node")
COORDINATES = (("x", "y"), ("x_coord", "y_coord"), ("lon", "lat"), ("longitude", "latitude"))

TURN_LINKS = (
    ("from_link", "to_link"),
    ("ib_link_id", "ob_link_id"),
    ("from_link_id", "to_link_id"),
    ("in_link", "out_link"),
)
TURN_NODE = ("via_node", "via", "via_node_id", "at_node", "at", "node_id", "node")
TURN_PENALTY = ("penalty", "turn_penalty", "delay", "time", "cost")
TURN_BAN = ("banned", "ban", "prohibited")
