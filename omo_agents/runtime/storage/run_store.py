"""Keeps one run's manifest and checkpoint up to date, and restores the run from them."""

import logging
import math
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

from omo_agents._support.errors import InputError
from omo_agents._support.files import compute_checksum, open_atomic
from omo_agents._support.inputs import record_inputs
from omo_agents._support.timer import pause_timer
from omo_agents.runtime.batch.result import Batch
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.run import Run
from omo_agents.runtime.storage import checkpoint, fingerprint, format_1, format_1_checks
from omo_agents.runtime.storage.manifest import CHECKPOINT_FILE
from omo_agents.runtime.storage.parameters import hash_parameters
from omo_agents.runtime.storage.run_directory import RunDirectory
from omo_agents.runtime.storage.state_checks import check_state

#: The minimum and maximum time between checkpoints.
CHECKPOINT_INTERVAL_SECONDS = (2.0, 9.0)
# Within those limits, checkpoints take this fraction of the run's time.
_CHECKPOINT_TIME_FRACTION = 0.025
# The entries of the manifest that a checkpoint repeats, to tie it to its run.
_IDENTITY_KEYS = ("id", "seed", "horizon", "every")

log = logging.getLogger("omo_agents")


class RunStore:
    """Stores the run of `coordinator` in `directory`, whose lock the caller holds."""

    manifest: dict[str, Any]

    def __init__(self, directory: RunDirectory, coordinator: Coordinator) -> None:
        self.directory, self._coordinator = directory, coordinator
        self._games = [coordinator.game, *coordinator.evaluator.pool]
        self._next_checkpoint_time = perf_counter() + CHECKPOINT_INTERVAL_SECONDS[0]
        self._has_excluded_mutable_values = False
        # This is computed before any learner starts, as that may run a user's code.
        files: set[Path] = set()
        with record_inputs(files):
            samples = fingerprint.sample_behavior(coordinator)
        # These are the data files that a user's map reads when it is evaluated.
        self._file_digests = {
            f"game.{path.name}.<content>": compute_checksum(path)
            for path in sorted(files)
            if path.is_file()
        }
        parameters = self._hash_parameters() | self._file_digests
        self._fingerprint = {"samples": samples, "parameters": parameters}

    def _get_entries(self) -> dict[str, Any]:
        return {"kind": "run"}

    def _hash_parameters(self) -> dict[str, str]:
        return hash_parameters(fingerprint.list_run_parameters(self._coordinator))

    def _get_state(self) -> dict[str, Any]:
        return self._coordinator.get_state()

    def _check_state(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._coordinator)

    def create_run(
        self, entries: Mapping[str, Any], overwrite: bool, inputs: Collection[Path] = ()
    ) -> None:
        """Write the manifest of a run that has not started, with the further `entries`."""
        coordinator = self._coordinator
        self.manifest = {
            "id": uuid.uuid4().hex,
            "scenario": coordinator.game.name,
            "files": [CHECKPOINT_FILE],
            "seed": coordinator.seed,
            "horizon": coordinator.horizon,
            "every": coordinator.evaluator.every,
            **self._get_entries(),
            **entries,
            "learners": fingerprint.describe_learners(coordinator),
            "fingerprint": self._fingerprint,
        }
        self.directory.initialize_run(self.manifest, overwrite, inputs)

    def restore_run(self, manifest: Mapping[str, Any]) -> dict[str, Any] | None:
        """Return the state in the checkpoint of the run with `manifest`, or None if it has none.

        Raises:
            InputError: The game, nature or learners differ from the stored run's, or the
                checkpoint is damaged or belongs to another run.
        """
        self.manifest, coordinator = dict(manifest), self._coordinator
        is_format_1 = any(isinstance(record, str) for record in manifest["learners"])
        if is_format_1:
            change = format_1_checks.find_change(manifest, self._fingerprint, coordinator)
        else:
            change = fingerprint.find_change(manifest["fingerprint"], self._fingerprint)
        if change:
            raise InputError(
                f"{change} since the run in {self.directory.path} began; resume it with the same "
                "game and the same learners, which its run.json lists, or start a new run"
            )
        if is_format_1:
            self.manifest["fingerprint"] = self._fingerprint
            self.manifest["learners"] = fingerprint.describe_learners(coordinator)
        return self._read_checkpoint()

    def update_manifest(self, **entries: Any) -> None:
        self.manifest |= entries
        self.directory.write_manifest(self.manifest)

    def _read_checkpoint(self) -> dict[str, Any] | None:
        if not (path := self.directory.active_path / CHECKPOINT_FILE).exists():
            return None
        fix = "delete it to replay the run from round 1"
        try:
            with pause_timer():
                if self._is_own_checkpoint(path):
                    state = checkpoint.read_tree(path, self._games)
                    if is_format_1 := checkpoint.read_identity(path) is None:
                        state = format_1.upgrade_checkpoint(state, self._coordinator)
                    self._check_state(state)
                    if is_format_1:
                        format_1_checks.check_nature(state, self._coordinator)
                        format_1_checks.check_network(state, self._coordinator)
                    return dict(state)
        except Exception as error:  # The zip and NumPy readers raise a dozen kinds of error.
            raise InputError(f"{path} is damaged or foreign ({error!s:.200}); {fix}") from error
        raise InputError(f"{path} belongs to another run than the run.json beside it; {fix}")

    def _is_own_checkpoint(self, path: Path) -> bool:
        if (identity := checkpoint.read_identity(path)) is None:
            return bool(compute_checksum(path) == self.manifest["id"])
        return identity == self._get_identity()

    def _get_identity(self) -> dict[str, Any]:
        return {key: self.manifest[key] for key in _IDENTITY_KEYS}

    def write_checkpoint_if_due(self) -> None:
        if perf_counter() >= self._next_checkpoint_time:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        start_time, state = perf_counter(), self._get_state()
        try:
            with pause_timer(), self._add_resume_hint():
                self._exclude_mutable_values()
                with open_atomic(self.directory.active_path / CHECKPOINT_FILE) as file:
                    checkpoint.write_tree(file, state, self._games, self._get_identity())
        except checkpoint.NotStorableError as error:
            if self._next_checkpoint_time < math.inf:
                log.warning(
                    "The run's state holds %s, so a resume will replay its rounds. A learner can "
                    "store such an object by defining serialize_state and deserialize_state.",
                    error,
                )
            self._next_checkpoint_time = math.inf
            return
        minimum, maximum = CHECKPOINT_INTERVAL_SECONDS
        interval = (perf_counter() - start_time) / _CHECKPOINT_TIME_FRACTION
        self._next_checkpoint_time = perf_counter() + min(max(interval, minimum), maximum)

    def _exclude_mutable_values(self) -> None:
        """Drop from the fingerprint what the run itself modifies, such as a user's counters."""
        stored = self.manifest["fingerprint"]
        if self._has_excluded_mutable_values or not any("<" in p for p in stored["parameters"]):
            return
        self._has_excluded_mutable_values = True
        current = self._hash_parameters() | self._file_digests
        constant = {p: d for p, d in stored["parameters"].items() if current.get(p) == d}
        if constant != stored["parameters"]:
            self.update_manifest(fingerprint=stored | {"parameters": constant})

    def write_results(self, run: Run | Batch) -> None:
        summary, tables = run.summary(), run.tables()
        with self._add_resume_hint():
            self.directory.write_results(self.manifest, summary, tables)

    @contextmanager
    def _add_resume_hint(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            command = f"omo resume {self.directory.path}"
            raise InputError(f"{error}. Fix that, then run `{command}`") from error
