"""Plays a run from start to finish, and resumes one from its run directory."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, cast

from omo_agents._support.errors import InputError, PlayError
from omo_agents.games.base import Game
from omo_agents.games.nature import Nature
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.batch.replicas import check_memory
from omo_agents.runtime.batch.result import Batch
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.executor_config import DEFAULT_QUEUE_TIMEOUT, ExecutorConfig
from omo_agents.runtime.partition import Learners
from omo_agents.runtime.round_info import RoundCallback, bind_round_callback
from omo_agents.runtime.run import Run
from omo_agents.runtime.schedule import ScheduleLike
from omo_agents.runtime.stopping import StoppingCriterion
from omo_agents.runtime.warm_start import Start

if TYPE_CHECKING:
    from omo_agents.runtime.storage.run_directory import RunDirectory
    from omo_agents.runtime.storage.run_store import RunStore

#: Called about ten times a second with the coordinator and the maximum round count.
type ProgressCallback = Callable[[Any, int], None]

_PROGRESS_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class Output:
    """Where a run is stored.

    Attributes:
        path: The output directory.
        overwrite: Whether to replace an earlier result there.
        provenance: The manifest entries from which a resume rebuilds the game.
        inputs: The files and directories that the run reads, which are never written to.
    """

    path: str | PathLike[str]
    overwrite: bool = False
    provenance: Mapping[str, Any] = field(default_factory=dict)
    inputs: Collection[Path] = ()


def play(
    game: Game,
    learner: Learners = None,
    rounds: int | None = None,
    seed: int = 0,
    *,
    nature: Nature | None = None,
    start: Start | None = None,
    until_gap: float | None = None,
    every: int | None = None,
    ray: bool = False,
    workers: int | None = None,
    address: str | None = None,
    actor_options: Mapping[str, Any] | None = None,
    queue_timeout: float = DEFAULT_QUEUE_TIMEOUT,
    asynchronous: bool = False,
    max_staleness: int | None = None,
    schedule: ScheduleLike | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    on_round: RoundCallback | None = None,
) -> Run:
    """Let the players of `game` learn, each from its own feedback, and measure their regret.

    Args:
        game: The game to play.
        learner: A learner or its name; or a dict with one for each player, where "*" stands for
            the others. The default is `omomd`, and `adaweight` on road networks.
        rounds: The number of rounds: 1,000 by default, or at most 100,000 with `until_gap`.
        seed: The seed of nature's and every player's random streams.
        nature: Selects each round's game, instead of the game's own nature.
        start: An earlier equilibrium or run, or off roads a point, at which the learners begin.
            They take its strategies, and not the earlier learners' step sizes.
        until_gap: Stop once the last play's gap or residual is this small, both in the game's
            units and relative to its magnitudes. See `run.reached`.
        every: The interval between the rows of `run.table`, in rounds. By default the rows are
            spaced logarithmically.
        ray: Whether to run the learners on Ray actors. The results are the same.
        workers: The number of actors. It implies `ray`.
        address: The address of the Ray cluster to join. It implies `ray`. With `ray` alone, the
            default is the environment variable `RAY_ADDRESS`, or else a private cluster.
        actor_options: Ray's options for each actor, such as `{"num_gpus": 1}`. An actor has one
            thread for each of its `num_cpus`. It implies `ray`.
        queue_timeout: The maximum time to wait for the actors' resources, in seconds.
        asynchronous: Whether to play each actor's latest strategy, instead of waiting for all
            actors in every round. It implies `ray`, and the result depends on timing.
        max_staleness: With `asynchronous`, the maximum number of consecutive rounds that reuse an
            actor's strategy before the run waits for it. The default is 100.
        schedule: The `run.schedule` or schedule.csv of an asynchronous run. With that run's other
            arguments, it reproduces the run bit for bit, without Ray.
        out: The output directory for checkpoints, tables and the report.
        overwrite: Whether to replace an earlier result in `out`.
        progress: Called about ten times a second with the `Coordinator` and the maximum round
            count.
        on_round: Called after every round with a `RoundInfo`.

    Returns:
        The plays, their regret and the verdict.

    Raises:
        InputError: An argument is invalid, or `out` cannot be written.
        PlayError: A learner raised an exception, or played a point that is not finite or lies
            outside its set.
        ClusterError: Ray could not start or keep the actors.

    >>> import omo_agents as omo
    >>> run = play(omo.load("mln-example-1"), "optimistic", until_gap=1e-6)
    >>> run.reached, str(run.verdict)
    (True, 'holds')
    """
    criterion = StoppingCriterion.from_options(rounds, until_gap)
    coordinator = Coordinator(
        game, learner, nature=nature, seed=seed, horizon=criterion.rounds, every=every, start=start
    )
    output = None if out is None else Output(out, overwrite)
    config = ExecutorConfig(
        ray, workers, address, actor_options, queue_timeout, asynchronous, max_staleness, schedule
    )
    report_round = bind_round_callback(on_round, coordinator.evaluator)
    return cast(Run, start_run(coordinator, criterion, config, output, progress, report_round))


def start_run(
    coordinator: Coordinator | BatchCoordinator,
    criterion: StoppingCriterion,
    executor_config: ExecutorConfig,
    output: Output | None,
    progress: ProgressCallback | None,
    report_round: Callable[[], object] | None = None,
) -> Run | Batch:
    """Play from round 1, and call `report_round` after every round."""
    if output is None:
        with executor_config.attach_executor(coordinator):
            return _run_until_stopped(coordinator, criterion, None, progress, report_round)
    from omo_agents.runtime.storage.run_directory import RunDirectory

    directory = RunDirectory(output.path)
    directory.check_directory_unused(output.overwrite, output.inputs)
    store = _create_store(directory, coordinator)
    # The directory is created last, so that a run that cannot start leaves nothing behind.
    with executor_config.attach_executor(coordinator), directory.acquire_lock():
        entries = {**asdict(criterion), **executor_config.get_manifest_entries()}
        store.create_run({**entries, **output.provenance}, output.overwrite, output.inputs)
        try:
            return _run_until_stopped(coordinator, criterion, store, progress, report_round)
        except PlayError:
            directory.discard_pending_run()
            raise


def continue_run(
    coordinator: Coordinator | BatchCoordinator,
    directory: RunDirectory,
    manifest: Mapping[str, Any],
    rounds: int | None,
    until_gap: float | None,
    executor_config: ExecutorConfig,
    progress: ProgressCallback | None,
    report_round: Callable[[], object] | None = None,
) -> Run | Batch:
    """Continue the run of `manifest` with a new `coordinator`, in the locked `directory`."""

    store = _create_store(directory, coordinator)
    state = store.restore_run(manifest)
    completed_count = 0
    if state:
        completed_count = (
            state["round_count"] if "round_count" in state else state["regret_sums"].round_count
        )
    criterion = StoppingCriterion(manifest["rounds"], manifest["until_gap"])
    if rounds is not None or until_gap is not None:
        criterion = StoppingCriterion.from_options(rounds, until_gap)
        if rounds is None:
            criterion = replace(criterion, rounds=criterion.rounds + completed_count)
    if criterion.rounds < completed_count:
        raise InputError(
            f"{directory.path} has already played {completed_count:,} rounds; rounds is the new "
            f"total, got {criterion.rounds:,}"
        )
    if isinstance(coordinator, BatchCoordinator):
        check_memory(coordinator.templates, criterion.rounds)
    if state is None:
        executor_config = executor_config.with_manifest_entries(manifest)
    with executor_config.attach_executor(coordinator, state):
        store.update_manifest(**asdict(criterion))
        return _run_until_stopped(coordinator, criterion, store, progress, report_round)


def _create_store(directory: RunDirectory, coordinator: Coordinator | BatchCoordinator) -> RunStore:
    from omo_agents.runtime.storage.batch_store import BatchStore
    from omo_agents.runtime.storage.run_store import RunStore

    if isinstance(coordinator, BatchCoordinator):
        return BatchStore(directory, coordinator)
    return RunStore(directory, coordinator)


def _run_until_stopped(
    coordinator: Coordinator | BatchCoordinator,
    criterion: StoppingCriterion,
    store: RunStore | None,
    progress: ProgressCallback | None,
    report_round: Callable[[], object] | None,
) -> Run | Batch:
    next_report_time = 0.0
    if isinstance(coordinator, BatchCoordinator):
        is_finished = partial(coordinator.is_finished, criterion)
    else:
        is_finished = partial(criterion.is_met, coordinator)
    while not is_finished():
        coordinator.step()
        if report_round:
            report_round()
        if perf_counter() >= next_report_time:
            if store:
                store.write_checkpoint_if_due()
            if progress:
                progress(coordinator, criterion.rounds)
            next_report_time = perf_counter() + _PROGRESS_INTERVAL_SECONDS
    if store:
        store.write_checkpoint()
    if progress:
        progress(coordinator, coordinator.round)
    if isinstance(coordinator, BatchCoordinator):
        result: Run | Batch = Batch(coordinator, criterion)
    else:
        result = criterion.build_result(coordinator)
    if store:
        store.write_results(result)
    return result
