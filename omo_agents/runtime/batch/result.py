"""The result of a batch."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents._support.timer import get_compute_time
from omo_agents.games.tables import build_dataframe
from omo_agents.regret.verdict import Verdict
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.batch.labels import label_settings
from omo_agents.runtime.run import Run
from omo_agents.runtime.stopping import StoppingCriterion

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


_REGRET_KEYS = ("joint_regret", "worst_case_regret", "bound")


class Batch:
    """The result of `play_batch`. Values that need a solver are computed on first use.

    Args:
        coordinator: The finished batch.
        criterion: The criterion that stopped it.

    Attributes:
        seeds: The seed of each replica. `len(batch)` is their number.
        seconds: The computing time of the play.
    """

    def __init__(self, coordinator: BatchCoordinator, criterion: StoppingCriterion) -> None:
        self._coordinator, self._criterion = coordinator, criterion
        self._evaluator = coordinator.stacked_evaluator
        self.seeds, self.seconds = (
            list(coordinator.seeds),
            get_compute_time() - coordinator.start_time,
        )

    def __len__(self) -> int:
        return len(self.seeds)

    def get_run(self, index: int) -> Run:
        """Return one replica, as `play` would have returned it.

        Args:
            index: The replica's index in `seeds`. A negative index counts from the end.

        Raises:
            InputError: `index` is out of range.
        """
        if not isinstance(index, Integral) or not -len(self) <= index < len(self):
            raise InputError(f"index must be an integer from 0 to {len(self) - 1}, got {index!r}")
        run = self._criterion.build_result(self._coordinator.load_replica(index % len(self)))
        run.seconds = self.seconds / len(self)
        return run

    def _map_runs[Value](self, function: Callable[[Run], Value]) -> list[Value]:
        # Runs are not kept, since their snapshot objects take more memory than the batch's arrays.
        return [function(self.get_run(index)) for index in range(len(self))]

    @cached_property
    def x(self) -> Floats:
        """The last play, with a row for each replica."""
        if self._evaluator:
            return self._evaluator.x.copy()
        return np.array(self._map_runs(lambda run: run.x))

    @cached_property
    def residual(self) -> Floats:
        """Each replica's last distance from equilibrium. On a road network, its relative gap."""
        if self._evaluator:
            return self._evaluator.compute_errors()
        return np.array(self._map_runs(lambda run: run.residual))

    @cached_property
    def regret(self) -> Floats:
        """Each replica's joint regret."""
        if self._evaluator:
            return self._evaluator.compute_regrets()
        return np.array(self._map_runs(lambda run: run.regret))

    @cached_property
    def _summaries(self) -> list[dict[str, Any]]:
        return self._map_runs(lambda run: run.summary() | {"verdict": run.verdict})

    @property
    def verdicts(self) -> list[Verdict]:
        """Each replica's verdict."""
        return [summary["verdict"] for summary in self._summaries]

    @property
    def verdict_counts(self) -> dict[str, int]:
        """The number of replicas with each verdict that occurs, most frequent first."""
        return dict(Counter(map(str, self.verdicts)).most_common())

    @cached_property
    def _settings(self) -> list[str]:
        return label_settings(self._coordinator.templates)

    @cached_property
    def table(self) -> DataFrame:
        """A row for each replica, with its setting, seed, final values and verdict."""
        first = self._summaries[0]
        names = ["seed", "rounds", self._error_name, *_REGRET_KEYS, "reached"]
        columns = {n: [s[n] for s in self._summaries] for n in names if n in first}
        labels = {"replica": range(len(self)), "setting": self._settings}
        return build_dataframe(labels | columns | {"verdict": list(map(str, self.verdicts))})

    @cached_property
    def means(self) -> DataFrame:
        """The mean of each numeric column of `table` for each setting, with its 95% interval."""
        from omo_agents.reporting.intervals import compute_intervals

        names = ["rounds"] * ("reached" in self.table) + [self._error_name, *_REGRET_KEYS]
        return compute_intervals(self.table.melt("setting", names, "metric", "value"))

    @cached_property
    def curves(self) -> DataFrame:
        """The mean of each column of `run.table`, with its 95% confidence interval.

        The columns are `setting`, `round`, `metric`, `runs`, `mean`, `low` and `high`. The mean is
        over the replicas that have the same game and learner, and that kept the round.
        """
        from omo_agents.reporting.intervals import summarize_curves

        return summarize_curves(self._settings, self._map_runs(lambda run: run.table))

    @property
    def _error_name(self) -> str:
        return self._coordinator.game.error_name

    def tables(self) -> dict[str, DataFrame]:
        """Return `means`, `table` and `curves`, by the names of their CSV files."""
        return {"means": self.means, "replicas": self.table, "curves": self.curves}

    def summary(self) -> dict[str, Any]:
        """Return the main results, as `omo run --seeds N --json` prints them."""
        return dict(self._summary)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        start_time, summaries = get_compute_time(), self._summaries
        first, notes = summaries[0], [*self._coordinator.game.notes]
        if len(self) > 1 and len(set(self._settings)) == 1 and (self.x == self.x[0]).all():
            notes.append(
                "All replicas ended at the same point. Seeds matter only with noise, a random "
                "nature or random feedback."
            )
        means = {
            f"mean_{name}": float(np.mean([summary[name] for summary in summaries]))
            for name in (self._error_name, *_REGRET_KEYS)
        }
        has_theorem = all(summary["bound_kind"] == "theorem" for summary in summaries)
        return {
            "kind": "batch",
            "scenario": first["scenario"],
            "learner": ", ".join(dict.fromkeys(summary["learner"] for summary in summaries)),
            "players": first["players"],
            "replicas": len(self),
            "rounds": max(summary["rounds"] for summary in summaries),
            **means,
            "bound_kind": "theorem" if has_theorem else "yardstick",
            "verdicts": self.verdict_counts,
            **({"reached": all(s["reached"] for s in summaries)} if "reached" in first else {}),
            "notes": notes,
            "seconds": self.seconds + get_compute_time() - start_time,
        }

    def plot(self) -> Figure:
        """Return the mean curves with their confidence bands, as one Matplotlib figure."""
        from omo_agents.reporting.plots import plot_report

        return plot_report(self.summary(), self.tables())

    def __repr__(self) -> str:
        coordinator = self._coordinator
        return (
            f"<batch of {coordinator.game.name}: {len(self):,} replicas, {coordinator.round:,} "
            f"rounds, mean joint regret {self.regret.mean():.6g}>"
        )

    def _repr_html_(self) -> str:
        from omo_agents.reporting.page import render_fragment

        return render_fragment(self.summary(), self.tables())
