"""Helpers for the tests of the network readers."""

from omo_agents.roads.readers import read_network


def read_tables(directory, files, **options):
    """Write `files`, in which a name without a suffix is a CSV file, and read them."""
    for name, text in files.items():
        (directory / (name if "." in name else f"{name}.csv")).write_bytes(text.encode())
    return read_network(directory, **options)


def get_pairs(network):
    ends = zip(network.nodes[network.origin], network.nodes[network.destination], strict=True)
    return dict(zip(ends, network.demand, strict=True))


def get_links(network):
    return list(zip(network.nodes[network.tail], network.nodes[network.head], strict=True))
