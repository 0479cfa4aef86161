"""One task of a sweep: it plays trials, and measures each run."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from omo_agents.experiments.launch import run_experiment
from omo_agents.experiments.learner_factory import build_learners
from omo_agents.experiments.scenario import ExperimentLoader, Resource
from omo_agents.experiments.settings import Experiment
from omo_agents.experiments.sweep_cache import TrialResult
from omo_agents.experiments.sweep_resources import format_error
from omo_agents.experiments.user_code import translate_user_errors
from omo_agents.games.affine import AffineGame
from omo_agents.regret.tracker import get_snapshots_per_decade
from omo_agents.runtime.batch.factory import is_vectorizable
from omo_agents.runtime.batch.play import play_batch
from omo_agents.runtime.batch.tracker import get_snapshot_size
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.executor_config import ExecutorConfig
from omo_agents.runtime.run import Run

_REGRET_CURVES = ("joint_regret", "worst_case_regret", "dynamic_regret")


def run_trials(
    experiments: Sequence[Experiment],
    base: Path,
    resource_keys: Sequence[str],
    *resource_values: Any,
) -> list[TrialResult]:
    """Return the result of each experiment, or [] if several cannot be played as a batch.

    Args:
        experiments: Experiments that differ only in their seed and their constant step size.
        base: The directory at which relative paths start.
        resource_keys: The keys of the files that the experiments refer to.
        resource_values: The loaded object or its pickle for each key, or None to load it here.
    """
    resources = {
        key: Resource(pickle.loads(value) if isinstance(value, bytes) else value, set())
        for key, value in zip(resource_keys, resource_values, strict=True)
        if value is not None
    }
    loaders = [ExperimentLoader(e, base, resources=resources) for e in experiments]
    if len(loaders) == 1:
        return [_run_trial(loaders[0])]
    try:
        return _run_batch(loaders)
    except Exception:  # Run singly, only the trials that cause the error fail.
        return []


def _run_batch(loaders: Sequence[ExperimentLoader]) -> list[TrialResult]:
    game, experiment = loaders[0].build_game(), loaders[0].experiment
    # Other games gain less from a batch than from running on several workers.
    if experiment.start or not isinstance(game, AffineGame):
        return []
    learners = [build_learners(loader, game.default_learner) for loader in loaders]
    template = Coordinator(game, learners[0])
    is_stackable = all(group.learner.stackable for group in template.learner_groups)
    if not (is_stackable and is_vectorizable(template.evaluator)):
        return []
    seeds, results = [loader.experiment.seed for loader in loaders], []
    sums_size, batch_size = (len(template.evaluator.pool) + 1) * game.space.dimension, len(loaders)
    # A large batch records fewer rounds than a single run, and its curves would not line up.
    density = get_snapshots_per_decade(sums_size)
    while get_snapshots_per_decade(get_snapshot_size(sums_size, batch_size)) != density:
        batch_size //= 2
    for start in range(0, len(loaders), batch_size):
        part = slice(start, start + batch_size)
        batch = play_batch(
            game, learners[part], experiment.rounds, seeds[part], until_gap=experiment.until_gap
        )
        results += [measure_run(batch.get_run(index)) for index in range(len(batch))]
    return results


def _run_trial(loader: ExperimentLoader) -> TrialResult:
    try:
        with translate_user_errors():
            return measure_run(run_experiment(loader, ExecutorConfig()))
    except Exception as error:
        return create_failure(format_error(error))


def measure_run(run: Run) -> TrialResult:
    """Return the curves and final metrics of `run`."""
    summary, columns = run.summary(), run.analysis.columns
    curve = {"round": run.kept_rounds, "error": run.errors}
    curve |= {name: np.asarray(columns[name]).tolist() for name in _REGRET_CURVES}
    metrics = {
        "own_regret": float(run.analysis.own_regret.values.max()),
        "average_error": run.average_residual,
    }
    entries = {name: summary[name] for name in ("verdict", "rounds", "seconds")}
    return {"status": "done", "message": "", **entries, "curve": curve, "metrics": metrics}


def create_failure(message: str) -> TrialResult:
    return {"status": "failed", "message": message}
