"""The tables and settings from which a network is built."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.readers.fixed_costs import Factors
from omo_agents.roads.readers.options import ReadOptions
from omo_agents.roads.readers.side_files import Config
from omo_agents.roads.readers.table import InputTable


@dataclass(frozen=True)
class Sources:
    """What a reader hands to `build_network`.

    Attributes:
        trips: The demand table of each class. The key is None if there are no classes.
        labels: The nodes and their order. By default, the nodes that links touch.
        zone_limit: The nodes with an integer id below this number are zones.
    """

    name: str
    links: InputTable
    trips: dict[TrafficClass | None, InputTable]
    factors: Factors
    options: ReadOptions
    nodes: InputTable | None = None
    zones: InputTable | None = None
    turns: InputTable | None = None
    config: Config = field(default_factory=Config)
    labels: list[Hashable] | None = None
    zone_limit: float = float("-inf")

    def collect_notes(self) -> tuple[str, ...]:
        tables = (self.links, *self.trips.values(), self.nodes, self.zones, self.turns)
        return tuple(dict.fromkeys(note for table in tables if table for note in table.notes))
