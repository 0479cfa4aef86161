"""Plays many replicas of a run at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, cast

from omo_agents.games.base import Game
from omo_agents.games.nature import Nature
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.batch.replicas import Seeds, create_batch_coordinator
from omo_agents.runtime.batch.result import Batch
from omo_agents.runtime.batch.round_info import BatchRoundInfo, bind_batch_callback
from omo_agents.runtime.executor_config import DEFAULT_QUEUE_TIMEOUT, ExecutorConfig
from omo_agents.runtime.partition import Learners
from omo_agents.runtime.play import Output, start_run
from omo_agents.runtime.stopping import StoppingCriterion
from omo_agents.runtime.warm_start import Start


def play_batch(
    game: Game | Sequence[Game],
    learner: Learners | Sequence[Learners] = None,
    rounds: int | None = None,
    seeds: Seeds = None,
    *,
    steps: Iterable[float] | None = None,
    nature: Nature | None = None,
    start: Start | None = None,
    until_gap: float | None = None,
    every: int | None = None,
    ray: bool = False,
    workers: int | None = None,
    address: str | None = None,
    actor_options: Mapping[str, Any] | None = None,
    queue_timeout: float = DEFAULT_QUEUE_TIMEOUT,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Callable[[BatchCoordinator, int], None] | None = None,
    on_round: Callable[[BatchRoundInfo], object] | None = None,
) -> Batch:
    """Play many replicas of a run at once. Each equals the result of `play`, up to rounding.

    `game`, `learner`, `seeds` and `steps` may each list one value for every replica. The lists
    must have the same length, and a single value applies to all replicas.

    Args:
        game: The game, or a list of games with the same players.
        learner: As in `play`, or a list of such values.
        rounds: As in `play`.
        seeds: The seeds, or their number N for 0 to N − 1. The default is seed 0.
        steps: Constant step sizes, which replace the step of `learner`.
        nature: As in `play`.
        start: As in `play`. All replicas begin there.
        until_gap: As in `play`. Each replica stops on its own.
        every: As in `play`.
        ray: Whether to run the learners on Ray actors. An actor holds its players of all replicas.
        workers: As in `play`.
        address: As in `play`.
        actor_options: As in `play`.
        queue_timeout: As in `play`.
        out: The output directory for checkpoints, tables and the report. See `resume`.
        overwrite: As in `play`.
        progress: As in `play`. Its first argument has the attribute `round`.
        on_round: Called after every round with a `BatchRoundInfo`.

    Returns:
        Every replica's last play, regret and verdict, and the mean curves.

    Raises:
        InputError: An argument is invalid, or the batch would need more than 8 GB.
        PlayError: As in `play`, for any replica.
        ClusterError: As in `play`.

    >>> import omo_agents as omo
    >>> batch = play_batch(omo.load("mln"), rounds=200, seeds=range(20), nature=omo.Noise(1.0))
    >>> batch.x.shape, batch.get_run(7).seed
    ((20, 36), 7)
    """
    criterion = StoppingCriterion.from_options(rounds, until_gap)
    config = ExecutorConfig(ray, workers, address, actor_options, queue_timeout)
    coordinator = create_batch_coordinator(
        game,
        learner,
        seeds,
        steps,
        nature=nature,
        start=start,
        horizon=criterion.rounds,
        every=every,
    )
    output = None if out is None else Output(out, overwrite)
    report_round = bind_batch_callback(on_round, coordinator)
    return cast(Batch, start_run(coordinator, criterion, config, output, progress, report_round))
