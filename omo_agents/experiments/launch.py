"""Runs and resumes experiments."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

from omo_agents._support.arrays import as_count
from omo_agents._support.errors import InputError
from omo_agents._support.inputs import record_inputs
from omo_agents._support.timer import get_compute_time
from omo_agents.equilibrium.solve import solve
from omo_agents.experiments.learner_factory import build_learners
from omo_agents.experiments.provenance import build_provenance, restore_loader
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.games.base import Game
from omo_agents.games.nature import Nature
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.batch.replicas import create_batch_coordinator
from omo_agents.runtime.batch.result import Batch
from omo_agents.runtime.batch.round_info import bind_batch_callback
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.executor_config import DEFAULT_QUEUE_TIMEOUT, ExecutorConfig
from omo_agents.runtime.partition import Learners
from omo_agents.runtime.play import (
    Output,
    ProgressCallback,
    continue_run,
    start_run,
)
from omo_agents.runtime.round_info import bind_round_callback
from omo_agents.runtime.run import Run
from omo_agents.runtime.stopping import StoppingCriterion
from omo_agents.runtime.storage.manifest import RESUMABLE_KINDS
from omo_agents.runtime.storage.run_directory import RunDirectory
from omo_agents.runtime.warm_start import Start


def run_experiment(
    loader: ExperimentLoader,
    executor_config: ExecutorConfig,
    output_directory: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    seed_count: int | None = None,
) -> Any:
    """Return the `Run` of `loader`, or with `seed_count` the `Batch` of consecutive seeds."""
    experiment, output = loader.experiment, None
    criterion = StoppingCriterion.from_options(experiment.rounds, experiment.until_gap)
    seed, horizon = experiment.seed, criterion.rounds
    if seed_count is None:
        coordinator = build_coordinator(loader, seed=seed, horizon=horizon)
    elif executor_config.asynchronous or executor_config.schedule is not None:
        raise InputError(
            "a batch is synchronous; omit either --seeds or --asynchronous and --schedule"
        )
    else:
        seeds = range(seed, seed + as_count("--seeds", seed_count))
        coordinator = build_coordinator(loader, seeds=seeds, horizon=horizon)
    if output_directory is not None:
        provenance = build_provenance(loader, RunDirectory(output_directory).path)
        output = Output(output_directory, overwrite, provenance, loader.inputs)
    return start_run(coordinator, criterion, executor_config, output, progress)


def resume(
    folder: str | PathLike[str],
    game: Game | Sequence[Game] | None = None,
    learner: Learners | Sequence[Learners] = None,
    *,
    nature: Nature | None = None,
    start: Start | None = None,
    rounds: int | None = None,
    until_gap: float | None = None,
    ray: bool = False,
    workers: int | None = None,
    address: str | None = None,
    actor_options: Mapping[str, Any] | None = None,
    queue_timeout: float = DEFAULT_QUEUE_TIMEOUT,
    progress: ProgressCallback | None = None,
    on_round: Callable[[Any], object] | None = None,
    allow_code: bool = False,
) -> Run | Batch:
    """Continue a run or a batch from its checkpoint, to the result of an uninterrupted run.

    An asynchronous run continues asynchronously, with the same number of workers.

    Args:
        folder: The run directory, which `out` named.
        game: The run's game. A run that the command started needs none.
        learner: The run's learners, if `game` is given.
        nature: The run's nature, if `game` is given and `play` was given one.
        start: The run's start, likewise.
        rounds: The new total of rounds, which extends a finished run.
        until_gap: The new gap at which to stop. Either of the two replaces the stored criterion.
        ray: Whether to run the learners on Ray actors.
        workers: The number of actors. It implies `ray`.
        address: The address of the Ray cluster to join. It implies `ray`.
        actor_options: As in `play`.
        queue_timeout: As in `play`.
        progress: Called as in `play`.
        on_round: Called as in `play`, for the rounds after the checkpoint.
        allow_code: Whether to execute the Python files that the run directory names.

    Returns:
        The whole run or batch, from round 1. A batch keeps its stored `seeds` and `steps`.

    Raises:
        InputError: The directory is damaged, an input has changed, or it names Python files and
            `allow_code` is false.
        PlayError: As in `play`.
        ClusterError: As in `play`.
    """
    directory = RunDirectory(folder)
    if game is None and (learner is not None or nature is not None or start is not None):
        raise InputError("learner, nature and start apply only with game; pass it too, or none")
    with directory.open_latest_run() as manifest:
        if manifest["kind"] not in RESUMABLE_KINDS:
            raise InputError(f"{directory.path} holds a {manifest['kind']}, and not a run")
        if game is not None:
            build = partial(_create_coordinator, game, learner, nature=nature, start=start)
        elif "experiment" in manifest:
            build = partial(build_coordinator, restore_loader(manifest, directory.path, allow_code))
        else:
            raise InputError(
                f"the run in {directory.path} was begun from Python; resume it there, with "
                "omo_agents.resume(directory, game, learner)"
            )
        names = ("seeds", "steps") if manifest["kind"] == "batch" else ("seed",)
        coordinator = build(**{name: manifest[name] for name in (*names, "horizon", "every")})
        config = ExecutorConfig(ray, workers, address, actor_options, queue_timeout)
        if isinstance(coordinator, BatchCoordinator):
            report_round = bind_batch_callback(on_round, coordinator)
        else:
            report_round = bind_round_callback(on_round, coordinator.evaluator)
        return continue_run(
            coordinator, directory, manifest, rounds, until_gap, config, progress, report_round
        )


def _create_coordinator(game: Any, learner: Any, start: Start | None = None, **options: Any) -> Any:
    """Return a `BatchCoordinator` if `options` has `seeds`, and otherwise a `Coordinator`."""
    if "seeds" not in options:
        return Coordinator(game, learner, start=start, **options)
    return create_batch_coordinator(game, learner, start=start, **options)


def build_coordinator(loader: ExperimentLoader, **options: Any) -> Any:
    start_time = get_compute_time()
    game = loader.build_game()
    learners = build_learners(loader, game.default_learner)
    # A user's map may read its data files when it is first evaluated, which happens here.
    with loader.prefix_errors(), record_inputs(loader.inputs):
        start = solve(game) if loader.experiment.start == "equilibrium" else None
        coordinator = _create_coordinator(game, learners, start, **options)
    coordinator.start_time = start_time
    return coordinator
