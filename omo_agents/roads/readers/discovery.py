"""Finds which files of a directory hold the links, demand, nodes, zones and turns."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from omo_agents._support.errors import InputError
from omo_agents.roads.readers.table import format_list
from omo_agents.roads.readers.text_files import ARCHIVE_SUFFIXES, get_format_suffix

type FileName = str | PathLike[str]

_WORDS_BY_ROLE = {
    "links": "net network link links edges arcs roads",
    "demand": "trips trip demand demands od matrix",
    "nodes": "node nodes coordinates",
    "turns": "movement movements turn turns",
    "parameters": "parameters params",
    "other": "flow flows tod type costs config",
}
# These give a role only to a name that has no other role word.
_WEAK_WORDS_BY_ROLE = {"zones": "zone zones", "demand": "class"}
# Other tools write such files beside their inputs. The word may be anywhere in the name.
_RESULT_WORDS = re.compile(
    "performance|accessibility|inaccessible|assignment|unassigned|conversion|converter|geometry"
    "|google|skims?"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TABLE_SUFFIXES = (".tntp", ".txt", ".csv", ".tsv", ".dat")
_UNSUPPORTED_ARCHIVES = (".7z", ".bz2", ".xz")
_UNSUPPORTED_TABLES = (".xlsx", ".xls", ".parquet")
_EXAMPLES = {"links": "city_net.tntp or links.csv", "demand": "city_trips.tntp or demand.csv"}


class NetworkDirectory:
    """The directory that `path` is or lies in. `chosen` has the files whose roles are known."""

    def __init__(
        self, path: FileName, named: dict[str, FileName | None], ignored: list[str]
    ) -> None:
        start = _resolve_path("path", path, Path())
        self.path = start if start.is_dir() else start.parent
        self.name = self.path.resolve().name or "network"
        self.chosen = {role: self.resolve_file(role, file) for role, file in named.items() if file}
        if start.suffix.lower() == ".omx":
            self.chosen.setdefault("demand", start)
        elif start.is_file() and (role := _parse_name(start)[0]) != "other":
            self.chosen.setdefault(role or "links", start)
        try:
            files = sorted(file for file in self.path.iterdir() if file.is_file())
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}") from None
        self._files = [file for file in files if file.name.lower() not in ignored]

    def resolve_file(self, argument: str, name: FileName) -> Path:
        """Return the path of a file that is named relative to this directory or the current one."""
        return _resolve_path(argument, name, self.path)

    def get_file(self, name: str) -> Path | None:
        """Return the file with a fixed lower-case `name`, such as "config.csv", if it exists."""
        return next((file for file in self._files if file.name.lower() == name), None)

    def list_files(self, role: str) -> list[Path]:
        """Return the candidates for `role`, in the preferred format."""
        if role in self.chosen:
            return [self.chosen[role]]
        files = [
            f for f in self._files if _parse_name(f)[0] == role and f not in self.chosen.values()
        ]
        matrices = _filter_by_suffix(self._files, [".omx"]) if role == "demand" else []
        fallback = {"nodes": [".geojson"], "zones": [], "parameters": []}.get(
            role, [*_UNSUPPORTED_ARCHIVES, *_UNSUPPORTED_TABLES]
        )
        files = (
            _filter_by_suffix(files, _TABLE_SUFFIXES)
            or matrices
            or [f for f in _filter_by_suffix(files, ARCHIVE_SUFFIXES) if _is_table_archive(f, role)]
            or _filter_by_suffix(files, fallback)
        )
        tables = _filter_by_suffix(self._files, _TABLE_SUFFIXES)
        networks = [file for file in tables if _parse_name(file)[0] == "links"]
        if len(networks) > 1 and self.chosen:
            return _filter_by_prefix(files, list(self.chosen.values()), networks)
        return files

    def find_file(self, role: str) -> Path | None:
        """Return the only file for `role`, if there is one."""
        files = self.list_files(role)
        if len(files) > 1:
            classes = ", or give each to a class" if role == "demand" else ""
            raise InputError(
                f"{self.path} has several {role} files ({format_list(f.name for f in files)}); "
                f"give the path of one, or choose it with {role}={classes}"
            )
        for file in files:
            _check_format(file)
            self.chosen[role] = file
        return self.chosen.get(role)

    def require_file(self, role: str) -> Path:
        if file := self.find_file(role):
            return file
        names = format_list(file.name for file in self._files) or "no files"
        raise InputError(
            f"{self.path} has no {role} file, such as {_EXAMPLES[role]}; rename yours or choose it "
            f"with {role}= (the directory holds {names})"
        )


def _resolve_path(argument: str, name: FileName, directory: Path) -> Path:
    if not isinstance(name, str | PathLike):
        raise InputError(f"{argument} must name a file or directory, got {name!r:.60}")
    relative = Path(name).expanduser()
    for path in (directory / relative, relative):
        if path.exists():
            return path
    raise InputError(f"{directory / relative} does not exist; check the {argument} given")


def _parse_name(file: Path) -> tuple[str | None, str]:
    """Return the role that the last role word of a name gives, and the text before that word."""
    words = list(_WORD.finditer(file.stem))
    if any(_RESULT_WORDS.fullmatch(word[0].lower()) for word in words):
        return "other", file.stem
    if file.name.startswith((".", "~")):
        return None, file.stem
    for words_by_role in (_WORDS_BY_ROLE, _WEAK_WORDS_BY_ROLE):
        for word in reversed(words):
            for role, role_words in words_by_role.items():
                if word[0].lower() in role_words.split():
                    return role, file.stem[: word.start()].lower()
    return None, file.stem


def _is_table_archive(file: Path, role: str) -> bool:
    """An optional file is never taken from an archive such as nodes.zip, of unknown format."""
    return role in _EXAMPLES or get_format_suffix(file) in _TABLE_SUFFIXES


def _filter_by_prefix(files: list[Path], chosen: list[Path], networks: list[Path]) -> list[Path]:
    """In a directory of several networks, return the files that belong with the chosen ones."""
    chosen_prefixes = [_parse_name(file)[1] for file in chosen]
    network_prefixes = {_parse_name(file)[1] for file in networks}
    prefixes = {file: _parse_name(file)[1] for file in files}
    matches = [file for file, prefix in prefixes.items() if prefix in chosen_prefixes] or [
        file
        for file, prefix in prefixes.items()
        if prefix not in network_prefixes or any(p.startswith(prefix) for p in chosen_prefixes)
    ]
    return _filter_by_suffix(matches, [file.suffix.lower() for file in chosen]) or matches


def _filter_by_suffix(files: list[Path], suffixes: Iterable[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def _check_format(file: Path) -> None:
    suffix = file.suffix.lower()
    if suffix in _UNSUPPORTED_ARCHIVES:
        raise InputError(f"{file} is compressed; decompress it, or use .zip or .gz")
    if suffix in _UNSUPPORTED_TABLES:
        raise InputError(
            f"{file}: {suffix} files are not read; save the table as CSV, or load it into a pandas "
            "frame for network_from_frames"
        )
