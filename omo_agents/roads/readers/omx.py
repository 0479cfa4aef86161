"""Demand from an Open Matrix (OMX) file, which is HDF5."""

from pathlib import Path
from typing import Any

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents._support.inputs import declare_input
from omo_agents.roads.readers.matrices import list_matrix_entries
from omo_agents.roads.readers.table import InputTable, format_list

MAX_CELLS = 64_000_000


def read_trips(path: Path, matrix: str | None, lookup: str | None) -> InputTable:
    try:
        import h5py  # type: ignore[import-untyped, import-not-found, unused-ignore]
    except ImportError:
        raise InputError(
            f"{path}: reading OMX needs h5py; install omo-agents[omx], or save the matrix as CSV"
        ) from None
    declare_input(path)
    try:
        with h5py.File(path, "r") as file:
            return _read_matrix(path, file, matrix, lookup)
    except InputError:
        raise
    except OSError, KeyError, TypeError, ValueError:
        raise InputError(f"{path} is truncated or not an OMX file; export it again") from None


def _read_matrix(path: Path, file: Any, matrix: str | None, lookup: str | None) -> InputTable:
    data = _select_dataset(path, file["data"], "omx_matrix", matrix)
    if data.size > MAX_CELLS:
        raise InputError(f"{path} has {data.size:,} cells, above the limit of {MAX_CELLS:,}")
    trips = data[()]
    if "NA" in data.attrs:
        trips[trips == data.attrs["NA"]] = 0
    is_missing = np.isnan(trips)
    trips[is_missing] = 0
    lookups = dict(file.get("lookup", {}))
    zone_ids = [_read_zone_ids(path, lookups, lookup, axis, trips.shape[axis]) for axis in (0, 1)]
    table = list_matrix_entries(
        str(path), trips, zone_ids[0], zone_ids[1], lambda row: f"{path}, row {row + 1}"
    )
    if is_missing.any():
        table.add_note(f"cells that are NaN, which have no trips: {is_missing.sum():,}")
    if not lookups:
        table.add_note("it has no lookup, so its zones are numbered from 1")
    return table


def _read_zone_ids(
    path: Path, lookups: dict[str, Any], name: str | None, axis: int, size: int
) -> list[Any]:
    if not lookups and name is None:
        return list(range(1, size + 1))
    candidates = {
        key: labels
        for key, labels in lookups.items()
        if labels.shape == (size,) and labels.attrs.get("DIM", axis) == axis
    }
    labels = _select_dataset(path, candidates, "omx_lookup", name)
    zones: list[Any] = (labels if labels.dtype.kind in "iuf" else labels.asstr("utf-8"))[
        ()
    ].tolist()
    return zones


def _select_dataset(path: Path, group: Any, argument: str, name: str | None) -> Any:
    if name is None and len(group) == 1:
        return next(iter(group.values()))
    if name not in list(group):
        raise InputError(
            f"{path}: {argument} must be one of the file's ({format_list(group) or 'none fits'}), "
            f"got {name!r}"
        )
    return group[name]
