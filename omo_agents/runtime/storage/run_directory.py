"""An output directory, in which only the files that an earlier result owns are ever replaced.

Results are written to a temporary directory, which is renamed once it is complete and then emptied
into the output directory. The next command finishes a commit that a crash interrupted.
"""

import logging
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from omo_agents._support.errors import InputError
from omo_agents._support.files import read_json
from omo_agents._support.timer import pause_timer
from omo_agents.runtime.storage.manifest import (
    CHECKPOINT_FILE,
    MANIFEST_FILE,
    RESUMABLE_KINDS,
    SUMMARY_FILE,
    TRIAL_DIRECTORY,
    read_manifest,
    write_manifest,
)

# A run that will replace an earlier result keeps its manifest and checkpoint in `_PENDING`.
_PENDING, _TEMPORARY, _COMMITTING = ".pending", ".temporary", ".committing"
_RESULT_NAMES = (CHECKPOINT_FILE, SUMMARY_FILE, "report.html", TRIAL_DIRECTORY)
_TABLE_SUFFIXES = (".csv", ".tsv", ".tntp", ".omx")
_TRIAL_PATTERN = "[0-9a-f]" * 20 + ".json"

log = logging.getLogger("omo_agents")


class RunDirectory:
    """The output directory at `path`.

    Attributes:
        path: The directory.
        active_path: The directory of the current manifest and checkpoint. It differs from `path`
            while an earlier result waits to be replaced.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        if not isinstance(path, str | PathLike):
            raise InputError(f"the output directory must be a path, got {path!r:.60}")
        self.path = self.active_path = Path(path)

    def check_directory_unused(self, overwrite: bool, inputs: Collection[Path] = ()) -> None:
        """Raise `InputError` if a new result would destroy something, or one of `inputs`."""
        manifest = self._check_safe(inputs)
        if manifest and not overwrite:
            hint = f"continue it with `omo resume {self.path}`, "
            raise InputError(
                f"{self.path} already holds a {manifest['kind']}; choose another directory, "
                f"{hint if manifest['kind'] in RESUMABLE_KINDS else ''}or replace it with "
                "--overwrite"
            )

    def check_result_kind(self, kind: str, inputs: Collection[Path] = ()) -> list[str]:
        """Return the files of an earlier result of this `kind`, and refuse any other result."""
        manifest = self._check_safe(inputs)
        if manifest and manifest["kind"] != kind:
            raise InputError(
                f"{self.path} holds a {manifest['kind']}, not a {kind}; choose another directory"
            )
        return list(manifest.get("files", ()))

    def _check_safe(self, inputs: Collection[Path]) -> dict[str, Any]:
        """Return the earlier manifest, or {}, unless writing here would damage the user's files."""
        if not self.path.exists():
            return {}
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file; choose a directory for the results")
        manifest = self._read_committed_manifest()
        owned_names = {MANIFEST_FILE, *manifest.get("files", ())}
        path = self.path / SUMMARY_FILE
        if path.name in owned_names and path.exists() and not isinstance(read_json(path), dict):
            raise InputError(f"{path} is damaged: it is not a JSON object; delete it")
        targets = {self.path.resolve(), *((self.path / name).resolve() for name in owned_names)}
        if conflicts := sorted(path for path in inputs if path.resolve() in targets):
            raise InputError(
                f"{conflicts[0]} is an input, which results in {self.path} would replace or "
                "make unreadable; choose another directory"
            )
        with _translate_os_errors(self.path):
            others = sorted(p for p in self.path.iterdir() if p.name not in owned_names)
        tables = [path for path in others if path.suffix.lower() in _TABLE_SUFFIXES]
        conflicts = [path for path in others if path.name in _RESULT_NAMES]
        conflicts += _find_network_files(self.path, others) if manifest or not tables else tables
        if conflicts:
            raise InputError(
                f"{self.path} holds {conflicts[0].name}, which the results might replace or make "
                "unreadable; choose another directory"
            )
        return manifest

    def _read_committed_manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST_FILE
        return read_manifest(path) if path.exists() else {}

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory, and keep other processes from writing to it."""
        with _translate_os_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / ".lock").acquire(timeout=0)
            except Timeout:
                raise InputError(
                    f"output directory {self.path} is locked by another run ({self.path}/.lock); "
                    "wait for that run to exit, or use another directory"
                ) from None
        with lock:
            for name in (_PENDING, _TEMPORARY, _COMMITTING, TRIAL_DIRECTORY):
                if (self.path / name).is_symlink():
                    raise InputError(f"{self.path / name} is a symbolic link; remove it")
            self._finish_commit()
            yield

    def initialize_run(
        self, manifest: Mapping[str, Any], overwrite: bool, inputs: Collection[Path] = ()
    ) -> None:
        """Start a new result. An earlier one stays in place until `write_results` succeeds."""
        self.check_directory_unused(overwrite, inputs)
        self.active_path = self.path
        if (self.path / MANIFEST_FILE).exists():
            self.active_path = self._create_empty(_PENDING)
        self.write_manifest(manifest)

    @contextmanager
    def open_latest_run(self) -> Iterator[dict[str, Any]]:
        """Lock the directory and yield its manifest, or that of an interrupted replacement."""
        if not (self.path / _COMMITTING).is_dir():
            self.read_manifest()
        with self.acquire_lock():
            if (self.path / _PENDING / MANIFEST_FILE).exists():
                self.active_path = self.path / _PENDING
                log.info("Continuing the run in %s, which --overwrite started.", self.active_path)
            yield self.read_manifest()

    def discard_pending_run(self) -> None:
        """Delete a failed replacement, so that the earlier result is the active one again."""
        shutil.rmtree(self.path / _PENDING, ignore_errors=True)
        self.active_path = self.path

    def read_manifest(self) -> dict[str, Any]:
        if not (path := self.active_path / MANIFEST_FILE).exists():
            raise InputError(f"{self.path} is not a run directory: it has no {MANIFEST_FILE}")
        return read_manifest(path)

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        write_manifest(self.active_path / MANIFEST_FILE, manifest)

    def write_results(
        self,
        manifest: Mapping[str, Any],
        summary: Mapping[str, Any],
        tables: Mapping[str, Any],
        attachments: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the tables, report, summary and manifest, and delete the files they supersede.

        The caller holds the lock. The checkpoint and trials that `manifest` owns are kept.
        """
        with pause_timer():
            from omo_agents.reporting.results import write_results

            temporary = self._create_empty(_TEMPORARY)
            try:
                write_results(temporary, summary, tables, attachments)
                self._write_new_manifest(temporary, manifest)
                with _translate_os_errors(self.path):
                    temporary.rename(self.path / _COMMITTING)
            finally:
                shutil.rmtree(temporary, ignore_errors=True)
            self._finish_commit()

    def _write_new_manifest(self, temporary: Path, manifest: Mapping[str, Any]) -> None:
        names = sorted(path.name for path in temporary.iterdir())
        retained = {CHECKPOINT_FILE, TRIAL_DIRECTORY}.intersection(manifest.get("files", ()))
        owned_names = self._read_committed_manifest().get("files", ())
        for name in names:
            if name not in owned_names and (self.path / name).exists(follow_symlinks=False):
                raise InputError(
                    f"{self.path / name} is not part of the earlier result, and the new result "
                    "would replace it; move it elsewhere"
                )
        write_manifest(
            temporary / MANIFEST_FILE, {**manifest, "files": sorted({*retained, *names})}
        )

    def _finish_commit(self) -> None:
        """Move a complete result into the directory. Repeating this after a crash is safe."""
        if not (committing := self.path / _COMMITTING).is_dir():
            return
        with _translate_os_errors(self.path):
            if (manifest_path := committing / MANIFEST_FILE).exists():
                self._switch_manifest(manifest_path)
            for path in sorted(committing.iterdir(), key=lambda path: path.name == SUMMARY_FILE):
                path.replace(self.path / path.name)
            committing.rmdir()
        self.discard_pending_run()

    def _switch_manifest(self, path: Path) -> None:
        """Delete the files of the earlier result, and make the manifest at `path` current."""
        old, new = self._read_committed_manifest(), read_manifest(path)
        is_same_run = old.get("id") == new.get("id") and old.get("kind") == new["kind"]
        retained = (CHECKPOINT_FILE, TRIAL_DIRECTORY) if is_same_run else ()
        pending = self.path / _PENDING / CHECKPOINT_FILE
        if pending.exists() and not is_same_run and CHECKPOINT_FILE in new["files"]:
            pending.replace(path.with_name(CHECKPOINT_FILE))
        for name in sorted(old.get("files", ()), key=lambda name: name != SUMMARY_FILE):
            if name not in retained:
                _delete_owned(self.path / name)
        path.replace(self.path / MANIFEST_FILE)

    def _create_empty(self, name: str) -> Path:
        with _translate_os_errors(self.path):
            shutil.rmtree(self.path / name, ignore_errors=True)
            (self.path / name).mkdir()
        return self.path / name

    def save_result(
        self,
        manifest: Mapping[str, Any],
        summary: Mapping[str, Any],
        tables: Mapping[str, Any],
        overwrite: bool,
        inputs: Collection[Path] = (),
        attachments: Mapping[str, Any] | None = None,
    ) -> None:
        """Lock and check the directory, and write a result that has no checkpoint."""
        with self.acquire_lock():
            self.check_directory_unused(overwrite, inputs)
            self.write_results(manifest, summary, tables, attachments)


def _delete_owned(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif path.name == TRIAL_DIRECTORY:
        for trial_path in path.glob(_TRIAL_PATTERN):
            trial_path.unlink()
        with suppress(OSError):  # The user has added files of their own.
            path.rmdir()


def _find_network_files(directory: Path, candidates: list[Path]) -> list[Path]:
    """Return the links file of `directory` if it is a network's and among `candidates`."""
    if not any(path.suffix.lower() in (*_TABLE_SUFFIXES, ".txt") for path in candidates):
        return []
    from omo_agents.roads.readers.discovery import NetworkDirectory

    try:
        files = NetworkDirectory(directory, {}, [])
        links_path = files.require_file("links")
        files.require_file("demand")
    except InputError:
        return []
    return [links_path] if links_path in candidates else []


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None
