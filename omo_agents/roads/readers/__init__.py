"""Road networks from files, pandas frames, NetworkX graphs and the public TNTP collection."""

from omo_agents.roads.readers.download import download_network
from omo_agents.roads.readers.files import read_network
from omo_agents.roads.readers.frames import network_from_frames, network_from_graph

__all__ = ["download_network", "network_from_frames", "network_from_graph", "read_network"]
