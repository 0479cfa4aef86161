"""Built-in road networks: the two classic examples, and a generated city of any size."""

from dataclasses import replace

import numpy as np

from omo_agents._support.arrays import Floats, Ints, as_count, as_positive
from omo_agents._support.errors import InputError
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.network import Network

MAX_GRID_SIZE = 150

_BLOCK_KM = 0.4
_AVENUE_SPACING = 4
_MAX_ZONES = 300


def pigou(power: float = 1) -> Network:
    """Build one unit of traffic on two roads that cost 1 and flow^power (Pigou, 1920).

    At equilibrium everyone takes the second and pays 1. With power 1 the optimum splits the
    traffic evenly at a mean cost of 3/4, so the price of anarchy is 4/3.

    Args:
        power: The exponent of the second road's cost.

    Returns:
        A network of two parallel links.

    Raises:
        InputError: `power` is not positive.
    """
    # A BPR function has a constant term, so the second road's is removed.
    costs = LinkCosts.bpr([1, 1], 1, b=[0, 1], power=as_positive("power", power))
    return Network(
        nodes=np.array(["start", "end"]),
        tail=np.array([0, 0]),
        head=np.array([1, 1]),
        costs=replace(costs, constant=np.array([1.0, 0.0]), capacity=None),
        origin=np.array([0]),
        destination=np.array([1]),
        demand=np.array([1.0]),
        coordinates=np.array([[0.0, 0.0], [1.0, 0.0]]),
        name="pigou",
        link_ids=np.array(["wide", "narrow"]),
    )


def braess(shortcut: bool = True) -> Network:
    """Build six trips whose cost rises from 83 to 92 when the shortcut opens (Braess, 1968).

    The links cost 10x, 50 + x, 50 + x, 10x and, on the shortcut, 10 + x. Their flows at
    equilibrium are 4, 2, 2, 4 and 2, or 3 each without the shortcut.

    Args:
        shortcut: Whether the fifth link exists.

    Returns:
        A network of four nodes and one O/D pair.
    """
    links = slice(5 if shortcut else 4)
    return Network(
        nodes=np.array(["start", "north", "south", "end"]),
        tail=np.array([0, 0, 1, 2, 1])[links],
        head=np.array([1, 2, 3, 3, 2])[links],
        costs=LinkCosts.polynomial([[0, 10], [50, 1], [50, 1], [0, 10], [10, 1]][links]),
        origin=np.array([0]),
        destination=np.array([3]),
        demand=np.array([6.0]),
        coordinates=np.array([[0.0, 0.0], [1.5, 1.0], [1.5, -1.0], [3.0, 0.0]]),
        name="braess",
    )


def grid_city(size: int = 10, seed: int = 0, load: float = 0.65) -> Network:
    """Generate a morning peak on `size` × `size` junctions, numbered row by row from 1.

    Two-way streets (30 km/h, about 600 vehicles an hour) are crossed by an avenue (50 km/h,
    about 1,800) every fourth block. Costs are BPR minutes and coordinates kilometres. Trips run
    between up to 300 junctions, from homes everywhere to jobs mostly in the centre.

    Args:
        size: The number of junctions along each side, from 2 to 150.
        seed: The seed of the coordinates, capacities and demand.
        load: The fraction of the total capacity that the trips need. The centre exceeds it.

    Returns:
        The city's network.

    Raises:
        InputError: An argument is out of range.
    """
    if as_count("size", size, minimum=2) > MAX_GRID_SIZE:
        raise InputError(f"size must be at most {MAX_GRID_SIZE}, got {size}")
    load = as_positive("load", load)
    rng = np.random.default_rng(as_count("seed", seed, minimum=0))
    cells = np.column_stack(np.divmod(np.arange(size**2), size))
    coordinates = _BLOCK_KM * (cells[:, ::-1] + rng.uniform(-0.15, 0.15, cells.shape))
    tail, head, street = _build_streets(size)
    is_avenue = (street - size // 2) % _AVENUE_SPACING == 0
    km = np.linalg.norm(coordinates[tail] - coordinates[head], axis=1)
    capacity = np.where(is_avenue, 1800, 600) * rng.uniform(0.8, 1.2, len(tail))
    origin, destination, trips = _sample_commutes(coordinates, rng)
    vehicle_km = trips @ np.abs(coordinates[origin] - coordinates[destination]).sum(axis=1)
    return Network(
        nodes=np.arange(1, size**2 + 1),
        tail=tail,
        head=head,
        costs=LinkCosts.bpr(60 * km / np.where(is_avenue, 50, 30), capacity),
        origin=origin,
        destination=destination,
        demand=trips * load * (capacity @ km) / vehicle_km,
        coordinates=coordinates,
        name="grid-city",
    )


def _build_streets(size: int) -> tuple[Ints, Ints, Ints]:
    """Return each link's tail, head, and the index of its grid row or column."""
    grid = np.arange(size**2).reshape(size, size)
    first = np.concatenate((grid[:, :-1].ravel(), grid.T[:, :-1].ravel()))
    second = np.concatenate((grid[:, 1:].ravel(), grid.T[:, 1:].ravel()))
    street = np.tile(np.repeat(np.arange(size), size - 1), 4)
    return np.concatenate((first, second)), np.concatenate((second, first)), street


def _sample_commutes(coordinates: Floats, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """Return the origins, destinations and unscaled demand of a gravity model."""
    zones = np.sort(rng.permutation(len(coordinates))[:_MAX_ZONES])
    zone_coordinates = (coordinates[zones] - coordinates.mean(axis=0)) / np.ptp(coordinates)
    productions, attractions = rng.uniform(0.5, 1.5, (2, len(zones)))
    attractions *= 1 + 2 * np.exp(-((zone_coordinates / 0.25) ** 2).sum(axis=1))
    start, end = np.nonzero(~np.eye(len(zones), dtype=bool))
    distance = np.abs(zone_coordinates[start] - zone_coordinates[end]).sum(axis=1)
    return zones[start], zones[end], productions[start] * attractions[end] * np.exp(-2 * distance)
