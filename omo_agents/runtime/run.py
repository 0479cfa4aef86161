"""The result of a run."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from omo_agents._support.arrays import Bools, Floats, as_count
from omo_agents._support.timer import get_compute_time
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.games.tables import build_dataframe, select_table_game
from omo_agents.learners.base import State
from omo_agents.learners.feedback import FeedbackWrapper
from omo_agents.learners.registry import get_learner_name
from omo_agents.regret.analysis import Analysis, ComparatorLike
from omo_agents.regret.projected_dynamics import DEFAULT_REST_RATIO, loss_infinity
from omo_agents.regret.tracker import Snapshot
from omo_agents.regret.verdict import RunTraits, Verdict, is_worst_case_distinct
from omo_agents.reporting.contents import add_map_tables, build_travel_metrics
from omo_agents.roads.lookup import get_network
from omo_agents.runtime.evaluator import RoundEvaluator
from omo_agents.runtime.group import LearnerGroup
from omo_agents.runtime.partition import Learners, compute_divergences
from omo_agents.runtime.schedule import build_schedule_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from omo_agents.roads.game import RoadGame, TrafficGame
    from omo_agents.roads.recommender import Recommender


class Run:
    """The result of `play`. Values that need a solver are computed on first use.

    Args:
        evaluator: The evaluator that played the rounds.
        snapshots: Its snapshots, the last of which is of the last round.
        learner: The `learner` argument of the run.
        groups: The unpartitioned learner groups.
        horizon: The run length that the learners were told.
        seconds: The computing time of the run.

    Attributes:
        game, nature, learner, seed, horizon: The arguments of the run.
        evaluation_game: The game on which errors are measured: nature's mean, if it has one.
        rounds: The number of rounds played.
        queries: The number of evaluations of F. An extrapolation step adds one to each round.
        x: The last play. On a road network, the link flows.
        average: The mean of all plays.
        residual, gap: The last play's distance from equilibrium, under both names.
        reached: Whether `until_gap` was reached, or None if it was not given.
        kept_rounds: The rounds that have a row in `table`.
        errors: The residual in each of `kept_rounds`.
        seconds: The computing time of the run.
        learner_states: Each player's `State` after the last round, by name. A feedback wrapper
            keeps its learner's state in the field `inner`.
        schedule: For an asynchronous run, whether each worker received feedback, by round, query
            and worker. Otherwise None. `play(..., schedule=run.schedule)` reproduces the run.
    """

    reached: bool | None = None
    #: With `track="all"`, computes the regrets of each player's pairs.
    compute_pair_regrets: Callable[[], list[Floats]] | None = None
    learner_states: Mapping[str, State]
    schedule: Bools | None = None

    def __init__(
        self,
        evaluator: RoundEvaluator,
        snapshots: Sequence[Snapshot],
        learner: Learners,
        groups: Sequence[LearnerGroup],
        horizon: int,
        seconds: float,
    ) -> None:
        self.game, self.nature, self.learner = evaluator.initial_game, evaluator.nature, learner
        self.seed, self.horizon, self.seconds = evaluator.seed, horizon, seconds
        self.rounds = evaluator.round
        learners = [group.learner for group in groups]
        self.queries = self.rounds * (1 + any(rule.has_extrapolation_step for rule in learners))
        self.x, self.average = snapshots[-1].x, snapshots[-1].sums.mean_iterate
        self.gap = self.residual = snapshots[-1].error
        self.kept_rounds = [snapshot.sums.round_count for snapshot in snapshots]
        self.errors = [snapshot.error for snapshot in snapshots]
        self._played_game, self._strategies = evaluator.played_game, evaluator.strategies
        self._snapshots, self._pool, self._groups = snapshots, evaluator.pool, groups
        self.evaluation_game = evaluator.get_evaluation_game()
        self._cumulative_costs = evaluator.regret_tracker.cumulative_costs
        self._build_analysis = partial(
            Analysis,
            evaluator.regret_tracker.copy_tracker(),
            snapshots,
            evaluator.mean_game,
            compute_divergences=partial(_compute_divergences, self.game, groups),
        )

    @cached_property
    def analysis(self) -> Analysis:
        """Every regret measure, against the best fixed strategy in hindsight."""
        return self.against("best")

    def against(self, comparator: ComparatorLike) -> Analysis:
        """Measure regret against another comparator.

        Args:
            comparator: "worst-case", "averaged", or a point of the strategy set.

        Returns:
            Every regret measure, against `comparator`.

        Raises:
            InputError: `comparator` is none of these.
        """
        rules = [group.rule for group in self._groups]
        traits = RunTraits(
            is_no_regret=all(rule.is_no_regret for rule in rules),
            has_constant_step=any(rule.has_constant_step(self.rounds) for rule in rules),
            has_imperfect_feedback=any(isinstance(rule, FeedbackWrapper) for rule in rules),
            has_reached_gap=bool(self.reached),
        )
        return self._build_analysis(comparator, traits=traits)

    @property
    def regret(self) -> float:
        """Joint regret, summed over the rounds."""
        return self.analysis.regret_n

    @property
    def worst_case_regret(self) -> float:
        """The maximum of joint regret over all fixed strategies. Use it in zero-sum games."""
        return self.analysis.worst_case_regret

    @property
    def bound(self) -> float:
        """The bound that the verdict compares `regret` with."""
        return self.analysis.bound

    @property
    def verdict(self) -> Verdict:
        """Whether the run shows sublinear joint regret, with the reasons."""
        return self.analysis.verdict

    @cached_property
    def own_regret(self) -> dict[str, float]:
        """Each player's regret. `analysis.own_regret.kind` says whether it is exact.

        With `track="all"`, each O/D pair's regret.
        """
        if self.compute_pair_regrets:
            return cast("RoadGame", self.game).name_pair_values(self.compute_pair_regrets())
        return dict(zip(self.game.names, self.analysis.own_regret.values.tolist(), strict=True))

    @cached_property
    def average_residual(self) -> float:
        """The distance of `average` from equilibrium."""
        return self.evaluation_game.error(self.average)

    @property
    def strategies(self) -> dict[str, Floats]:
        """Each player's last play, by name."""
        return self._played_game.by_player(self._strategies)

    @property
    def trajectory(self) -> Floats:
        """The play in each of `kept_rounds`, one per row. `every=1` keeps all rounds."""
        return np.array([snapshot.x for snapshot in self._snapshots])

    def get_last_play(self) -> tuple[Game, Floats]:
        """Return the game on which the last play's error was measured, and its joint strategy."""
        is_unchanged = self._played_game.space is self.game.space
        return self.evaluation_game if is_unchanged else self._played_game, self._strategies

    def loss_infinity(self, rest: float = DEFAULT_REST_RATIO) -> Floats:
        """Compute loss_∞ before noise, by integrating the projected dynamics from each play.

        Args:
            rest: The integration stops when its speed falls to this fraction of its initial speed.

        Returns:
            One value for each of `kept_rounds`.
        """
        return np.array(
            [
                loss_infinity(
                    snapshot.game or self._pool[snapshot.pool_index or 0], snapshot.x, rest
                )
                for snapshot in self._snapshots
            ]
        )

    @cached_property
    def table(self) -> DataFrame:
        """For each of `kept_rounds`, the errors and regrets of a run that had stopped there."""
        round_numbers, error_name = np.array(self.kept_rounds), self.game.error_name
        averages = (snapshot.sums.mean_iterate for snapshot in self._snapshots)
        columns = {
            "round": round_numbers,
            "queries": round_numbers * (self.queries // self.rounds),
            error_name: self.errors,
            f"average_{error_name}": [self.evaluation_game.error(x) for x in averages],
        }
        return build_dataframe({**columns, **self.analysis.columns})

    def tables(self) -> dict[str, DataFrame]:
        """Return the regret table, the players' regrets, and the model's tables of the last play.

        Returns:
            The tables, by the names of the CSV files that `out=` writes.
        """
        learner_names = np.empty(len(self.game.names), dtype=object)
        for group in self._groups:
            learner_names[group.players] = get_learner_name(group.learner)
        if self.compute_pair_regrets:
            networks = cast("RoadGame", self.game).network.class_networks
            learner_names = learner_names.repeat([len(network.demand) for network in networks])
        player_columns = {
            "player": list(self.own_regret),
            "learner": learner_names,
            "own_regret": list(self.own_regret.values()),
            "kind": self.analysis.own_regret.kind,
        }
        tables = {"regret": self.table, "own_regret": build_dataframe(player_columns)}
        if self.schedule is not None:
            tables["schedule"] = build_dataframe(build_schedule_columns(self.schedule))
        game = select_table_game(self.game, self.evaluation_game, self.x)
        tables |= add_map_tables(game.tables(self.x), game)
        if route_table := getattr(self._played_game, "route_table", None):
            tables["routes"] = route_table(self._strategies)
        if costs := self._compute_experienced_costs():
            tables["classes"]["experienced_cost"] = costs
        return tables

    def _compute_experienced_costs(self) -> list[float]:
        """Return each vehicle class's mean cost over the rounds, if the game has classes."""
        if (network := get_network(self.game)) is None or not network.classes:
            return []
        from omo_agents.roads.class_tables import compute_experienced_costs

        sums = self._cumulative_costs, self._snapshots[-1].sums.gradient_sum
        means = (total / self.rounds for total in sums)
        return compute_experienced_costs(cast("TrafficGame", self.game), *means)

    def summary(self) -> dict[str, Any]:
        """Return the main results, as `omo run --json` prints them."""
        return dict(self._summary, **({} if self.reached is None else {"reached": self.reached}))

    @cached_property
    def _summary(self) -> dict[str, Any]:
        start_time, verdict = get_compute_time(), self.verdict
        learner_names = dict.fromkeys(get_learner_name(group.learner) for group in self._groups)
        return {
            "kind": "run",
            "scenario": self.game.name,
            "learner": ", ".join(learner_names),
            "players": len(self.game.names),
            "seed": self.seed,
            "rounds": self.rounds,
            "queries": self.queries,
            self.game.error_name: self.residual,
            "joint_regret": self.regret,
            "worst_case_regret": self.worst_case_regret,
            "bound": self.bound,
            "bound_kind": "theorem" if self.analysis.has_theorem else "yardstick",
            **self._summarize_weighted_regret(),
            "verdict": str(verdict),
            "reasons": list(verdict.reasons),
            "growth_exponent": verdict.growth and verdict.growth.exponent,
            "growth_uncertainty": verdict.growth and verdict.growth.uncertainty,
            **self._summarize_travel(),
            "notes": list(self.game.notes),
            "seconds": self.seconds + get_compute_time() - start_time,
        }

    def _summarize_travel(self) -> dict[str, Any]:
        metrics = build_travel_metrics(self.evaluation_game, self.x)
        rows = metrics.get("classes", {}).values()
        for row, cost in zip(rows, self._compute_experienced_costs(), strict=True):
            row["experienced_cost"] = cost
        return metrics

    def _summarize_weighted_regret(self) -> dict[str, Any]:
        if (weighted := self.analysis.weighted) is None:
            return {}
        return {
            "player_weights": dict(zip(self.game.names, weighted.weights.tolist(), strict=True)),
            "weighted_regret": weighted.regret,
            "weighted_bound": weighted.bound,
        }

    def recommender(self, seed: int = 0, traffic_class: str | None = None) -> Recommender:
        """Build a sampler of routes whose expected link flows match the last play.

        Args:
            seed: The seed of the sampler's random stream.
            traffic_class: The class to route, if several classes choose their routes.

        Returns:
            The sampler.

        Raises:
            InputError: The game is not on a road network.
        """
        from omo_agents.roads.flow_decomposition import build_recommender

        seed = as_count("seed", seed, 0)
        return build_recommender(self._played_game, self._strategies, seed, traffic_class)

    def plot(self) -> Figure:
        """Return the report's plots, as one Matplotlib figure."""
        from omo_agents.reporting.plots import plot_report

        return plot_report(self.summary(), self.tables())

    def __repr__(self) -> str:
        regret = f"joint regret {self.regret:.6g}"
        if is_worst_case_distinct(self.regret, self.worst_case_regret):
            regret += f", worst case {self.worst_case_regret:.6g}"
        return (
            f"<run of {self.game.name}: {self.rounds:,} round{'s' * (self.rounds > 1)}, "
            f"{self.game.error_name} {self.residual:.3g}, {regret}, {self.verdict}>"
        )

    def _repr_html_(self) -> str:
        from omo_agents.reporting.page import render_fragment

        return render_fragment(self.summary(), self.tables())


def _compute_divergences(game: Game, groups: Sequence[LearnerGroup], u: Floats) -> Floats:
    """Return each player's D(u, x₁), or its maximum if `u` is only an aggregate."""
    if not isinstance(game, AggregativeGame):
        return compute_divergences(groups, u)
    ranges = np.zeros(len(game.names))
    # The bounds on the set of all routes have no divergence term.
    for group in () if game.has_complete_sets else groups:
        ranges[group.players] = group.context.space.regularizer_range
    return ranges
