"""Networks downloaded by name from the public TNTP collection."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.network import Network
from omo_agents.roads.readers.assemble import build_network
from omo_agents.roads.readers.collection import (
    BASE_URL,
    CITATION,
    COMMIT,
    DOCUMENTED_FACTORS,
    DOCUMENTED_JUNCTIONS,
    NETWORKS,
)
from omo_agents.roads.readers.discovery import FileName
from omo_agents.roads.readers.files import read_sources
from omo_agents.roads.readers.fixed_costs import Factors
from omo_agents.roads.readers.options import ReadOptions
from omo_agents.roads.readers.table import normalize_header


def download_network(
    name: str,
    *,
    toll_factor: float | None = None,
    distance_factor: float | None = None,
    cache: FileName | None = None,
    address: str | None = None,
    demand: FileName | None = None,
    turns: FileName | None = None,
    closed: Iterable[Hashable] = (),
    classes: Iterable[TrafficClass] | None = None,
    **options: Any,
) -> Network:
    """Download a network of the collection from a pinned commit, once, and read it.

    Args:
        name: A directory of the collection, such as "Anaheim".
        toll_factor: The time that one unit of toll is worth. By default, the documented value.
        distance_factor: The time that one unit of length is worth, with the same default.
        cache: The directory for the files. By default, $OMO_CACHE_DIR or the user's cache.
        address: A mirror of the collection. By default, $OMO_TNTP_ADDRESS or GitHub.
        demand: A demand file to use in place of the collection's.
        turns: A table of turn penalties and bans.
        closed: More nodes that routes may not pass through.
        classes: The vehicle classes.
        options: As in `read_network`. The junction options default to the documented values.

    Returns:
        The network. The first of its `notes` credits the collection.

    Raises:
        InputError: `name` is unknown, a download fails, or a file has the wrong checksum.
    """
    given, settings = Factors(toll_factor, distance_factor), ReadOptions.from_arguments(options)
    name = _find_directory(name)
    links, trips, *nodes = (_download_file(name, file, cache, address) for file in NETWORKS[name])
    factors = given.with_defaults(DOCUMENTED_FACTORS.get(links.name.lower(), Factors()))
    if (
        junctions := DOCUMENTED_JUNCTIONS.get(links.name.lower())
    ) and not settings.ignore_junctions:
        hours, capacity = junctions
        settings = settings.with_defaults(junction_period_hours=hours, give_way_capacity=capacity)
    files = {"demand": demand or trips, "nodes": next(iter(nodes), None), "turns": turns}
    sources = read_sources(links, files, factors, settings, classes)
    sources.links.notes.insert(0, CITATION)
    if factors != given:
        note = f"toll_factor is {factors.toll:g} and distance_factor {factors.distance:g}"
        sources.links.notes.append(note)
    return build_network(sources, closed)


def _find_directory(name: str) -> str:
    key = normalize_header(name)
    for directory in NETWORKS:
        # "Birmingham" is short for "Birmingham-England".
        if key in (normalize_header(directory), directory.lower().removesuffix("-england")):
            return directory
    raise InputError(
        f"{name!r:.60} is not a network that can be downloaded; choose from {', '.join(NETWORKS)}, "
        "or give a directory with the network's files"
    )


def _download_file(name: str, file: str, cache: FileName | None, address: str | None) -> Path:
    import pooch
    import requests

    root = Path(cache or os.environ.get("OMO_CACHE_DIR") or pooch.os_cache("omo-agents"))
    directory = root.expanduser() / "tntp" / COMMIT[:7] / name
    base = address or os.environ.get("OMO_TNTP_ADDRESS") or BASE_URL
    url, checksum = f"{base.rstrip('/')}/{name}/{file}", NETWORKS[name][file]
    if not url.startswith(("https://", "http://")):
        raise InputError(f"the collection's address must begin with https://, got {base!r:.80}")
    try:
        return Path(pooch.retrieve(url, checksum and f"sha256:{checksum}", file, directory))
    except requests.RequestException as error:
        cause = "no answer" if error.response is None else f"HTTP {error.response.status_code}"
        raise InputError(
            f"{url} could not be downloaded ({cause}); check the connection, or put the file in "
            f"{directory}"
        ) from None
    except ValueError:
        raise InputError(
            f"{url} does not have the expected checksum and was discarded; try again, or check "
            f"that the address serves commit {COMMIT[:7]}"
        ) from None
    except OSError as error:
        raise InputError(
            f"{directory} cannot hold the download ({error.strerror or 'no permission'}); "
            "set OMO_CACHE_DIR to a writable directory"
        ) from None
