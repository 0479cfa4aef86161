"""Reading a text file, which may be compressed, within a size limit."""

import gzip
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from omo_agents._support.errors import InputError

#: The limit applies after decompression. Sydney's trips, the collection's largest, have 207 MB.
MAX_FILE_BYTES = 500_000_000
ARCHIVE_SUFFIXES = (".zip", ".gz")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that names the format: ".tntp" for trips.tntp.zip."""
    is_archive = path.suffix.lower() in ARCHIVE_SUFFIXES
    return (path.with_suffix("") if is_archive else path).suffix.lower()


def read_bytes(path: Path) -> bytes:
    """Return the file's content, decompressed, with Unix line ends and no byte order mark."""
    try:
        with _open_content(path) as file:
            # Only these can be longer than the size that was checked.
            is_unbounded = path.suffix.lower() == ".gz" or not path.is_file()
            data = file.read(MAX_FILE_BYTES + 1 if is_unbounded else -1)
    except zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError:
        raise InputError(
            f"{path} is truncated, encrypted or not a {path.suffix} archive; decompress it, or get "
            "a complete copy"
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    _check_size(path, len(data))
    data = data.removeprefix(BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def decode_text(path: Path, data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_text(path: Path) -> str:
    return decode_text(path, read_bytes(path))


@contextmanager
def _open_content(path: Path) -> Iterator[IO[bytes] | BufferedIOBase]:
    _check_size(path, path.stat().st_size)
    if path.suffix.lower() != ".zip":
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden metadata files to an archive.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not Path(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one; decompress it")
        _check_size(path, members[0].file_size)
        with archive.open(members[0]) as member_file:
            yield member_file


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is above the limit of {MAX_FILE_BYTES / 1e6:,.0f} MB a file; leave out zero "
            "entries, or save the demand as OMX"
        )
