"""Atomic writes, strict JSON and checksums."""

import hashlib
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from omo_agents._support.errors import InputError


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` once it is completely on disk."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        # Exclusive creation does not follow a symbolic link that has this name.
        temporary_path.unlink(missing_ok=True)
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def to_json(value: Any, indent: int | None = None) -> str:
    """Return `value` as strict JSON, with null for each number that is not finite."""
    return json.dumps(_replace_nonfinite(value), indent=indent, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    with open_atomic(path) as file:
        file.write(to_json(value, indent=2).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{path} is damaged: its JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's content, or of the names of a directory's visible files."""
    try:
        if path.is_dir():
            names = sorted(p.name for p in path.iterdir() if p.is_file() and p.name[0] != ".")
            return "sha256:" + hashlib.sha256(json.dumps(names).encode()).hexdigest()
        with path.open("rb") as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _replace_nonfinite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nonfinite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nonfinite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
