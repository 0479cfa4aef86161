"""Writes matrices in the Open Matrix (OMX) format, version 0.2."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents._support.files import open_atomic


def import_h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise InputError("writing OMX needs h5py; install omo-agents[omx], or use CSV") from None
    return h5py


def write_omx(path: Path, zones: NDArray[Any], matrices: Mapping[str, Floats]) -> None:
    """Write the square `matrices`, with the labels `zones` as the lookup "zone"."""
    buffer, count = BytesIO(), len(zones)
    with import_h5py().File(buffer, "w") as file:
        file.attrs["OMX_VERSION"] = np.bytes_(b"0.2")
        file.attrs["SHAPE"] = np.array([count, count], np.int32)
        for name, matrix in matrices.items():
            # The format requires chunked matrices. Compression would save little on floats.
            file.create_dataset(f"data/{name}", data=matrix, chunks=(1, count))
        is_numeric = zones.dtype.kind in "iu"
        file["lookup/zone"] = zones if is_numeric else np.strings.encode(zones.astype(str), "utf-8")
    with open_atomic(path) as output:
        output.write(buffer.getbuffer())
